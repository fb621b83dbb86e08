"""The connection to a sidecar, and all that differs between the blocking and asyncio clients.

The rest of the client is written once, as coroutines over a `Transport`. With a `BlockingTransport`
they never suspend, so `run_blocking` runs them to their end with no event loop.
"""

import asyncio
import contextvars
import inspect
import os
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar, cast

import grpc
from google.protobuf.message import Message

from statelatch._batching import (
    Batcher,
    BatchFailed,
    TaskBatcher,
    ThreadBatcher,
    can_share,
    response_in,
)
from statelatch._credentials import Metadata, Token, tls_from_environment
from statelatch._errors import SidecarError
from statelatch.v1.agent_service_pb2 import BatchCall, BatchRequest
from statelatch.v1.agent_service_pb2_grpc import AgentServiceStub

T = TypeVar("T")

_DEFAULT_ADDRESS = "127.0.0.1:7433"
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 1.0
LONGEST_WAIT_S = 3600
_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
# CANCELLED is how gRPC turns a call away from a flooded server, or ends a stopping one's stream.
_RETRYABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_OPTIONS = (
    # `https_proxy` is there for the agent's own traffic, and must not carry grants and tokens.
    ("grpc.enable_http_proxy", 0),
    # By default gRPC waits up to two minutes before it dials a restarted sidecar.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A wait is long, and `Execute` has no deadline, so pings find a sidecar that has vanished.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # A session's entities can add up to more than the default of 4 MiB.
    ("grpc.max_receive_message_length", -1),
)
ASYNC_TOOL = (
    "Client cannot await a tool, a model or `ask_user`; use AsyncClient, or one that blocks"
)


class Transport(ABC):
    """Makes calls to one sidecar, and repeats those that fail for a passing reason."""

    def __init__(self, address: str | None, token: str | None, timeout_s: float) -> None:
        if not 0 < timeout_s < float("inf"):
            raise ValueError(f"timeout_s must be a positive number of seconds, not {timeout_s}")
        self._address = address or os.environ.get("STATELATCH_SIDECAR") or _DEFAULT_ADDRESS
        self._token, self._tls = Token(token), tls_from_environment(self._address)
        self._timeout_s = timeout_s
        self._closed = threading.Event()

    async def call(
        self,
        method: str,
        request: Any,
        *,
        wait_until: float | None = None,
        longest_wait_s: float = LONGEST_WAIT_S,
    ) -> Any:
        """Make a call and return its response. A failure that may pass is retried until a deadline.

        The first attempt may share a batch with other calls. A retry always goes alone.

        With `wait_until`, the sidecar is asked to wait so long for a person, but for at most
        `longest_wait_s`, and the timeout runs from `wait_until`. `Execute` is bounded by its
        action's own timeout, which only the sidecar knows, so only its retries have a deadline.
        """
        bounded = method != "Execute"
        # While a request queues for a connection, its `wait` goes out of date.
        may_queue = bounded and wait_until is None
        deadline = (wait_until or time.monotonic()) + self._timeout_s
        pause_s, shares = _FIRST_PAUSE_S, can_share(method, request)
        failure: SidecarError | None = None
        while True:
            self._check_open(method)
            if wait_until is not None:
                wait_s = min(max(wait_until - time.monotonic(), 0), longest_wait_s)
                request.wait.FromTimedelta(timedelta(seconds=wait_s))
            shown = self._token.metadata
            # The first attempt fails at once and so learns why; the rest may queue.
            queues = may_queue and failure is not None
            send = partial(self._send_alone, method, request, deadline if bounded else None, queues)
            if shares:
                send = partial(self._batcher.send, method, request, deadline, send)
            try:
                return await send()
            except SidecarError as error:
                failure = error
            except BatchFailed:
                if time.monotonic() >= deadline:
                    raise self._unreachable(method, grpc.StatusCode.DEADLINE_EXCEEDED) from None
            except grpc.RpcError as error:
                if not (bounded or failure):
                    deadline = max(deadline, time.monotonic() + self._timeout_s)
                if not failure or error.code() is not grpc.StatusCode.DEADLINE_EXCEEDED:
                    failure = self._failure(method, error)
            if failure and (
                not self._is_retryable(failure, shown) or time.monotonic() + pause_s >= deadline
            ):
                raise failure
            await self.sleep(random.uniform(pause_s / 2, pause_s))
            pause_s, shares = min(2 * pause_s, _LONGEST_PAUSE_S), False

    async def _send_alone(
        self, method: str, request: Any, deadline: float | None, wait_for_ready: bool
    ) -> Any:
        options = {
            "timeout": None if deadline is None else deadline - time.monotonic(),
            "metadata": self._token.metadata,
            "wait_for_ready": wait_for_ready,
        }
        if method != "SetFields":
            return await self._send(method, request, **options)
        # A batch carries a conflict's field and version in its reply. A lone call carries them as
        # a `google.rpc.Status`, which only a further package could decode.
        batch = BatchRequest(calls=[BatchCall(set_fields=request)])
        [result] = (await self._send("Batch", batch, **options)).results
        return response_in(result, method)

    async def _send_batch(self, request: BatchRequest, timeout_s: float) -> Any:
        return await self._send("Batch", request, timeout=timeout_s, metadata=self._token.metadata)

    def _check_open(self, method: str) -> None:
        if self._closed.is_set():
            message = f"{method} failed: the client is closed"
            raise SidecarError(message, grpc.StatusCode.CANCELLED, "")

    def _is_retryable(self, failure: SidecarError, shown: Metadata) -> bool:
        if failure.reason == "BAD_TOKEN":
            return self._token.has_replaced(shown)
        return failure.code in _RETRYABLE or failure.reason == "OVERLOADED"

    def _dial(self, api: Any) -> Any:
        """Return a new channel of `grpc` or `grpc.aio`."""
        if self._tls:
            return api.secure_channel(self._address, self._tls, _OPTIONS)
        return api.insecure_channel(self._address, _OPTIONS)

    def _failure(self, method: str, error: grpc.RpcError) -> SidecarError:
        trailers: Any = error.trailing_metadata() or ()
        code, reason = error.code(), dict(tuple(trailers)).get("statelatch-reason", "")
        if reason or code not in _NO_ANSWER:
            return SidecarError(f"{method} failed: {error.details()}", code, reason)
        return self._unreachable(method, code, error.details())

    def _unreachable(
        self, method: str, code: grpc.StatusCode, details: str | None = "Deadline Exceeded"
    ) -> SidecarError:
        silence = f"no answer from a sidecar at {self._address} within {self._timeout_s:g} s"
        advice = "check that `statelatch serve` is listening there"
        message = f"{method} failed: {silence}; {advice} ({details})"
        return SidecarError(message, code, "UNREACHABLE")

    @abstractmethod
    async def resolve(self, returned: object) -> Any:
        """Return the value of what a tool or a model returned, which may be awaitable."""

    @abstractmethod
    async def call_slow(self, function: Callable[[T], object], argument: T) -> Any:
        """Call a host's function that may take as long as a person does, holding up no other."""

    @abstractmethod
    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        """Do the work to its end, even if the caller is cancelled."""

    @property
    @abstractmethod
    def _batcher(self) -> Batcher: ...

    @abstractmethod
    async def _send(self, method: str, request: Message, **options: Any) -> Any: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None:
        """Pause the calling thread or task."""


class BlockingTransport(Transport):
    """One channel, which threads share."""

    def __init__(self, address: str | None, token: str | None, timeout_s: float) -> None:
        super().__init__(address, token, timeout_s)
        self._channel: grpc.Channel = self._dial(grpc)
        self._stub = AgentServiceStub(self._channel)
        self._thread_batcher = ThreadBatcher(self._send_batch)

    def close(self) -> None:
        self._closed.set()
        self._channel.close()

    async def resolve(self, returned: object) -> Any:
        if inspect.iscoroutine(returned):
            returned.close()
        if inspect.isawaitable(returned):
            raise TypeError(ASYNC_TOOL)
        return returned

    async def call_slow(self, function: Callable[[T], object], argument: T) -> Any:
        return await self.resolve(function(argument))

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        return await work

    @property
    def _batcher(self) -> Batcher:
        return self._thread_batcher

    async def _send(self, method: str, request: Message, **options: Any) -> Any:
        try:
            return getattr(self._stub, method)(request, **options)
        except ValueError:
            # Another thread has closed the channel since `call` looked.
            self._check_open(method)
            raise

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class _LoopConnection:
    """The parts of an `AsyncTransport` that belong to one event loop."""

    def __init__(self, channel: grpc.aio.Channel, batcher: TaskBatcher) -> None:
        self.channel, self.stub, self.batcher = channel, AgentServiceStub(channel), batcher
        self.shielded: set[asyncio.Task[Any]] = set()


class AsyncTransport(Transport):
    """A channel for each event loop that makes calls, since a client may outlive a loop."""

    def __init__(self, address: str | None, token: str | None, timeout_s: float) -> None:
        super().__init__(address, token, timeout_s)
        self._connections: dict[asyncio.AbstractEventLoop, _LoopConnection] = {}

    async def close(self) -> None:
        if own := self._connections.get(asyncio.get_running_loop()):
            await asyncio.gather(*own.shielded, return_exceptions=True)
        self._closed.set()
        # Another loop's channel closes when it is dropped, once its calls have ended.
        self._connections = {}
        if own:
            await own.channel.close()

    async def resolve(self, returned: object) -> Any:
        return await returned if inspect.isawaitable(returned) else returned

    async def call_slow(self, function: Callable[[T], object], argument: T) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(argument)
        # A thread of its own, since a few slow people would fill the loop's shared pool.
        thread = ThreadPoolExecutor(1, "statelatch-ask-user")
        called = thread.submit(contextvars.copy_context().run, function, argument)
        thread.shutdown(wait=False)
        return await self.resolve(await asyncio.wrap_future(called))

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        if self._closed.is_set():
            return await work
        task, shielded = asyncio.create_task(work), self._connection().shielded
        shielded.add(task)
        task.add_done_callback(shielded.discard)
        return await asyncio.shield(task)

    def _connection(self) -> _LoopConnection:
        loop = asyncio.get_running_loop()
        if (connection := self._connections.get(loop)) is None:
            for ended in [each for each in list(self._connections) if each.is_closed()]:
                self._connections.pop(ended, None)
            connection = _LoopConnection(self._dial(grpc.aio), TaskBatcher(self._send_batch))
            self._connections[loop] = connection
        return connection

    @property
    def _batcher(self) -> Batcher:
        return self._connection().batcher

    async def _send(self, method: str, request: Message, **options: Any) -> Any:
        self._check_open(method)
        return await getattr(self._connection().stub, method)(request, **options)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose transport is a `BlockingTransport`."""
    try:
        work.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("a blocking transport never suspends")
