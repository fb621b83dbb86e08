"""When each of a session's calls may be decided, and how long a granted call may run.

A session has one open grant for an action with effects, so such calls wait for one another. Three
things let a later call go ahead of one that has no result: the end of its grant's time, its turning
into a task, and a question that the host seems to have abandoned.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

import anyio

from statelatch import SidecarError

# Well under the number of open lookups at which the sidecar answers BUSY.
_PARALLEL_CALLS = 64
# The sidecar must hear that a call has no result before it finds the grant overdue.
_NOTICE_S = 1
# Enough for a host that answers by itself, as it does with its roots.
_GRACE_S = 1


class Place(NamedTuple):
    """A call's place in its session's queue. Either function may be called more than once."""

    # Lets the next call be decided.
    admit_next: Callable[[], None]
    # Does that, and stops counting the call among those that run in parallel.
    leave: Callable[[], None]


class CallQueue:
    """Has a session's calls decided in their order of arrival."""

    def __init__(self) -> None:
        # How many calls wait or run.
        self.length = 0
        # The calls whose question a modern host has been handed. Such a host need never answer,
        # and has no way to say that it will not.
        self.unanswered: list[Deadline] = []
        self._slots = anyio.Semaphore(_PARALLEL_CALLS)
        # Not a lock, which only the task that holds it could release.
        self._front = anyio.Semaphore(1)

    @asynccontextmanager
    async def place(self) -> AsyncIterator[Place]:
        """Wait for the calls that arrived earlier, and keep later calls waiting for the block."""
        for earlier in self.unanswered:
            asyncio.get_running_loop().call_later(_GRACE_S, self._pass_if_unanswered, earlier)
        self.length += 1
        try:
            with ExitStack() as slot:
                await self._slots.acquire()
                slot.callback(self._slots.release)
                await self._front.acquire()
                front = slot.enter_context(ExitStack())
                front.callback(self._front.release)
                yield Place(admit_next=front.close, leave=slot.close)
        finally:
            self.length -= 1

    async def close_unanswered(self) -> None:
        """Close the grants of the calls that were passed, so that another call can have one."""
        for earlier in list(self.unanswered):
            await asyncio.shield(earlier.give_notice())

    def _pass_if_unanswered(self, earlier: "Deadline") -> None:
        if earlier in self.unanswered:
            earlier.place.admit_next()


class Deadline:
    """Ends a call with its grant, unless the call waits for the host's answer or for a task.

    Just before such a call's grant ends, the sidecar is given notice that it has no result. Unlike
    a timeout, that holds the session only if something is at stake. A late result still settles it.
    """

    def __init__(
        self,
        left_s: float,
        queue: CallQueue,
        place: Place,
        report_no_result: Callable[[], Awaitable[object]],
    ) -> None:
        self.place = place
        self._queue, self._report_no_result = queue, report_no_result
        self._end_time = anyio.current_time() + left_s
        self._notice_time = self._end_time - min(_NOTICE_S, left_s / 10)
        self._scope = anyio.CancelScope()
        self._notice_timer: asyncio.TimerHandle | None = None
        self._notice: asyncio.Task[None] | None = None
        self._is_over = self._is_task = False

    @property
    def is_lifted(self) -> bool:
        """Whether the call may outlast its grant."""
        return self._notice_timer is not None

    @asynccontextmanager
    async def running(self, *, enforced: bool) -> AsyncIterator[None]:
        """Run the call in the block. Raises `TimeoutError` if it is enforced, and is cut short."""
        expiry = asyncio.get_running_loop().call_at(self._end_time, self.place.leave)
        try:
            with anyio.fail_at(self._end_time if enforced else None) as self._scope:
                yield
        finally:
            self._is_over = True
            expiry.cancel()
            if self._notice_timer:
                self._notice_timer.cancel()
            if self._notice:
                # After the call's own report, the notice would conflict with it.
                with anyio.CancelScope(shield=True):
                    await self._notice

    @contextmanager
    def asking(self, *, may_be_abandoned: bool) -> Iterator[None]:
        """Wait for the host's answer in the block. The call may then outlast its grant."""
        self._lift()
        with ExitStack() as waiting:
            if may_be_abandoned and not self._is_task:
                self._queue.unanswered.append(self)
                waiting.callback(self._queue.unanswered.remove, self)
            yield

    def became_task(self) -> None:
        """Let the call outlast its grant, and later calls be decided beside it."""
        self._is_task = True
        self._lift()
        self.place.admit_next()

    def give_notice(self) -> asyncio.Task[None]:
        """Tell the sidecar, once, that the call has no result."""

        async def report() -> None:
            # A legacy server's question can outlast the call.
            if not self._is_over:
                with suppress(SidecarError):
                    await self._report_no_result()

        self._notice = self._notice or asyncio.create_task(report())
        return self._notice

    def _lift(self) -> None:
        if not (self._is_over or self.is_lifted):
            self._scope.deadline, loop = math.inf, asyncio.get_running_loop()
            self._notice_timer = loop.call_at(self._notice_time, self.give_notice)
