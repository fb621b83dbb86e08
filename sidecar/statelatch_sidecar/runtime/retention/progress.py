"""The record that ends each piece of upkeep."""

from typing import Any

from msgspec.structs import replace

from statelatch_sidecar.domain.record import SIDECAR, Body, Header, Kind, Record, Retention, Source
from statelatch_sidecar.domain.state import RETENTION
from statelatch_sidecar.ledger.compaction import Base
from statelatch_sidecar.runtime.commit_batch import CommitBatch


async def current(batch: CommitBatch) -> Retention:
    await batch.load([RETENTION])
    return batch.state.retention()


def note(batch: CommitBatch, kind: Kind, actor: str, session_id: str = "", **body: Any) -> None:
    source = Source.SIDECAR if actor == SIDECAR else Source.PERSON
    version = batch.policies.current.version
    batch.add(Record(Header(kind, batch.clock(), actor, source, version, session_id), Body(**body)))


async def with_base(batch: CommitBatch, retention: Retention, base: Base) -> Retention:
    """Store a change to the base, and give the retention that vouches for it."""
    rows, digest = await base.finish(retention.base_digest)
    batch.writes.put(rows)
    return replace(retention, base_digest=digest)
