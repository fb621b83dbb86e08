"""The types of a record's body, as `LedgerRecord.body_json` gives it to a reader.

These are not the engine's types. A reader's copy is masked and has no salts, and it may come from
a later release. So an unknown member is passed over, and an enum is a plain string.
"""

from msgspec import Struct

from statelatch_sidecar.audit_client.changes import CellChange, cell_path
from statelatch_sidecar.domain.approvals import Approvers
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.domain.values import Json


class CommandView(Struct, frozen=True):
    """What a caller sent. The members of every kind of command are here together."""

    # The kind of command. Of the records that one command gives, only the first has it.
    type: str = ""
    request_id: str = ""
    comment: str = ""
    # Opening a session.
    subject: str = ""
    attributes: dict[str, str] = {}
    # A proposal.
    action: str = ""
    params_json: str | None = None
    model_output: str | None = None
    oversize_bytes: int = 0
    risk: dict[str, float] = {}
    turn_id: str = ""
    # An event.
    event: str = ""
    data_json: str | None = None
    # A report.
    result_text: str | None = None
    error: str | None = None
    unknown: str | None = None
    check_failed: bool = False
    stale_us: int | None = None
    # An answer to a review.
    approve: bool | None = None
    groups: tuple[str, ...] = ()
    by_user: bool = False
    # A direct write.
    entity: str = ""
    shared_key: str = ""
    # A removal of labels.
    labels: tuple[str, ...] = ()

    @property
    def raw_inputs(self) -> dict[str, str]:
        """The text of a proposal or an event as it arrived, by the member that holds it."""
        return _present(
            model_output=self.model_output, params_json=self.params_json, data_json=self.data_json
        )

    @property
    def reported_problems(self) -> dict[str, str]:
        """The text of a report that is no success, by the member that holds it."""
        return _present(error=self.error, unknown=self.unknown)


class FindingView(Struct, frozen=True):
    """A rule that was not met."""

    rule: str
    message: str
    field: str = ""
    expected: str = ""
    effect: str = "deny"
    shadow: bool = False


class ShadowView(Struct, frozen=True):
    """The verdict that shadow mode set aside."""

    verdict: str
    reason: str


class SightingView(Struct, frozen=True):
    """Where a value that an origin rule tested had been seen."""

    rule: str
    kind: str
    value: str
    source: str
    accepted: bool


class DecisionView(Struct, frozen=True):
    """The parts of a decision that its record's header lacks."""

    findings: tuple[FindingView, ...] = ()
    shadow: ShadowView | None = None
    # The params as checked, or an event's data. None when they did not get that far.
    params: Json = None
    # The paths of the fields that the policy dropped from the call.
    removed: tuple[str, ...] = ()
    confidence: float | None = None
    risk_assessment: Json = None
    # The fields that its needs and guards read, as `entity.field`.
    reads: tuple[str, ...] = ()
    origins: tuple[SightingView, ...] = ()


class FactView(Struct, frozen=True):
    """A named value that a review or a grant rests on."""

    name: str
    key: str | None = None
    value: Json = None

    @property
    def path(self) -> str:
        return cell_path(self.name, self.key)


class TermsView(Struct, frozen=True):
    """The terms of a review or a grant."""

    lets: tuple[FactView, ...] = ()
    # For a review, as in `domain.decision.Review`.
    approvers: tuple[Approvers, ...] = ()
    version: int = 1
    unseen: tuple[Approvers, ...] = ()


class SettlementView(Struct, frozen=True):
    """What the policy made of a grant's outcome."""

    # Empty for a record that settles nothing.
    outcome: str = ""
    findings: tuple[FindingView, ...] = ()
    # The parsed result. It is present only where the command's raw text is withheld.
    result: Json = None


class HoldView(Struct, frozen=True):
    """A hold that the record begins or lifts."""

    hold_id: str
    cause: str
    message: str
    session_id: str
    decision_id: str
    time_us: int


class CircuitView(Struct, frozen=True):
    """The new state of a backend's circuit breaker."""

    backend: str
    state: str


class RecordBody(Struct, frozen=True):
    """A record's body. A record whose body was dropped has an empty one."""

    command: CommandView = CommandView()
    decision: DecisionView = DecisionView()
    settlement: SettlementView = SettlementView()
    review: TermsView | None = None
    grant: TermsView | None = None
    hold: HoldView | None = None
    circuit: CircuitView | None = None
    policy: PolicyText | None = None
    changes: tuple[CellChange, ...] = ()
    # The session's labels after the record, each with the action that brought it.
    labels: dict[str, str] = {}


def _present(**texts: str | None) -> dict[str, str]:
    return {name: text for name, text in texts.items() if text is not None}
