"""An entry of the ledger: a header that is kept for good, and a body that may be erased."""

from enum import StrEnum, auto

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Claim, Command, Release, Report, Request, Resolve
from statelatch_sidecar.domain.decision import (
    Act,
    Decision,
    Grant,
    Outcome,
    Reason,
    Review,
    Settlement,
    Ticket,
    Verdict,
)
from statelatch_sidecar.domain.entity import Change, Head
from statelatch_sidecar.domain.marks import Mark
from statelatch_sidecar.domain.session import (
    Agent,
    CircuitChange,
    Hold,
    Identity,
    Position,
    Standing,
    Status,
)
from statelatch_sidecar.domain.values import Frozen

SIDECAR = "sidecar"
# Raise this in any release after which a recorded command could come out differently.
ENGINE_REVISION = 2


class Kind(StrEnum):
    """`statelatch.v1.RecordKind` explains each."""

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


# No command gives these, so they are not derived again.
UNCOMMANDED = (Kind.POLICY, Kind.RETENTION, Kind.ERASURE)


class Source(StrEnum):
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


class Retention(Frozen, frozen=True):
    """How far retention has come: by chain, the last record that each of its stages has passed."""

    archived: dict[int, int] = {}
    archived_us: int = 0
    dropped: dict[int, int] = {}
    # No session still holds a user's message from a record up to here.
    forgotten: dict[int, int] = {}
    # Of the base: the state that the records up to `dropped` add up to.
    base_digest: bytes = b""
    # Erasures and expiries. Whoever remembers state from before one must see that it happened.
    removals: int = 0

    def has_dropped(self, position: Position) -> bool:
        return position.sequence <= self.dropped.get(position.chain, 0)


class Header(Frozen, frozen=True):
    """It holds names from the policy and ids from the host, never a user's or a model's words."""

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

    # What it did to the state. `State.apply` needs nothing else.
    identity: Identity | None = None
    # Its `successes` are laid over the session's. Only a migration's replace them.
    status: Status | None = None
    user_message: str | None = None
    changes: tuple[Change, ...] = ()
    heads: tuple[Head, ...] = ()
    marks: tuple[Mark, ...] = ()
    standing: Standing | None = None
    # Whose `standing` it is, in the residue of an erased session.
    subject: str = ""
    agent: Agent | None = None
    retention: Retention | None = None
    # By session, how many of its newest user messages retention leaves it.
    kept_messages: dict[str, int] = {}


class Record(Frozen, frozen=True):
    header: Header
    body: Body


def ticket_after(ticket: Ticket | None, record: Record) -> Ticket | None:
    """A decision's ticket, moved on by one of its records."""
    body, command = record.body, record.body.command
    if ticket is None:
        if isinstance(command, Request) and body.decision:
            return Ticket(command, body.decision, body.review, body.grant)
        return None
    match command:
        case Resolve():
            ticket = replace(ticket, answer=Act(command, record.header.actor))
        case Release():
            ticket = replace(ticket, releases=(*ticket.releases, Act(command, record.header.actor)))
        case Claim():
            ticket = replace(ticket, claim=command)
        case Report() if not body.settlement:
            ticket = replace(ticket, conflicts=(*ticket.conflicts, command))
    if body.decision:
        ticket = replace(ticket, decision=body.decision, grant=body.grant)
    if body.settlement:
        report = command if isinstance(command, Report) else None
        ticket = replace(ticket, settlement=body.settlement, report=report)
        if not ticket.settled:
            ticket = replace(ticket, unknowns=(*ticket.unknowns, report))
    return ticket
