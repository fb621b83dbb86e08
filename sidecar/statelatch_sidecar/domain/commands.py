"""What callers ask of the engine. A command is stored, so that its records can be derived again."""

from typing import Any, TypeAlias

from statelatch_sidecar.domain.values import Frozen

USER_MESSAGE = "user_message"


class Packed(Frozen, frozen=True):
    """A serialized message and its full type name: the content of an `Any`."""

    type_name: str
    data: bytes


class Open(Frozen, frozen=True, tag="open"):
    """Open a session, or find it if it is open with the same subject and attributes."""

    session_id: str
    # Chance comes in with the command, which keeps the engine deterministic.
    salt: bytes
    subject: str = ""
    attributes: dict[str, str] = {}


class Close(Frozen, frozen=True, tag="close"):
    """Close a session. Its open grants can still be settled."""

    session_id: str
    # The sidecar closes it, because it has had no record for too long. No caller can set this.
    idle: bool = False


class Propose(Frozen, frozen=True, tag="propose"):
    """Decide on a call: an action and its params, or `model_output` that should hold them."""

    session_id: str
    decision_id: str
    request_id: str = ""
    turn_id: str = ""
    action: str = ""
    params_json: str | None = None
    packed: Packed | None = None
    model_output: str | None = None
    # Set when the content was past its limit. The content is then kept only for shadow mode.
    oversize_bytes: int = 0
    confidence: float | None = None
    risk: dict[str, float] = {}
    expected_fingerprint: str = ""
    validate_only: bool = False
    # The sidecar is to run the action itself.
    execute: bool = False
    risk_assessment: str = ""
    # The prompt that the session was last given. The sidecar adds it, so a repeat may differ.
    prompt_version: str = ""
    # What the intent classifier takes free text to mean. The sidecar adds it too.
    likely_action: str = ""


class Report(Frozen, frozen=True, tag="report"):
    """Report how a grant ended. Exactly one member from `result_text` to `unknown` is set."""

    decision_id: str
    result_text: str | None = None
    packed: Packed | None = None
    oversize_bytes: int = 0
    error: str | None = None
    unknown: str | None = None
    # `unknown` is the tool's own error, so the call is over.
    answered: bool = False
    # The sidecar made the call. No caller can set this.
    executed: bool = False
    # Whether the backend worked, for its circuit. A refusal is work; None says nothing of it.
    healthy: bool | None = None
    # The backend's check refused the session's fingerprint, so the call was not sent.
    check_failed: bool = False
    # The result is the one that the backend gave at this earlier time.
    stale_us: int | None = None


class SendEvent(Frozen, frozen=True, tag="send_event"):
    """Tell a session of an event."""

    session_id: str
    decision_id: str
    event: str
    request_id: str = ""
    data_json: str | None = None
    packed: Packed | None = None
    oversize_bytes: int = 0


class Claim(Frozen, frozen=True, tag="claim"):
    """Take the grant of a review that a person has approved."""

    decision_id: str
    request_id: str = ""
    execute: bool = False


class Withdraw(Frozen, frozen=True, tag="withdraw"):
    """End a review that the host no longer wants."""

    decision_id: str


class Resolve(Frozen, frozen=True, tag="resolve"):
    """A person's answer to a review."""

    decision_id: str
    approve: bool
    request_id: str = ""
    comment: str = ""
    # Params to approve in place of the review's.
    params_json: str | None = None
    # The version of the review that the person saw.
    version: int = 1
    # The reviewer's groups. The sidecar adds them, from the roster or the sign-in.
    groups: tuple[str, ...] = ()
    # It is the end user's answer, which the host passes on.
    by_user: bool = False
    # The user takes as their own the values for whose origin the review asks them.
    vouch: bool = False


class Release(Frozen, frozen=True, tag="release"):
    """A person lifts a hold, and settles its outcome if that is unknown."""

    hold_id: str
    request_id: str = ""
    comment: str = ""
    state: str = ""
    # How an unknown outcome ended.
    succeeded: bool | None = None
    result_text: str | None = None
    skip_steps: bool = False

    @property
    def decision_id(self) -> str:
        """A hold is named for the decision that led to it."""
        return self.hold_id.rpartition("-")[0]


class SetFields(Frozen, frozen=True, tag="set_fields"):
    """Write fields, as the host or an admin. With a `shared_key` it has no session."""

    session_id: str
    decision_id: str
    entity: str
    fields_json: str
    request_id: str = ""
    shared_key: str = ""
    expected_versions: dict[str, int] = {}
    by_admin: bool = False
    merge_maps: bool = False
    comment: str = ""


class Resume(Frozen, frozen=True, tag="resume"):
    """A person lifts the agent's pause."""

    decision_id: str
    request_id: str = ""
    comment: str = ""


class RemoveLabels(Frozen, frozen=True, tag="remove_labels"):
    """A person takes labels off a session."""

    session_id: str
    decision_id: str
    labels: tuple[str, ...]
    request_id: str = ""
    comment: str = ""


class GetEntity(Frozen, frozen=True, tag="get_entity"):
    """Read an entity, by its session or by its shared key."""

    session_id: str
    entity: str
    shared_key: str = ""


class Expire(Frozen, frozen=True, tag="expire"):
    """End the session's grants and reviews whose time is up."""

    session_id: str


class Migrate(Frozen, frozen=True, tag="migrate"):
    """Move the session to the names that the current policy uses."""

    session_id: str


class Alert(Frozen, frozen=True, tag="alert"):
    """The sidecar's own alert, about no session."""

    message: str
    # JSON that the record keeps, and no notification carries.
    details_json: str = ""
    # A digest of the alert's cause, if the same cause is to raise no second alert.
    once: str = ""


class GetSession(Frozen, frozen=True, tag="get_session"):
    """Read a session."""

    session_id: str


class GetDecision(Frozen, frozen=True, tag="get_decision"):
    """Read where a decision stands."""

    decision_id: str


class GetReview(Frozen, frozen=True, tag="get_review"):
    """Read where a review stands, and what would stop its action."""

    decision_id: str


def bounded(limit_bytes: int, **member: str | Packed) -> dict[str, Any]:
    """A command's one member of content or, when that is past its limit, only its size."""
    [content] = member.values()
    size_bytes = len(content.encode() if isinstance(content, str) else content.data)
    return {"oversize_bytes": size_bytes} if size_bytes > limit_bytes else member


# These make a decision's id, under which a repeat finds them.
Request: TypeAlias = Propose | SendEvent | SetFields | Resume | RemoveLabels
# These name a decision that exists, and find their session through it.
FollowUp: TypeAlias = Report | Claim | Withdraw | Resolve | Release | GetDecision | GetReview
# These may lead to a grant or a write.
Asking: TypeAlias = Request | Claim
# The sidecar gives these itself.
Upkeep: TypeAlias = Expire | Migrate | Alert
# These change nothing of their own, though what is overdue in their session ends first.
Read: TypeAlias = GetSession | GetDecision | GetReview | GetEntity
Command: TypeAlias = Request | FollowUp | Upkeep | Open | Close | GetSession | GetEntity
