"""Closing the sessions that have had no record for a set time."""

from collections.abc import Sequence
from functools import partial

import msgspec

from statelatch_sidecar.domain.commands import Close
from statelatch_sidecar.domain.record import SIDECAR
from statelatch_sidecar.domain.session import Status
from statelatch_sidecar.ledger.loading import sessions_of
from statelatch_sidecar.ledger.rows import key_of, lead_of, opened_before
from statelatch_sidecar.runtime.background import BackgroundJob
from statelatch_sidecar.runtime.commit_batch import CommitBatch
from statelatch_sidecar.runtime.retention.expiry import is_finished
from statelatch_sidecar.runtime.retention.removal import load_sessions
from statelatch_sidecar.runtime.runtime import Runtime

_SWEEPS_A_PERIOD = 10
_PAGE_SESSIONS = 100


class IdleSessions(BackgroundJob):
    """Closes idle sessions, at most a tenth of the idle time late.

    A sweep reads only the sessions that have become old enough since the last sweep, and the ones
    that were unfinished then. So finished sessions add nothing to its cost.
    """

    on_failure = "idle sessions stay open"

    def __init__(self, runtime: Runtime, idle_us: int) -> None:
        super().__init__()
        self._runtime, self._idle_us = runtime, idle_us
        self._unfinished: list[str] = []
        # Earlier sweeps have read every session that opened by this time.
        self._seen_us = 0
        self._due_us = 0

    async def sweep(self) -> None:
        before_us, unfinished = self._runtime.clock() - self._idle_us, []
        for at in range(0, len(self._unfinished), _PAGE_SESSIONS):
            unfinished += await self._sweep(self._unfinished[at : at + _PAGE_SESSIONS], before_us)
        reader, place = self._runtime.store.reader, opened_before(before_us)
        while place < opened_before(self._seen_us) and (
            page := await sessions_of(reader, "", place, _PAGE_SESSIONS)
        ):
            unfinished += await self._sweep([id_ for _, id_ in page], before_us)
            place = page[-1][0]
        self._unfinished, self._seen_us = list(dict.fromkeys(unfinished)), before_us

    async def _poll(self) -> None:
        now_us = self._runtime.clock()
        if now_us >= self._due_us and not self._runtime.transactions.unavailable_error:
            self._due_us = now_us + self._idle_us // _SWEEPS_A_PERIOD
            await self.sweep()

    async def _sweep(self, ids: Sequence[str], before_us: int) -> list[str]:
        """Close the idle sessions among these. Return the ids that were unfinished."""
        rows = await self._runtime.store.reader.rows_at([lead_of(("session", id_)) for id_ in ids])
        statuses = {
            key_of(r.owner)[1]: msgspec.json.decode(r.value or b"", type=Status) for r in rows
        }
        unfinished = [i for i in statuses if not is_finished(self._runtime.policy, statuses[i])]
        if idle := [id_ for id_ in unfinished if _is_idle(statuses[id_], before_us)]:
            await self._runtime.run_exclusive(partial(_close, ids=idle, before_us=before_us))
        return unfinished


async def _close(batch: CommitBatch, ids: Sequence[str], before_us: int) -> None:
    for session in await load_sessions(batch, ids):
        # A call may have come since the sweep looked.
        if _is_idle(session.status, before_us):
            await batch.run(Close(session.identity.session_id, idle=True), SIDECAR)


def _is_idle(status: Status, before_us: int) -> bool:
    """Whether a session has had no record since a time, and waits for no report and no person."""
    return status.active_us <= before_us and not status.waiting_ids
