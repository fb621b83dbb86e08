"""A `CallError` as a gRPC status."""

import asyncio
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode
from grpc_status import rpc_status

from statelatch_sidecar.domain.errors import CallError, Cause

CODES = {
    Cause.INVALID_REQUEST: StatusCode.INVALID_ARGUMENT,
    Cause.BAD_TOKEN: StatusCode.UNAUTHENTICATED,
    Cause.ROLE_REQUIRED: StatusCode.PERMISSION_DENIED,
    Cause.SESSION_NOT_FOUND: StatusCode.NOT_FOUND,
    Cause.DECISION_NOT_FOUND: StatusCode.NOT_FOUND,
    Cause.RECORD_NOT_FOUND: StatusCode.NOT_FOUND,
    Cause.SESSION_EXISTS: StatusCode.ALREADY_EXISTS,
    Cause.REQUEST_ID_REUSED: StatusCode.ALREADY_EXISTS,
    Cause.NO_GRANT: StatusCode.FAILED_PRECONDITION,
    Cause.LEDGER_DIVERGED: StatusCode.FAILED_PRECONDITION,
    Cause.OVERLOADED: StatusCode.RESOURCE_EXHAUSTED,
    Cause.STORE_FAILED: StatusCode.UNAVAILABLE,
    Cause.LEDGER_DAMAGED: StatusCode.DATA_LOSS,
    Cause.SHUTTING_DOWN: StatusCode.UNAVAILABLE,
    Cause.INTERNAL: StatusCode.INTERNAL,
    Cause.HOLD_NOT_FOUND: StatusCode.NOT_FOUND,
    Cause.NOT_UNDER_REVIEW: StatusCode.FAILED_PRECONDITION,
    Cause.ALREADY_RESOLVED: StatusCode.FAILED_PRECONDITION,
    Cause.FIELD_CONFLICT: StatusCode.ABORTED,
    Cause.CHANGE_REFUSED: StatusCode.FAILED_PRECONDITION,
    Cause.POLICY_REFUSED: StatusCode.FAILED_PRECONDITION,
    Cause.BACKUP_FAILED: StatusCode.FAILED_PRECONDITION,
    Cause.PROVIDER_UNAVAILABLE: StatusCode.UNAVAILABLE,
    Cause.BACKEND_UNAVAILABLE: StatusCode.UNAVAILABLE,
    Cause.CURSOR_EXPIRED: StatusCode.OUT_OF_RANGE,
    Cause.BODY_DROPPED: StatusCode.FAILED_PRECONDITION,
    Cause.POLICY_SUPERSEDED: StatusCode.UNAVAILABLE,
    Cause.NOT_AN_APPROVER: StatusCode.PERMISSION_DENIED,
    Cause.REVIEW_CHANGED: StatusCode.ABORTED,
}

# How many of this process's calls have ended in each error. Metrics show it.
FAILED_CALLS = dict.fromkeys(Cause, 0)

# Trailers over 8 KiB may be dropped, and the text is sent twice, percent-encoded once.
_LONGEST_TEXT = 500


def code_number(error: CallError) -> int:
    """Return the number of the error's gRPC status code."""
    number: int = CODES[error.cause].value[0]
    return number


async def abort(context: Any, error: CallError) -> Any:
    """End a call with the error's status, its `ErrorInfo` and its reason as a trailer."""
    FAILED_CALLS[error.cause] += 1
    status = status_pb2.Status(code=code_number(error), message=str(error)[:_LONGEST_TEXT])
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(
            reason=error.cause.name, domain="statelatch", metadata=error.metadata
        )
    )
    trailers = (
        *rpc_status.to_status(status).trailing_metadata,
        ("statelatch-reason", error.cause.name),
    )
    # Each traceback is in a cycle with the request, which would stay until the collector came by.
    error.__traceback__ = error.__context__ = None
    try:
        # OpenTelemetry's interceptor would record `abort_with_status` as a success.
        await context.abort(CODES[error.cause], status.message, trailers)
    except grpc.aio.AbortError as aborted:
        asyncio.get_running_loop().call_soon(aborted.with_traceback, None)
        raise


def note_abandoned(context: Any) -> None:
    """Set the status of a call whose caller has gone, or its span would show a success."""
    remaining_s = context.time_remaining()
    overdue = remaining_s is not None and remaining_s <= 0
    context.set_code(StatusCode.DEADLINE_EXCEEDED if overdue else StatusCode.CANCELLED)
