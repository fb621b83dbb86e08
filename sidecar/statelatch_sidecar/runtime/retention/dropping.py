"""Dropping old bodies, oldest first, a batch in each turn.

What they add up to moves into the base. A policy's body stays for good. A decision's bodies go
together, once the last of them is old and the decision is over.
"""

import itertools
from collections import defaultdict

from msgspec.structs import replace

from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.domain.record import SIDECAR, Kind, Retention
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.compaction import Base
from statelatch_sidecar.ledger.store import Entry, Reader, Selection
from statelatch_sidecar.runtime.commit_batch import CommitBatch
from statelatch_sidecar.runtime.retention import progress

BATCH_RECORDS = 500


async def old_entries(reader: Reader, retention: Retention, before_us: int) -> list[Entry]:
    """The next batch that is archived and old enough."""
    entries, _ = await reader.entries(
        retention.dropped, retention.archived, Selection(), BATCH_RECORDS, 4 * MIB
    )
    return list(itertools.takewhile(lambda e: unseal(e).header.time_us < before_us, entries))


async def drop_bodies(batch: CommitBatch, before_us: int) -> None:
    retention = await progress.current(batch)
    entries = await old_entries(batch.reader, retention, before_us)
    if not entries:
        return
    base = Base(batch.reader)
    await base.advance(list(map(unseal, entries)))
    dropped = retention.dropped | {entry.chain: entry.sequence for entry in entries}
    retention = replace(retention, dropped=dropped)

    going = [e for e in entries if e.dropped or not (e.decision_id or e.kind == Kind.POLICY)]
    decisions: dict[str | None, list[Entry]] = defaultdict(list)
    ids = {entry.decision_id for entry in entries if entry.decision_id}
    for entry in await batch.reader.entries_of_decisions(ids):
        decisions[entry.decision_id].append(entry)
    for decision_id, own in decisions.items():
        session = base.session(own[0].session_id or "")
        waits = session is not None and decision_id in session.status.waiting_ids
        if not waits and retention.has_dropped(own[-1].position):
            going += own
    batch.writes.drops.update((entry.position, None) for entry in going)
    message = f"The bodies up to record {entries[-1].number} were dropped, but for those in use."
    retention = await progress.with_base(batch, retention, base)
    progress.note(batch, Kind.RETENTION, SIDECAR, retention=retention, message=message)
