"""Calls to the sidecar, as one person."""

from typing import Any

import grpc

from statelatch.v1.admin_service_pb2_grpc import AdminServiceStub
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch.v1.caller_service_pb2_grpc import CallerServiceStub
from statelatch.v1.review_service_pb2_grpc import ReviewServiceStub
from statelatch_sidecar.audit_client.reader import PastRetention

# A channel's RPCs, by name.
RpcMethods = dict[str, Any]

_TIMEOUT_S = 20
_STUBS = (AdminServiceStub, AuditServiceStub, CallerServiceStub, ReviewServiceStub)
_NO_ANSWER = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)


class RequestRefused(Exception):
    """The request cannot be met as it stands. The text is for the person."""

    def __init__(self, message: str, reason: str = "INVALID_REQUEST") -> None:
        super().__init__(message)
        # An `ErrorReason` without its prefix.
        self.reason = reason


class BodyDropped(RequestRefused, PastRetention):
    """The request needs a body that retention has dropped. A page may go on without it."""


class TokenRevoked(Exception):
    """The sidecar does not accept the token. The text says why."""


class SidecarUnavailable(Exception):
    """No answer came, so a write may or may not have had its effect."""


class LedgerDamaged(Exception):
    """Something that the call needs is not as it was stored. The text says what."""


def rpc_methods(channel: grpc.aio.Channel) -> RpcMethods:
    """Return the RPCs that the console can call. `AgentService` is not among them."""
    return {name: rpc for stub in _STUBS for name, rpc in vars(stub(channel)).items()}


class SidecarClient:
    """Calls the sidecar with one person's token, and raises this module's errors."""

    def __init__(self, rpcs: RpcMethods, token: str) -> None:
        self._rpcs = rpcs
        # A call with no token would be taken for the console's own, by address or certificate.
        self._metadata = (("authorization", f"Bearer {token}"),)

    async def call(self, rpc: str, request: object, timeout_s: float | None = _TIMEOUT_S) -> Any:
        method = self._rpcs[rpc]
        try:
            return await method(request, metadata=self._metadata, timeout=timeout_s)
        except grpc.aio.AioRpcError as error:
            code, details = error.code(), error.details() or ""
            reason = dict(tuple(error.trailing_metadata() or ())).get("statelatch-reason", "")
        if code is grpc.StatusCode.UNAUTHENTICATED:
            raise TokenRevoked(details)
        if code in _NO_ANSWER and reason != "PROVIDER_UNAVAILABLE":
            raise SidecarUnavailable(details)
        if reason == "LEDGER_DAMAGED":
            # What follows is advice for the command line.
            raise LedgerDamaged(details.removesuffix("; run `statelatch verify`"))
        if not reason:
            advice = "check that it is a sidecar of this release"
            raise RequestRefused(
                f"the sidecar answered {rpc} with {code.name}; {advice}", "INTERNAL"
            )
        raise (BodyDropped if reason == "BODY_DROPPED" else RequestRefused)(details, str(reason))
