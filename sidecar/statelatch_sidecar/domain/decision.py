"""A decision, and all that can follow from it: a review, a grant, a settlement."""

from collections.abc import Iterable
from enum import StrEnum, auto

from msgspec.structs import replace

from statelatch_sidecar.domain.approvals import ANY_REVIEWER, Answer, Approvers, Tally, tally
from statelatch_sidecar.domain.commands import Claim, Propose, Release, Report, Request, Resolve
from statelatch_sidecar.domain.marks import Lock
from statelatch_sidecar.domain.values import Frozen, Json, Path, Secrets


class Verdict(StrEnum):
    """The answer to a proposal or an event."""

    ALLOW = auto()
    DENY = auto()
    REVIEW = auto()


class Reason(StrEnum):
    """Why a verdict is not a plain allow. `statelatch.v1.Reason` explains each."""

    AGENT_PAUSED = "AGENT_PAUSED"
    SESSION_HELD = "SESSION_HELD"
    SESSION_FINISHED = "SESSION_FINISHED"
    BUSY = "BUSY"
    STALE_STATE = "STALE_STATE"
    MALFORMED_OUTPUT = "MALFORMED_OUTPUT"
    FREE_TEXT = "FREE_TEXT"
    UNKNOWN_ACTION = "UNKNOWN_ACTION"
    ACTION_NOT_ALLOWED = "ACTION_NOT_ALLOWED"
    INVALID_PARAMS = "INVALID_PARAMS"
    MISSING_FACT = "MISSING_FACT"
    GUARD_FAILED = "GUARD_FAILED"
    GUARD_ERROR = "GUARD_ERROR"
    UNKNOWN_EVENT = "UNKNOWN_EVENT"
    EVENT_NOT_ALLOWED = "EVENT_NOT_ALLOWED"
    INVALID_DATA = "INVALID_DATA"
    STEP_FAILED = "STEP_FAILED"
    REVIEW_EXPIRED = "REVIEW_EXPIRED"
    REVIEW_CANCELLED = "REVIEW_CANCELLED"
    REVIEW_REJECTED = "REVIEW_REJECTED"
    REVIEW_WITHDRAWN = "REVIEW_WITHDRAWN"
    APPROVAL_STALE = "APPROVAL_STALE"
    EXECUTE_REQUIRED = "EXECUTE_REQUIRED"
    NO_BACKEND = "NO_BACKEND"
    BACKEND_UNAVAILABLE = "BACKEND_UNAVAILABLE"


class Effect(StrEnum):
    """What a failed rule asks for."""

    DENY = auto()
    REVIEW = auto()
    HOLD = auto()
    WARN = auto()


class Outcome(StrEnum):
    """What came of a grant."""

    SUCCEEDED = auto()
    FAILED = auto()
    UNKNOWN = auto()


class Finding(Frozen, frozen=True):
    """A rule that was not met. Its texts never hold a secret."""

    rule: str
    message: str
    field: str = ""
    expected: str = ""
    effect: Effect = Effect.DENY
    shadow: bool = False


class Shadow(Frozen, frozen=True):
    """The verdict that shadow mode set aside."""

    verdict: Verdict
    reason: Reason


class Sighting(Frozen, frozen=True):
    """Where a value that an origin rule tested had been seen."""

    rule: str
    kind: str
    # Empty where it may be a secret.
    value: str
    # `user`, the action in whose result it was, or empty for nowhere.
    source: str
    accepted: bool


class Decision(Frozen, frozen=True):
    """A verdict, its reasons, and the session as the verdict left it."""

    verdict: Verdict
    state: str
    fingerprint: str
    reason: Reason | None = None
    action: str = ""
    message: str = ""
    findings: tuple[Finding, ...] = ()
    shadow: Shadow | None = None
    held: bool = False
    # The session was closed or the agent paused, so no action was allowed.
    stopped: bool = False
    # Only in records of engine revision 1. The policy and `state` say the same.
    allowed_actions: tuple[str, ...] = ()
    # The params as checked, or an event's data. None when they did not get that far.
    params: Json = None
    # The paths of what was sent, and is not in `params`.
    removed: tuple[str, ...] = ()
    secrets: Secrets = ()
    confidence: float | None = None
    risk_assessment: Json = None
    # The entity fields that its needs and guards read, as `entity.field`.
    reads: tuple[str, ...] = ()
    origins: tuple[Sighting, ...] = ()


def with_params(request: Propose, decision: Decision, params_json: str) -> Propose:
    """Return a proposal with other params, and all else that its decision read from it."""
    return replace(
        request,
        action=decision.action or request.action,
        params_json=params_json,
        packed=None,
        model_output=None,
        confidence=decision.confidence,
        risk_assessment=str(decision.risk_assessment or ""),
    )


class Fact(Frozen, frozen=True):
    """A value that a review or a grant rests on: `name`, or the entry `name[key]`."""

    name: str
    value: Json = None
    key: str | None = None
    secrets: Secrets = ()
    secret_key: bool = False


class Review(Frozen, frozen=True):
    """What a person is shown, and what their approval covers."""

    policy_version: str
    time_us: int
    expire_us: int
    # What an approval rests on, and the lets that are made from it.
    facts: tuple[Fact, ...] = ()
    lets: tuple[Fact, ...] = ()
    # Those whom its guards ask for. Empty stands for any one reviewer.
    approvers: tuple[Approvers, ...] = ()
    # Each edit of the params makes a new version.
    version: int = 1
    # The approvers for whom the edit that made this version is no approval, because it brought in
    # a guard, a fact or a policy that its editor had not seen.
    unseen: tuple[Approvers, ...] = ()
    # Tells the model how the params differ from those that it proposed.
    edit_note: str = ""
    # The action's summary: the policy's words and the values by turns, words first.
    summary: tuple[str, ...] = ()

    @property
    def required(self) -> tuple[Approvers, ...]:
        return self.approvers or (ANY_REVIEWER,)

    def tallies(self, answers: Iterable[Answer]) -> list[Tally]:
        """For each of its `Approvers`, who has approved this version."""
        approvals = [a for a in answers if a.command.approve and a.version == self.version]
        plain = [answer for answer in approvals if not answer.is_edit]
        return [tally(a, plain if a in self.unseen else approvals) for a in self.required]


class Reservation(Frozen, frozen=True):
    """An amount that a grant has added to a number, and takes back if it fails."""

    entity: str
    path: Path
    amount: int | float
    secret: bool = False
    # The entity's version with the amount added. Format 1 has 0, and lists it in the metadata.
    version: int = 0


class Count(Frozen, frozen=True):
    """What a grant has added to a counter, and takes back if it fails."""

    entity: str
    # A digest of the counter's key.
    key: str
    # The entry that it is a part of: its number, and its first second.
    number: int
    time_s: int
    amount: int | float


class Grant(Frozen, frozen=True):
    """The terms on which a grant settles, whatever changes while it is open."""

    policy_version: str
    expire_us: int
    action: str
    lookup: bool = False
    # The lets that its postconditions and steps use. One that failed to evaluate is left out.
    lets: tuple[Fact, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    locks: tuple[Lock, ...] = ()
    counts: tuple[Count, ...] = ()
    # When it was issued. Set only where a rule wants fresh facts.
    time_us: int = 0
    # For a lookup, the version of each entity: its result is no newer than these.
    versions: dict[str, int] = {}
    # Issued in shadow mode, so its settlement never holds the session.
    shadow: bool = False
    # Issued in shadow mode where the state machine forbids it, so it cannot move the session.
    stays: bool = False
    # The backend that the sidecar calls. Empty when the host runs the action.
    backend: str = ""
    # The backend's circuit is open, so only an earlier result can settle this lookup.
    fallback_only: bool = False


class Settlement(Frozen, frozen=True):
    """How a grant ended."""

    outcome: Outcome
    # Why no step was applied.
    findings: tuple[Finding, ...] = ()
    # The parsed result, kept only where the raw one is withheld from readers.
    result: Json = None
    secrets: Secrets = ()


class HoldRelease(Frozen, frozen=True):
    """A person's release of a hold."""

    command: Release
    actor: str


class DecisionState(Frozen, frozen=True):
    """Where one decision stands. It is never stored: its records add up to it."""

    request: Request
    decision: Decision
    review: Review | None = None
    grant: Grant | None = None
    settlement: Settlement | None = None
    # The report behind its settlement, and those after a final one that differed.
    report: Report | None = None
    conflicts: tuple[Report, ...] = ()
    # Each report that left the outcome unknown, or None where the time ran out.
    unknowns: tuple[Report | None, ...] = ()
    # For a review: who proposed the call, the decision as people were last asked about it and, if
    # they edited it, as it was proposed.
    proposer: str = ""
    asked: Decision | None = None
    original: Decision | None = None
    answers: tuple[Answer, ...] = ()
    # The user's edits that have counted as strikes.
    denied_edits: tuple[Resolve, ...] = ()
    # Its review has had every approval that it needs.
    approved: bool = False
    claim: Claim | None = None
    releases: tuple[HoldRelease, ...] = ()

    @property
    def session_id(self) -> str:
        return getattr(self.request, "session_id", "")

    @property
    def under_review(self) -> bool:
        """Whether it waits for a person's answer, or to be claimed."""
        return self.decision.verdict is Verdict.REVIEW

    @property
    def awaits_answer(self) -> bool:
        return self.under_review and not self.approved

    @property
    def awaits_user(self) -> bool:
        return self.awaits_answer and any(t.approvers.user and t.missing for t in self.tallies)

    @property
    def tallies(self) -> list[Tally]:
        """For each `Approvers` of its review, who has approved the present version."""
        return self.review.tallies(self.answers) if self.review else []

    @property
    def open_grant(self) -> Grant | None:
        return self.grant if self.settlement is None else None

    @property
    def settled(self) -> bool:
        """Whether the outcome is final. An unknown one is not."""
        return self.settlement is not None and self.settlement.outcome is not Outcome.UNKNOWN
