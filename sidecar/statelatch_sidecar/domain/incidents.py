"""The kinds of trouble by which decisions are counted and listed."""

from enum import StrEnum, auto

from statelatch_sidecar.domain.health import Sign


class Incident(StrEnum):
    """A kind of trouble, of which a record has at most one. See `statelatch.v1.Incident`."""

    REVIEW = auto()
    HOLD = auto()
    BREAKER_TRIP = auto()
    VIOLATION = auto()
    STALE_STATE = auto()
    REFUSED_RESULT = auto()


# The incidents that lower the health score, by the signs that stand for them.
FAULTS = {
    Sign.VIOLATION: Incident.VIOLATION,
    Sign.STALE_FINGERPRINT: Incident.STALE_STATE,
    Sign.FAILED_CHECK: Incident.STALE_STATE,
    Sign.FAILED_POSTCONDITION: Incident.REFUSED_RESULT,
}
