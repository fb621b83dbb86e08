"""The record that ends each piece of upkeep."""

from typing import Any

from msgspec.structs import replace

from statelatch_sidecar.domain.record import SIDECAR, Body, Header, Kind, Record, Retention, Source
from statelatch_sidecar.domain.state import RETENTION
from statelatch_sidecar.ledger.base import Base
from statelatch_sidecar.runtime.group import Group


async def current(group: Group) -> Retention:
    await group.load([RETENTION])
    return group.state.retention()


def note(group: Group, kind: Kind, actor: str, session_id: str = "", **body: Any) -> None:
    source = Source.SIDECAR if actor == SIDECAR else Source.PERSON
    version = group.policies.current.version
    group.add(Record(Header(kind, group.clock(), actor, source, version, session_id), Body(**body)))


async def with_base(group: Group, retention: Retention, base: Base) -> Retention:
    """Store a change to the base, and give the retention that vouches for it."""
    rows, digest = await base.finish(retention.base_digest)
    group.writes.put(rows)
    return replace(retention, base_digest=digest)
