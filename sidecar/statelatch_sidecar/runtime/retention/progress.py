"""Reading how far retention has come, and writing the records that move it on."""

from typing import Any

from msgspec.structs import replace

from statelatch_sidecar.domain.record import SIDECAR, Body, Header, Kind, Record, Retention, Source
from statelatch_sidecar.domain.state import RETENTION
from statelatch_sidecar.ledger.compaction import Base
from statelatch_sidecar.runtime.commit_batch import CommitBatch


async def current(batch: CommitBatch) -> Retention:
    await batch.load([RETENTION])
    return batch.state.retention()


def add_record(
    batch: CommitBatch, kind: Kind, actor: str, session_id: str = "", **body: Any
) -> None:
    """Add a record that no command gives."""
    source = Source.SIDECAR if actor == SIDECAR else Source.PERSON
    version = batch.policies.current.version
    batch.add(Record(Header(kind, batch.clock(), actor, source, version, session_id), Body(**body)))


async def store_base(batch: CommitBatch, retention: Retention, base: Base) -> Retention:
    """Store a change to the base, and return `retention` with the base's new digest."""
    rows, digest = await base.finish(retention.base_digest)
    batch.writes.put(rows)
    return replace(retention, base_digest=digest)
