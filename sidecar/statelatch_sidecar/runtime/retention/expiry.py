"""Removing the sessions that finished long ago, and whose bodies are gone."""

from collections.abc import Collection

from statelatch_sidecar.domain.record import SIDECAR
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.base import Base
from statelatch_sidecar.ledger.rows import lead_of
from statelatch_sidecar.ledger.store import Row
from statelatch_sidecar.runtime.group import Group
from statelatch_sidecar.runtime.retention import marks
from statelatch_sidecar.runtime.retention.erasure import is_personal
from statelatch_sidecar.runtime.retention.removal import loaded, remove


async def expired(group: Group, ids: Collection[str], before_us: int) -> list[Session]:
    """Those that are finished, in which nothing waits, and whose bodies are gone."""
    retention, states = await marks.current(group), group.policies.current.states
    final = {name for name, state in states.items() if state.final}
    return [
        session
        for session in await loaded(group, ids)
        if (session.status.closed or session.status.state in final)
        and session.status.active_us < before_us
        and not session.status.waiting_ids
        and session.last_record
        and retention.has_dropped(session.last_record)
    ]


async def expire_sessions(group: Group, ids: Collection[str], before_us: int) -> None:
    base, sessions = Base(group.reader), await expired(group, ids, before_us)
    for session in sessions:
        await _leave_keys(group, base, session)
    if keys := [("session", session.identity.session_id) for session in sessions]:
        await remove(group, base, keys, SIDECAR, "Finished sessions expired.")


async def _leave_keys(group: Group, base: Base, session: Session) -> None:
    """An erasure must still find the person's entities whose keys only this session knew."""
    subject, policy = session.identity.subject, group.policies.current
    pairs = {
        (name, shared_key)
        for name, shared_key in session.identity.shared_keys.items()
        if shared_key != subject and is_personal(policy, name, shared_key, subject)
    }
    if pairs and session.last_record:
        key = ("keys", subject)
        await group.load([key])
        left = tuple(sorted(pairs.union(group.state.get(key) or ())))
        row = Row(*session.last_record, *lead_of(key), encode(left))
        group.state.put(key, left)
        group.writes.put([row])
        base.write(row)
