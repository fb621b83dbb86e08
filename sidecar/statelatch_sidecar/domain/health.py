"""The health score of an instance, and the signs in its records that the score is made of."""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum, auto
from typing import NamedTuple

from statelatch_sidecar.domain.decision import Effect, Outcome, Reason
from statelatch_sidecar.domain.record import Kind


class Sign(StrEnum):
    """Something in a record that the health score counts."""

    PROPOSAL = auto()
    # A proposal that was denied for what it asked, and not for when it came.
    VIOLATION = auto()
    STALE_FINGERPRINT = auto()
    FAILED_CHECK = auto()
    SUCCESS = auto()
    # A success whose result the policy refused: by a postcondition, its type, or a step's error.
    FAILED_POSTCONDITION = auto()


_VIOLATIONS = {
    Reason.MALFORMED_OUTPUT,
    Reason.FREE_TEXT,
    Reason.UNKNOWN_ACTION,
    Reason.ACTION_NOT_ALLOWED,
    Reason.INVALID_PARAMS,
    Reason.MISSING_FACT,
    Reason.GUARD_FAILED,
    Reason.GUARD_ERROR,
}


def signs_of(
    kind: str,
    *,
    denial: str | None,
    outcome: str | None,
    effects: Iterable[str],
    check_failed: bool,
) -> Iterator[Sign]:
    """Yield a record's signs.

    The arguments are only what a masked record shows, so that the sidecar and its readers agree.
    `denial` is the reason of a denial, and `effects` are those of a settlement's findings.
    """
    if kind == Kind.DECISION:
        yield Sign.PROPOSAL
        if denial == Reason.STALE_STATE:
            yield Sign.STALE_FINGERPRINT
        elif denial in _VIOLATIONS:
            yield Sign.VIOLATION
    elif kind == Kind.OUTCOME and check_failed:
        yield Sign.FAILED_CHECK
    elif kind == Kind.OUTCOME and outcome == Outcome.SUCCEEDED:
        yield Sign.SUCCESS
        if any(effect != Effect.WARN for effect in effects):
            yield Sign.FAILED_POSTCONDITION


class Health(NamedTuple):
    """Three shares, each from 0 to 1."""

    consistency: float
    compliance: float
    postconditions: float

    @classmethod
    def of(cls, signs: Mapping[Sign, int]) -> "Health":
        def clean(whole: Sign, *faults: Sign) -> float:
            # A fault may fall in a later day than its proposal.
            faulty = sum(signs.get(fault, 0) for fault in faults)
            return max(0.0, 1 - faulty / max(signs.get(whole, 0), 1))

        return cls(
            clean(Sign.PROPOSAL, Sign.STALE_FINGERPRINT, Sign.FAILED_CHECK),
            clean(Sign.PROPOSAL, Sign.VIOLATION),
            clean(Sign.SUCCESS, Sign.FAILED_POSTCONDITION),
        )

    @property
    def score(self) -> float:
        """A product, so that two good shares cannot hide a bad one."""
        return 100 * self.consistency * self.compliance * self.postconditions
