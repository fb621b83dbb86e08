"""Removing the sessions that finished long ago, and whose bodies are gone."""

from collections.abc import Collection

from statelatch_sidecar.domain.record import SIDECAR
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.compaction import Base
from statelatch_sidecar.ledger.rows import lead_of
from statelatch_sidecar.ledger.store import Row
from statelatch_sidecar.runtime.commit_batch import CommitBatch
from statelatch_sidecar.runtime.retention import progress
from statelatch_sidecar.runtime.retention.erasure import is_personal
from statelatch_sidecar.runtime.retention.removal import loaded, remove


async def expired(batch: CommitBatch, ids: Collection[str], before_us: int) -> list[Session]:
    """Those that are finished, in which nothing waits, and whose bodies are gone."""
    retention, states = await progress.current(batch), batch.policies.current.states
    final = {name for name, state in states.items() if state.final}
    return [
        session
        for session in await loaded(batch, ids)
        if (session.status.closed or session.status.state in final)
        and session.status.active_us < before_us
        and not session.status.waiting_ids
        and session.last_record
        and retention.has_dropped(session.last_record)
    ]


async def expire_sessions(batch: CommitBatch, ids: Collection[str], before_us: int) -> None:
    base, sessions = Base(batch.reader), await expired(batch, ids, before_us)
    for session in sessions:
        await _leave_keys(batch, base, session)
    if keys := [("session", session.identity.session_id) for session in sessions]:
        await remove(batch, base, keys, SIDECAR, "Finished sessions expired.")


async def _leave_keys(batch: CommitBatch, base: Base, session: Session) -> None:
    """An erasure must still find the person's entities whose keys only this session knew."""
    subject, policy = session.identity.subject, batch.policies.current
    pairs = {
        (name, shared_key)
        for name, shared_key in session.identity.shared_keys.items()
        if shared_key != subject and is_personal(policy, name, shared_key, subject)
    }
    if pairs and session.last_record:
        key = ("keys", subject)
        await batch.load([key])
        left = tuple(sorted(pairs.union(batch.state.get(key) or ())))
        row = Row(*session.last_record, *lead_of(key), encode(left))
        batch.state.put(key, left)
        batch.writes.put([row])
        base.write(row)
