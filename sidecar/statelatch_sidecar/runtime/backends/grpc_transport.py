"""Calling a gRPC backend."""

import asyncio
import math
import re
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc import ChannelConnectivity, StatusCode

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.policy.shapes import ShapeError
from statelatch_sidecar.runtime.backends.transport import (
    UNREADABLE,
    BackendRequest,
    BackendResult,
    Busy,
    CallFailure,
    Conflict,
    Declined,
    Lost,
    NeverSent,
    Rejected,
    Throttled,
)

# Any other status may have come after the effect. ALREADY_EXISTS may be that very effect.
_FAILURES: dict[StatusCode, type[CallFailure]] = {
    StatusCode.INVALID_ARGUMENT: Rejected,
    StatusCode.NOT_FOUND: Rejected,
    StatusCode.FAILED_PRECONDITION: Rejected,
    StatusCode.OUT_OF_RANGE: Rejected,
    StatusCode.PERMISSION_DENIED: Rejected,
    StatusCode.ABORTED: Conflict,
    StatusCode.UNAUTHENTICATED: Declined,
    StatusCode.UNIMPLEMENTED: Declined,
}
# These can come from gRPC itself, whose text names the address.
_WITHOUT_DETAIL = (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED)
_OPTIONS = (
    # Only the policy may say that a call can be repeated, and only the environment where it goes.
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
)
_TLS = "tls://"
# A channel that has failed dials again within its backoff, and stays failed until that works.
_REDIAL_S = 1.3


class GrpcTransport:
    """A channel to one gRPC backend. Raises `ValueError` for a bad address."""

    def __init__(self, address: str) -> None:
        if address.startswith(_TLS):
            credentials = grpc.ssl_channel_credentials()
            self._channel = grpc.aio.secure_channel(
                address.removeprefix(_TLS), credentials, _OPTIONS
            )
        elif "://" in address and not address.startswith(("unix:", "dns:")):
            raise ValueError("HOST:PORT, tls://HOST:PORT or unix:PATH")
        else:
            self._channel = grpc.aio.insecure_channel(address, _OPTIONS)

    async def send(self, request: BackendRequest, timeout_s: float) -> BackendResult:
        endpoint, loop = request.endpoint, asyncio.get_running_loop()
        assert endpoint.request and endpoint.response
        members = {"params": request.params, **request.facts} if endpoint.wraps else request.params
        deadline = loop.time() + timeout_s
        await self._connect(deadline)
        call: Any = self._channel.unary_unary(endpoint.path)
        try:
            data: bytes = await call(
                endpoint.request.native(members).SerializeToString(),
                timeout=deadline - loop.time(),
                metadata=tuple(request.headers.items()),
            )
        except grpc.aio.AioRpcError as error:
            raise _failure(error) from None
        try:
            message = endpoint.response.message_class.FromString(data)
            return json_text(endpoint.response.json(message))
        except (DecodeError, ShapeError):
            return UNREADABLE

    async def close(self) -> None:
        await self._channel.close()

    async def _connect(self, deadline: float) -> None:
        """Wait for a connection. UNAVAILABLE alone would not tell whether a call had left."""
        now = asyncio.get_running_loop().time
        try:
            async with asyncio.timeout_at(deadline) as limit:
                while (state := self._channel.get_state(True)) is not ChannelConnectivity.READY:
                    if state is ChannelConnectivity.TRANSIENT_FAILURE:
                        limit.reschedule(min(deadline, now() + _REDIAL_S))
                    await self._channel.wait_for_state_change(state)
        except TimeoutError:
            raise NeverSent("The backend could not be reached.") from None


def _failure(error: grpc.aio.AioRpcError) -> CallFailure:
    code, wait_s = error.code(), _retry_after_s(error.trailing_metadata())
    failure = _FAILURES.get(code, Lost)
    if code is StatusCode.RESOURCE_EXHAUSTED:
        # gRPC also gives this code for a reply that is too large, which follows the effect.
        # Only a time to try again shows that a rate limit turned the call away.
        failure = Busy if wait_s in (None, math.inf) else Throttled
    detail = "" if code in _WITHOUT_DETAIL else error.details() or ""
    return failure(f"The call ended with {code.name}.", detail, wait_s)


def _retry_after_s(trailers: grpc.aio.Metadata) -> float | None:
    """Return the wait that the server's pushback or `RetryInfo` asks for, if there is one."""
    found: dict[str, Any] = dict(iter(trailers))
    if (pushback := found.get("grpc-retry-pushback-ms")) is not None:
        # In gRPC's retry design, a negative or malformed value means "do not retry".
        return float(pushback) / 1000 if re.fullmatch("[0-9]+", pushback) else math.inf
    info = error_details_pb2.RetryInfo()
    try:
        status = status_pb2.Status.FromString(found.get("grpc-status-details-bin", b""))
        given = any(detail.Unpack(info) for detail in status.details)
    except DecodeError:
        return None
    return max(0, info.retry_delay.seconds + info.retry_delay.nanos / 1e9) if given else None
