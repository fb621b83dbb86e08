"""Dropping old bodies, oldest first, a batch in each transaction.

What the bodies add up to moves into the base. A policy's body stays for good. A decision's bodies
go together, once the last of them is old and the decision is over. A session loses each user
message together with the body that brought it.
"""

import itertools
from collections import defaultdict

from msgspec.structs import replace

from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.domain.record import SIDECAR, Kind, Retention
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.compaction import Base
from statelatch_sidecar.ledger.index import forget_bodies
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.store import Entry, Extent, Reader, Selection, extent_of
from statelatch_sidecar.runtime.commit_batch import CommitBatch
from statelatch_sidecar.runtime.retention import progress
from statelatch_sidecar.runtime.retention.removal import load_sessions

BATCH_RECORDS = 500


async def old_entries(reader: Reader, retention: Retention, before_us: int) -> list[Entry]:
    """Return the next batch of records that are archived and old enough.

    Format 1 kept messages when it dropped their bodies, so its dropped records come once more.
    """
    entries, _ = await reader.entries(
        retention.forgotten, retention.archived, Selection(), BATCH_RECORDS, 4 * MIB
    )
    return list(itertools.takewhile(lambda e: unseal(e).header.time_us < before_us, entries))


async def drop_bodies(batch: CommitBatch, before_us: int) -> None:
    retention = await progress.current(batch)
    entries = await old_entries(batch.reader, retention, before_us)
    if not entries:
        return
    new = [entry for entry in entries if not retention.has_dropped(entry.position)]
    retention = replace(
        retention,
        dropped=retention.dropped | {entry.chain: entry.sequence for entry in new},
        forgotten=retention.forgotten | {entry.chain: entry.sequence for entry in entries},
    )
    base = Base(batch.reader)
    await base.advance(list(map(unseal, new)))
    going = await _unused(batch.reader, base, retention, new)
    batch.writes.drops.update(dict.fromkeys(entry.position for entry in going))
    await forget_bodies(batch.reader, going, batch.writes)

    kept_messages = {}
    ids = sorted({e.session_id for e in entries if e.session_id and e.kind == Kind.EVENT})
    for session in await load_sessions(batch, await base.forget_messages(ids)):
        count = await _count_messages(batch.reader, session, retention.dropped)
        if count < len(session.user_messages):
            kept_messages[session.identity.session_id] = count

    progress.add_record(
        batch,
        Kind.RETENTION,
        SIDECAR,
        retention=await progress.store_base(batch, retention, base),
        kept_messages=kept_messages,
        message=f"The bodies up to record {entries[-1].number} were dropped, but for those in use.",
    )


async def _unused(
    reader: Reader, base: Base, retention: Retention, entries: list[Entry]
) -> list[Entry]:
    """Return the records whose bodies can go, now that the base has passed these entries."""
    going = [e for e in entries if e.dropped or not (e.decision_id or e.kind == Kind.POLICY)]
    decisions: dict[str | None, list[Entry]] = defaultdict(list)
    ids = {entry.decision_id for entry in entries if entry.decision_id}
    for entry in await reader.entries_of_decisions(ids):
        decisions[entry.decision_id].append(entry)
    for decision_id, own in decisions.items():
        session = base.session(own[0].session_id or "")
        waits = session is not None and decision_id in session.status.waiting_ids
        if not waits and retention.has_dropped(own[-1].position):
            going += own
    return going


async def _count_messages(reader: Reader, session: Session, after: Extent) -> int:
    """Count a session's later user messages, and stop at as many as it holds."""
    count, until = 0, extent_of(await reader.tips())
    async for entries in batches(reader, after, until, Selection(session.identity.session_id)):
        events = (unseal(entry).body for entry in entries if entry.kind == Kind.EVENT)
        count += sum(body.user_message is not None for body in events)
        if count >= len(session.user_messages):
            break
    return count
