"""What the end of a grant's time means to the call that it allows."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio

from statelatch import SidecarError

# The sidecar must hear that a call is waiting before it finds the grant overdue.
_NOTICE_S = 1


class Deadline:
    """Ends a call with its grant, unless the call is known to wait for a person or for a task.

    Such a call goes on. The sidecar is told that it has no result yet, which holds the session only
    if something is at stake.
    """

    def __init__(self, left_s: float, report_waiting: Callable[[], Awaitable[object]]) -> None:
        self._end = anyio.current_time() + left_s
        self._notice_time = self._end - min(_NOTICE_S, left_s / 2)
        self._report_waiting = report_waiting
        self._scope = anyio.CancelScope()
        self._timer: asyncio.TimerHandle | None = None
        self._report: asyncio.Task[None] | None = None
        self._is_running = False

    @property
    def is_lifted(self) -> bool:
        return self._timer is not None

    def lift(self) -> None:
        """Let the call outlast its grant."""
        if self._is_running and not self.is_lifted:
            self._scope.deadline = math.inf
            self._timer = asyncio.get_running_loop().call_at(self._notice_time, self._give_notice)

    @asynccontextmanager
    async def running(self, *, enforced: bool) -> AsyncIterator[None]:
        """Run the call in the block. Raises `TimeoutError` if it is enforced, and is cut short."""
        self._is_running = True
        try:
            with anyio.fail_at(self._end if enforced else None) as self._scope:
                yield
        finally:
            self._is_running = False
            if self._timer:
                self._timer.cancel()
            if self._report:
                # After the call's own report, this one would conflict with it.
                with anyio.CancelScope(shield=True):
                    await self._report

    def _give_notice(self) -> None:
        async def report() -> None:
            with suppress(SidecarError):
                await self._report_waiting()

        self._report = asyncio.create_task(report())
