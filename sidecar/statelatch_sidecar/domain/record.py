"""An entry of the ledger: a header that is kept for good, and a body that may be erased."""

from enum import StrEnum, auto

from msgspec import field
from msgspec.structs import replace

from statelatch_sidecar.domain.approvals import Answer
from statelatch_sidecar.domain.commands import Claim, Command, Release, Report, Request, Resolve
from statelatch_sidecar.domain.decision import (
    Decision,
    DecisionState,
    Grant,
    HoldRelease,
    Outcome,
    Reason,
    Review,
    Settlement,
    Verdict,
)
from statelatch_sidecar.domain.entity import Change, EntityMeta
from statelatch_sidecar.domain.marks import Mark
from statelatch_sidecar.domain.session import (
    Agent,
    CircuitChange,
    Hold,
    Identity,
    Position,
    Status,
    SubjectState,
)
from statelatch_sidecar.domain.values import Frozen

SIDECAR = "sidecar"
# Raise this in any release after which a recorded command could come out differently.
ENGINE_REVISION = 2


class Kind(StrEnum):
    """What a record is about. `statelatch.v1.RecordKind` explains each."""

    POLICY = auto()
    SESSION_OPENED = auto()
    SESSION_CLOSED = auto()
    DECISION = auto()
    OUTCOME = auto()
    EVENT = auto()
    REVIEW = auto()
    HOLD = auto()
    RELEASE = auto()
    ALERT = auto()
    CLAIM = auto()
    START = auto()
    WRITE = auto()
    CIRCUIT = auto()
    RESUME = auto()
    MIGRATION = auto()
    RETENTION = auto()
    ERASURE = auto()


# The kinds of record that no command gives, and that are therefore not derived again.
UNCOMMANDED = (Kind.POLICY, Kind.RETENTION, Kind.ERASURE)


class Source(StrEnum):
    """Whose word a record rests on."""

    MODEL = auto()
    TOOL = auto()
    HOST = auto()
    SIDECAR = auto()
    PERSON = auto()


class PolicyText(Frozen, frozen=True):
    """All that is needed to load a policy again."""

    yaml: str
    # By the name under which each is imported.
    protos: dict[str, str] = {}
    settings: dict[str, str] = {}
    # The YAML files that it imports, by their paths from its folder.
    imports: dict[str, str] = {}
    # The text of its `pins` file.
    pins: str = ""


class Retention(Frozen, frozen=True):
    """How far retention has come: by chain, the last record that each of its stages has passed."""

    archived: dict[int, int] = {}
    archived_us: int = 0
    dropped: dict[int, int] = {}
    # No session still holds a user's message from a record up to here.
    forgotten: dict[int, int] = {}
    # The digest of the base, which is the state that the records up to `dropped` add up to.
    base_digest: bytes = b""
    # A count of erasures and expiries, by which a cache can tell that its state is out of date.
    removals: int = 0

    def has_dropped(self, position: Position) -> bool:
        return position.sequence <= self.dropped.get(position.chain, 0)


class Header(Frozen, frozen=True):
    """The part of a record that is kept for good. It holds no user's or model's words."""

    kind: Kind
    time_us: int
    actor: str
    source: Source
    policy_version: str
    session_id: str = ""
    decision_id: str = ""
    action: str = ""
    verdict: Verdict | None = None
    reason: Reason | None = None
    outcome: Outcome | None = None
    state_before: str = ""
    state_after: str = ""
    fingerprint_before: str = ""
    fingerprint_after: str = ""
    # The ledger fills in the rest when it seals the record.
    engine_revision: int = 1
    instance: str = ""
    chain: int = 0
    sequence: int = 0
    session_previous: Position | None = None
    body_digest: str = ""
    previous_hash: str = ""

    @property
    def position(self) -> Position:
        return Position(self.chain, self.sequence)


class Body(Frozen, frozen=True):
    """What happened, and what it did to the state."""

    # What happened. Of the records that one command gives, only the first holds it.
    command: Command | None = None
    # The command's raw text may hold a secret.
    withhold: bool = False
    message: str = ""
    policy: PolicyText | None = None
    decision: Decision | None = None
    review: Review | None = None
    grant: Grant | None = None
    settlement: Settlement | None = None
    hold: Hold | None = None
    circuit: CircuitChange | None = None
    # The version of each shared entity as the command found it.
    shared_versions: dict[str, int] = {}
    # For each record that an erasure emptied, the digest of what it left in place of the body.
    residues: tuple[tuple[Position, str], ...] = ()
    # The hash of each record whose body an erasure must also take out of the archives.
    erased: tuple[bytes, ...] = ()
    # The values that a search finds it by, each after the name of its field. None is masked.
    searchable: tuple[tuple[str, str], ...] = ()

    # What it did to the state. `State.apply` needs nothing else.
    identity: Identity | None = None
    # Its `successes` and `granted` are laid over the session's. Only a migration's replace them.
    status: Status | None = None
    user_message: str | None = None
    changes: tuple[Change, ...] = ()
    metas: tuple[EntityMeta, ...] = field(default=(), name="heads")
    marks: tuple[Mark, ...] = ()
    subject_state: SubjectState | None = field(default=None, name="standing")
    # Whose `subject_state` it is, in the residue of an erased session.
    subject: str = ""
    agent: Agent | None = None
    retention: Retention | None = None
    # By session, how many of its newest user messages retention leaves it.
    kept_messages: dict[str, int] = {}


class Record(Frozen, frozen=True):
    """One entry of the ledger."""

    header: Header
    body: Body


def decision_state_after(progress: DecisionState | None, record: Record) -> DecisionState | None:
    """A decision's state, moved on by one of its records."""
    body, command = record.body, record.body.command
    if progress is None:
        if not (isinstance(command, Request) and body.decision):
            return None
        progress = DecisionState(command, body.decision, body.review, body.grant)
        if body.review:
            return replace(progress, proposer=record.header.actor, asked=body.decision)
        return progress
    match command:
        case Resolve() if record.header.kind is Kind.ALERT:
            progress = replace(progress, denied_edits=(*progress.denied_edits, command))
        case Resolve():
            progress = _answered(progress, command, record)
        case Release():
            progress = replace(
                progress, releases=(*progress.releases, HoldRelease(command, record.header.actor))
            )
        case Claim():
            progress = replace(progress, claim=command)
        case Report() if not body.settlement:
            progress = replace(progress, conflicts=(*progress.conflicts, command))
    if body.decision:
        progress = replace(progress, decision=body.decision, grant=body.grant)
    if body.settlement:
        report = command if isinstance(command, Report) else None
        progress = replace(progress, settlement=body.settlement, report=report)
        if not progress.settled:
            progress = replace(progress, unknowns=(*progress.unknowns, report))
    return progress


def _answered(progress: DecisionState, command: Resolve, record: Record) -> DecisionState:
    header, body = record.header, record.body
    if is_edit := body.review is not None:
        original = progress.original or progress.decision
        progress = replace(progress, review=body.review, asked=body.decision, original=original)
    version = command.version + is_edit
    answer = Answer(command, header.actor, header.time_us, version, is_edit)
    pending = body.status.pending if body.status else ()
    approved = any(p.approved for p in pending if p.decision_id == command.decision_id)
    return replace(progress, answers=(*progress.answers, answer), approved=approved)
