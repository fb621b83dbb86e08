"""Bounds on what the calls in progress may hold in memory. The runtime bounds their work."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.errors import CallError, Cause, overloaded


class RequestReader:
    """Reads one method's requests, a few at a time. A request's size shows only once it is read."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(limits.ARRIVING_REQUESTS)
        self._started_s: dict[Any, float] = {}

    async def read(self, context: Any) -> bytes:
        """Return a call's request. Raises `CallError` if the request does not arrive in time."""
        await (self._wait_for_slot() if self._slots.locked() else self._slots.acquire())
        task: Any = asyncio.current_task()
        self._started_s[task] = time.monotonic()
        try:
            data = await context.read()
        except asyncio.CancelledError:
            if task in self._started_s:
                raise
            task.uncancel()
            raise overloaded(f"the request did not arrive in {limits.STALLED_S} s") from None
        finally:
            self._started_s.pop(task, None)
            self._slots.release()
        if not isinstance(data, bytes):
            raise CallError(Cause.INVALID_REQUEST, "the call ended before its request was whole")
        return data

    async def _wait_for_slot(self) -> None:
        # A host that froze as it was sending must not keep the others out.
        for task, started_s in list(self._started_s.items()):
            if time.monotonic() - started_s > limits.STALLED_S:
                del self._started_s[task]
                task.cancel()
        try:
            async with asyncio.timeout(limits.ARRIVAL_WAIT_S):
                await self._slots.acquire()
        except TimeoutError:
            raise overloaded("requests arrive faster than they can be read") from None


class Admission:
    """Counts the requests that are read and not yet answered."""

    def __init__(self) -> None:
        self._bytes = self._streams = 0

    def enter(self, size_bytes: int, *, is_report: bool) -> None:
        """Count a request until `leave`, or raise `CallError` if there is no room for it.

        Large requests leave room for small ones, and for reports, whose actions have run.
        """
        room_bytes = limits.WAITING_BYTES
        if is_report or size_bytes <= limits.SMALL_REQUEST_BYTES:
            room_bytes *= 2
        if self._bytes + size_bytes > room_bytes:
            raise overloaded(f"{room_bytes // limits.MIB} MiB of requests are waiting")
        self._bytes += size_bytes

    def leave(self, size_bytes: int) -> None:
        self._bytes -= size_bytes

    @contextmanager
    def stream(self, size_bytes: int) -> Iterator[None]:
        """Count an open stream and its request until the block ends."""
        if self._streams >= limits.STREAMS:
            raise overloaded(f"{limits.STREAMS} streams are open")
        self.enter(size_bytes, is_report=False)
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1
            self.leave(size_bytes)
