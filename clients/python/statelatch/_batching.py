"""Gathering a client's concurrent calls into `Batch` requests, which cost the sidecar far less.

While fewer than two requests are in flight, a call goes at once. Otherwise it starts or joins the
next batch, which goes when a request returns, when it is full, or after 5 ms. The first call of a
batch is its leader, and does that waiting. A leader that nobody has joined goes alone, in its own
thread or task. A batch has a thread or task of its own, so no caller's fate is another's.
"""

import asyncio
import contextvars
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import Message

from statelatch._errors import FieldConflict, SidecarError
from statelatch.v1 import agent_service_pb2 as pb

# Each RPC's member of `BatchCall`. `Execute` and `ClaimGrant` are left out: they may wait for a
# backend or a person, and a batch is answered only when all of it is.
_MEMBERS = {
    "OpenSession": "open_session",
    "GetSession": "get_session",
    "CloseSession": "close_session",
    "Propose": "propose",
    "Report": "report",
    "GetDecision": "get_decision",
    "SendEvent": "send_event",
    "Withdraw": "withdraw",
    "SetFields": "set_fields",
    "GetPrompt": "get_prompt",
    "Route": "route",
}
# A larger batch saves little more, and its callers wait longer. A sidecar receives at most 4 MiB.
_MAX_CALLS, _MAX_CALL_BYTES = 64, 16 * 1024
_MAX_IN_FLIGHT = 2
_MAX_DELAY_S = 0.005
_CODES = {code.value[0]: code for code in grpc.StatusCode}

# Sends a batch once, with a timeout in seconds.
SendBatch: TypeAlias = Callable[[pb.BatchRequest, float], Awaitable[pb.BatchResponse]]


class BatchFailed(Exception):
    """A batch gave this call no result, so the call must be repeated alone to learn its own."""


def can_share(method: str, request: Message) -> bool:
    """Return whether a call may go in a batch."""
    fits = method in _MEMBERS and request.ByteSize() <= _MAX_CALL_BYTES
    return fits and not (_may_be_prose(request) or _is_traced())


def response_in(result: pb.BatchResult, method: str) -> Any:
    """Return a call's response from its result in a batch, or raise its error."""
    if result.HasField(member := _MEMBERS[method]):  # type: ignore[arg-type]
        return getattr(result, member)
    error = result.error
    message = f"{method} failed: {error.message or 'the batch holds no answer to it'}"
    if error.reason == "FIELD_CONFLICT":
        raise FieldConflict(message, error.metadata["field"], int(error.metadata["version"]))
    raise SidecarError(message, _CODES.get(error.code or -1, grpc.StatusCode.UNKNOWN), error.reason)


def _may_be_prose(request: Message) -> bool:
    """Return whether a proposal may be free text, which waits for the sidecar's classifier."""
    output = request.model_output if isinstance(request, pb.ProposeRequest) else ""
    return bool(output) and ('"role"' in output or not output.lstrip().startswith(("{", "```")))


def _is_traced() -> bool:
    """Return whether OpenTelemetry would send this call's own trace context, as no batch can."""
    if "opentelemetry.instrumentation.grpc" not in sys.modules:
        return False
    span = sys.modules["opentelemetry.trace"].get_current_span()
    return bool(span.get_span_context().trace_flags.sampled)


@dataclass(eq=False)
class _Call:
    """A call in a batch, and its result once that has come."""

    member: str
    request: Any
    deadline: float
    result: pb.BatchResult | None = None


@dataclass(eq=False)
class _Batch:
    """Calls that go together. `may_go` and `ended` are events of the batcher's own kind."""

    may_go: Any
    ended: Any
    # The calls whose callers are still waiting.
    calls: list[_Call] = field(default_factory=list)
    cancel: Callable[[], object] | None = None


class Batcher(ABC):
    """The calls of one connection. A subclass supplies the waiting, for threads or for asyncio."""

    def __init__(self, send_batch: SendBatch) -> None:
        self._send_batch = send_batch
        self._lock = threading.Lock()
        self._next: _Batch | None = None
        self._in_flight = 0

    async def send(
        self, method: str, request: Message, deadline: float, alone: Callable[[], Awaitable[Any]]
    ) -> Any:
        """Make one attempt at a call, in a batch or with `alone`, and return its response."""
        call = _Call(_MEMBERS[method], request, deadline)
        batch, leads = self._join(call)
        try:
            if leads and await self._lead(batch, call):
                try:
                    return await alone()
                finally:
                    self._end(batch)
            await self._wait(batch.ended, deadline - time.monotonic())
        finally:
            self._leave(batch, call)
        if call.result is None:
            raise BatchFailed
        return response_in(call.result, method)

    def _join(self, call: _Call) -> tuple[_Batch, bool]:
        """Add a call to the next batch. Return that batch, and whether the call leads it."""
        with self._lock:
            batch, leads = self._next, self._next is None
            if batch is None:
                batch = self._next = _Batch(self._event(), self._event())
                if self._in_flight < _MAX_IN_FLIGHT:
                    batch.may_go.set()
            batch.calls.append(call)
            if len(batch.calls) >= _MAX_CALLS:
                self._next = None
                batch.may_go.set()
        return batch, leads

    async def _lead(self, batch: _Batch, leader: _Call) -> bool:
        """Wait for the batch's time and start it, or return True if the leader is to go alone."""
        try:
            await self._wait(batch.may_go, _MAX_DELAY_S)
            await self._let_ready_calls_join()
        except BaseException:
            self._leave(batch, leader)
            self._start(batch, self._close(batch))
            raise
        calls = self._close(batch)
        if calls == [leader]:
            return True
        self._start(batch, calls)
        return False

    def _close(self, batch: _Batch) -> list[_Call]:
        """Take no more calls into a batch, count it as in flight, and return its calls."""
        with self._lock:
            if self._next is batch:
                self._next = None
            self._in_flight += 1
            return list(batch.calls)

    def _start(self, batch: _Batch, calls: list[_Call]) -> None:
        if calls:
            batch.cancel = self._spawn(self._deliver(calls), lambda: self._end(batch))
        else:
            self._end(batch)

    async def _deliver(self, calls: list[_Call]) -> None:
        request = pb.BatchRequest()
        for call in calls:
            getattr(request.calls.add(), call.member).CopyFrom(call.request)
        # Each caller stops waiting at its own deadline.
        timeout_s = max(call.deadline for call in calls) - time.monotonic()
        # Whatever went wrong, each call then meets its own error, if it has one, alone.
        with suppress(Exception):
            response = await self._send_batch(request, timeout_s)
            for call, result in list(zip(calls, response.results, strict=True)):
                call.result = result

    def _end(self, batch: _Batch) -> None:
        batch.ended.set()
        with self._lock:
            self._in_flight -= 1
            if self._next and self._in_flight < _MAX_IN_FLIGHT:
                self._next.may_go.set()

    def _leave(self, batch: _Batch, call: _Call) -> None:
        """Take out a call that was given up. Unless the batch has gone, the call is never sent."""
        if batch.ended.is_set():
            return
        with self._lock, suppress(ValueError):
            batch.calls.remove(call)
        if batch.cancel and not batch.calls:
            batch.cancel()

    @abstractmethod
    def _event(self) -> threading.Event | asyncio.Event: ...

    @abstractmethod
    async def _wait(self, event: Any, timeout_s: float) -> None:
        """Return once the event is set or the time is up."""

    @abstractmethod
    async def _let_ready_calls_join(self) -> None: ...

    @abstractmethod
    def _spawn(
        self, work: Coroutine[Any, Any, None], then: Callable[[], None]
    ) -> Callable[[], object] | None:
        """Start work in no caller's context, and return a way to cancel it, if there is one."""


class ThreadBatcher(Batcher):
    """Gathers the calls of threads. Its coroutines block, and never suspend."""

    def _event(self) -> threading.Event:
        return threading.Event()

    async def _wait(self, event: threading.Event, timeout_s: float) -> None:
        event.wait(min(timeout_s, threading.TIMEOUT_MAX))

    async def _let_ready_calls_join(self) -> None:
        """Do nothing: threads join whenever they run."""

    def _spawn(self, work: Coroutine[Any, Any, None], then: Callable[[], None]) -> None:
        def run() -> None:
            try:
                with suppress(StopIteration):
                    contextvars.Context().run(work.send, None)
            finally:
                then()

        try:
            threading.Thread(target=run, name="statelatch-batch", daemon=True).start()
        except RuntimeError:
            # The process has no thread to spare, so each call is repeated on its caller's.
            work.close()
            then()


class TaskBatcher(Batcher):
    """Gathers the calls of one event loop's tasks."""

    def _event(self) -> asyncio.Event:
        return asyncio.Event()

    async def _wait(self, event: asyncio.Event, timeout_s: float) -> None:
        if not event.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await event.wait()

    async def _let_ready_calls_join(self) -> None:
        await asyncio.sleep(0)

    def _spawn(
        self, work: Coroutine[Any, Any, None], then: Callable[[], None]
    ) -> Callable[[], object]:
        task = asyncio.create_task(work, context=contextvars.Context())
        task.add_done_callback(lambda _: then())
        return task.cancel
