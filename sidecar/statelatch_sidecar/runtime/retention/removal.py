"""Removing sessions from the state and from the base, which an expiry and an erasure both do."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Position, Session
from statelatch_sidecar.domain.state import Key
from statelatch_sidecar.ledger.base import Base, removal
from statelatch_sidecar.ledger.rows import owner_of
from statelatch_sidecar.runtime.group import Group
from statelatch_sidecar.runtime.retention import marks


async def loaded(group: Group, ids: Collection[str]) -> list[Session]:
    await group.load(("session", id_) for id_ in ids)
    return list(filter(None, map(group.state.session, ids)))


async def remove(
    group: Group,
    base: Base,
    keys: Sequence[Key],
    actor: str,
    why: str,
    residues: tuple[tuple[Position, str], ...] = (),
) -> None:
    group.writes.put(removal(keys, await group.reader.rows(list(map(owner_of, keys)))))
    await base.remove(keys)
    for key in keys:
        if key[0] == "session":
            marks.note(group, Kind.ERASURE, actor, key[1], message=why)
    retention = await marks.with_base(group, await marks.current(group), base)
    retention = replace(retention, removals=retention.removals + 1)
    marks.note(group, Kind.RETENTION, actor, retention=retention, residues=residues, message=why)
    for key in keys:
        group.state.put(key, None)
