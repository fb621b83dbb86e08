"""How a failed call ends a command, whether a sidecar answered it or this process did."""

from statelatch_sidecar.audit_client.reader import PastRetention
from statelatch_sidecar.cli.exits import FINDING, WRONG_CALL, Stop

# The call was well made, and the sidecar's state or policy says no.
_FINDINGS = (
    "NOT_UNDER_REVIEW",
    "ALREADY_RESOLVED",
    "NOT_AN_APPROVER",
    "REVIEW_CHANGED",
    "FIELD_CONFLICT",
    "CHANGE_REFUSED",
    "BACKEND_UNAVAILABLE",
    "POLICY_REFUSED",
    "BACKUP_FAILED",
    "LEDGER_DIVERGED",
)


class Unavailable(Stop):
    """The same call may succeed later."""


class BodyDropped(Stop, PastRetention):
    """Retention has passed the moment that was asked about."""


class RecordNotFound(Stop):
    """The ledger has no record at that place."""


class LedgerDamaged(Stop):
    """The ledger is there, and cannot be read."""

    def __init__(self, message: str) -> None:
        super().__init__(message, FINDING)


def failure(reason: str, message: str, *, transient: bool = False) -> Stop:
    """Return the `Stop` for a failed call. `reason` is an `ErrorReason` without its prefix."""
    if reason == "LEDGER_DAMAGED":
        return LedgerDamaged(message)
    kinds = {"RECORD_NOT_FOUND": RecordNotFound, "BODY_DROPPED": BodyDropped}
    kind = kinds.get(reason, Unavailable if transient else Stop)
    return kind(message, FINDING if reason in _FINDINGS else WRONG_CALL)
