"""Removing sessions from the state and from the base, which an expiry and an erasure both do."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Position, Session
from statelatch_sidecar.domain.state import Key
from statelatch_sidecar.ledger.compaction import Base, removal
from statelatch_sidecar.ledger.rows import owner_of
from statelatch_sidecar.runtime.commit_batch import CommitBatch
from statelatch_sidecar.runtime.retention import progress


async def loaded(batch: CommitBatch, ids: Collection[str]) -> list[Session]:
    await batch.load(("session", id_) for id_ in ids)
    return list(filter(None, map(batch.state.session, ids)))


async def remove(
    batch: CommitBatch,
    base: Base,
    keys: Sequence[Key],
    actor: str,
    why: str,
    residues: tuple[tuple[Position, str], ...] = (),
) -> None:
    batch.writes.put(removal(keys, await batch.reader.rows(list(map(owner_of, keys)))))
    await base.remove(keys)
    for key in keys:
        if key[0] == "session":
            progress.note(batch, Kind.ERASURE, actor, key[1], message=why)
    retention = await progress.with_base(batch, await progress.current(batch), base)
    retention = replace(retention, removals=retention.removals + 1)
    progress.note(batch, Kind.RETENTION, actor, retention=retention, residues=residues, message=why)
    for key in keys:
        batch.state.put(key, None)
