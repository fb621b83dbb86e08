"""Removing the sessions that finished long ago, and whose bodies are gone."""

from collections.abc import Collection

from statelatch_sidecar.domain.record import SIDECAR
from statelatch_sidecar.domain.session import Session, Status
from statelatch_sidecar.ledger.compaction import Base
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.commit_batch import CommitBatch
from statelatch_sidecar.runtime.retention import progress
from statelatch_sidecar.runtime.retention.removal import (
    keep_last_record,
    keep_personal_keys,
    load_sessions,
    remove,
)


def is_finished(policy: Policy, status: Status) -> bool:
    """Whether a session is closed or final.

    A state that the policy lacks may be a newer policy's.
    """
    state = policy.states.get(status.state)
    return status.closed or bool(state and state.final)


async def expired(batch: CommitBatch, ids: Collection[str], before_us: int) -> list[Session]:
    """Return the sessions that are finished, in which nothing waits, and whose bodies are gone."""
    retention = await progress.current(batch)
    return [
        session
        for session in await load_sessions(batch, ids)
        if is_finished(batch.policies.current, session.status)
        and session.status.active_us < before_us
        and not session.status.waiting_ids
        and session.last_record
        and retention.has_dropped(session.last_record)
    ]


async def expire_sessions(batch: CommitBatch, ids: Collection[str], before_us: int) -> None:
    base, sessions = Base(batch.reader), await expired(batch, ids, before_us)
    for session in sessions:
        await keep_personal_keys(batch, base, session)
        await keep_last_record(batch, base, session)
    if keys := [("session", session.identity.session_id) for session in sessions]:
        await remove(batch, base, keys, SIDECAR, "Finished sessions expired.")
