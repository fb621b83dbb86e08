"""The connection to a sidecar, and all that differs between the blocking and asyncio clients.

The rest of the client is written once, as coroutines over a `Transport`. With a `BlockingTransport`
they never suspend, so `run_blocking` runs them to their end with no event loop.
"""

import asyncio
import inspect
import os
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from datetime import timedelta
from typing import Any, TypeVar, cast

import grpc
from google.protobuf.message import Message

from statelatch._credentials import Metadata, Token, tls_from_environment
from statelatch._errors import SidecarError
from statelatch.v1.agent_service_pb2_grpc import AgentServiceStub

T = TypeVar("T")

_DEFAULT_ADDRESS = "127.0.0.1:7433"
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 1.0
_LONGEST_WAIT_S = 3600
_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
# CANCELLED is how gRPC turns a call away from a flooded server, or ends a stopping one's stream.
_PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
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
ASYNC_TOOL = "Client cannot await a tool or a model; use AsyncClient, or one that blocks"


class Transport(ABC):
    def __init__(self, address: str | None, token: str | None, timeout_s: float) -> None:
        if not 0 < timeout_s < float("inf"):
            raise ValueError(f"timeout_s must be a positive number of seconds, not {timeout_s}")
        self._address = address or os.environ.get("STATELATCH_SIDECAR") or _DEFAULT_ADDRESS
        self._token, self._tls = Token(token), tls_from_environment(self._address)
        self._timeout_s = timeout_s
        self._closed = threading.Event()

    async def call(self, method: str, request: Any, *, wait_until: float | None = None) -> Any:
        """Every call is safe to repeat, so the same request goes again until the deadline.

        With `wait_until`, the sidecar is asked to wait so long for a person, and the timeout runs
        from then. `Execute` is bounded by its action's own timeout, which only the sidecar knows,
        so only its retries have a deadline.
        """
        bounded = method != "Execute"
        # While a request queues for a connection, its `wait` goes out of date.
        may_queue = bounded and wait_until is None
        deadline = (wait_until or time.monotonic()) + self._timeout_s
        pause_s = _FIRST_PAUSE_S
        failure: SidecarError | None = None
        while True:
            if self._closed.is_set():
                message = f"{method} failed: the client is closed"
                raise SidecarError(message, grpc.StatusCode.CANCELLED, "")
            if wait_until is not None:
                wait_s = min(max(wait_until - time.monotonic(), 0), _LONGEST_WAIT_S)
                request.wait.FromTimedelta(timedelta(seconds=wait_s))
            shown = self._token.metadata
            try:
                # The first attempt fails at once and so learns why; the rest may queue.
                return await self._send(
                    method,
                    request,
                    timeout=deadline - time.monotonic() if bounded else None,
                    metadata=shown,
                    wait_for_ready=may_queue and failure is not None,
                )
            except grpc.RpcError as error:
                if not (bounded or failure):
                    deadline = max(deadline, time.monotonic() + self._timeout_s)
                if not failure or error.code() is not grpc.StatusCode.DEADLINE_EXCEEDED:
                    failure = self._failure(method, error)
            if not self._may_pass(failure, shown) or time.monotonic() + pause_s >= deadline:
                raise failure
            await self._sleep(random.uniform(pause_s / 2, pause_s))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _may_pass(self, failure: SidecarError, shown: Metadata) -> bool:
        if failure.reason == "BAD_TOKEN":
            return self._token.has_replaced(shown)
        return failure.code in _PASSING or failure.reason == "OVERLOADED"

    def _dial(self, flavour: Any) -> Any:
        if self._tls:
            return flavour.secure_channel(self._address, self._tls, _OPTIONS)
        return flavour.insecure_channel(self._address, _OPTIONS)

    def _failure(self, method: str, error: grpc.RpcError) -> SidecarError:
        trailers: Any = error.trailing_metadata() or ()
        code, reason = error.code(), dict(tuple(trailers)).get("statelatch-reason", "")
        if reason or code not in _NO_ANSWER:
            return SidecarError(f"{method} failed: {error.details()}", code, reason)
        silence = f"no answer from a sidecar at {self._address} within {self._timeout_s:g} s"
        advice = "check that `statelatch serve` is listening there"
        message = f"{method} failed: {silence}; {advice} ({error.details()})"
        return SidecarError(message, code, "UNREACHABLE")

    @abstractmethod
    async def resolve(self, returned: object) -> Any:
        """The value of what a tool or a model returned."""

    @abstractmethod
    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        """Do the work to its end, even if the caller is cancelled."""

    @abstractmethod
    async def _send(self, method: str, request: Message, **options: Any) -> Any: ...

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...


class BlockingTransport(Transport):
    def __init__(self, address: str | None, token: str | None, timeout_s: float) -> None:
        super().__init__(address, token, timeout_s)
        self._channel: grpc.Channel = self._dial(grpc)
        self._stub = AgentServiceStub(self._channel)

    def close(self) -> None:
        self._closed.set()
        self._channel.close()

    async def resolve(self, returned: object) -> Any:
        if inspect.iscoroutine(returned):
            returned.close()
        if inspect.isawaitable(returned):
            raise TypeError(ASYNC_TOOL)
        return returned

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        return await work

    async def _send(self, method: str, request: Message, **options: Any) -> Any:
        return getattr(self._stub, method)(request, **options)

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class AsyncTransport(Transport):
    def __init__(self, address: str | None, token: str | None, timeout_s: float) -> None:
        super().__init__(address, token, timeout_s)
        self._channel: grpc.aio.Channel | None = None
        self._shielded: set[asyncio.Task[Any]] = set()

    async def close(self) -> None:
        await asyncio.gather(*self._shielded, return_exceptions=True)
        self._closed.set()
        if self._channel:
            await self._channel.close()

    async def resolve(self, returned: object) -> Any:
        return await returned if inspect.isawaitable(returned) else returned

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.create_task(work)
        self._shielded.add(task)
        task.add_done_callback(self._shielded.discard)
        return await asyncio.shield(task)

    async def _send(self, method: str, request: Message, **options: Any) -> Any:
        # A channel belongs to the loop that makes it, and a client may be older than its loop.
        if not self._channel:
            self._channel = self._dial(grpc.aio)
            self._stub = AgentServiceStub(self._channel)
        return await getattr(self._stub, method)(request, **options)

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose transport is a `BlockingTransport`."""
    try:
        work.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("a blocking transport never suspends")
