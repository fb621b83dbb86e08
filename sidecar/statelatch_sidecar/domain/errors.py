"""Why a call fails. A denial is not among these: it is an answer."""

from enum import Enum, auto


class Cause(Enum):
    """Why a call fails, by the names of `statelatch.v1.ErrorReason`."""

    INVALID_REQUEST = auto()
    BAD_TOKEN = auto()
    ROLE_REQUIRED = auto()
    SESSION_NOT_FOUND = auto()
    DECISION_NOT_FOUND = auto()
    RECORD_NOT_FOUND = auto()
    SESSION_EXISTS = auto()
    REQUEST_ID_REUSED = auto()
    NO_GRANT = auto()
    LEDGER_DIVERGED = auto()
    OVERLOADED = auto()
    STORE_FAILED = auto()
    SHUTTING_DOWN = auto()
    INTERNAL = auto()
    HOLD_NOT_FOUND = auto()
    NOT_UNDER_REVIEW = auto()
    ALREADY_RESOLVED = auto()
    FIELD_CONFLICT = auto()
    CHANGE_REFUSED = auto()
    BACKEND_UNAVAILABLE = auto()
    POLICY_REFUSED = auto()
    BACKUP_FAILED = auto()
    CURSOR_EXPIRED = auto()
    BODY_DROPPED = auto()
    POLICY_SUPERSEDED = auto()
    NOT_AN_APPROVER = auto()
    REVIEW_CHANGED = auto()
    LEDGER_DAMAGED = auto()
    PROVIDER_UNAVAILABLE = auto()


class CallError(Exception):
    """A call that failed. Its text goes to the caller, so it quotes ids but never content."""

    def __init__(self, cause: Cause, message: str, **metadata: str) -> None:
        super().__init__(message)
        self.metadata = metadata
        self.cause = cause


def overloaded(why: str) -> CallError:
    return CallError(Cause.OVERLOADED, f"{why}; repeat the call later")


def shutting_down() -> CallError:
    return CallError(Cause.SHUTTING_DOWN, "the sidecar is stopping; repeat the call later")


class StartError(Exception):
    """A folder, address or ledger that cannot be used. Its text says why, and what to do."""


class SocketTaken(StartError):
    """A Unix socket on which another process listens."""


class PolicyRefused(StartError):
    """A policy that would strand sessions, or change the type of what they have stored."""
