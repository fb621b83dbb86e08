"""A session, and the limits that span sessions."""

from enum import StrEnum, auto
from typing import NamedTuple

from statelatch_sidecar.domain.entity import Entity
from statelatch_sidecar.domain.values import Frozen

# Stands, in the base, for a user's message that retention has removed. No real one holds a NUL.
FORGOTTEN = "\0"


class Position(NamedTuple):
    """A record's place in its chain."""

    chain: int
    sequence: int


class HoldCause(StrEnum):
    """Why a session is held. `statelatch.v1.HoldCause` explains each."""

    CORRECTIONS = auto()
    BREAKER = auto()
    GUARD = auto()
    STEP = auto()
    UNKNOWN_OUTCOME = auto()
    BAD_RESULT = auto()


class Hold(Frozen, frozen=True):
    """A stop that lasts until a person lifts it."""

    hold_id: str
    cause: HoldCause
    message: str
    session_id: str
    decision_id: str
    time_us: int


class Pending(Frozen, frozen=True):
    """An open grant or review."""

    decision_id: str
    action: str
    time_us: int
    expire_us: int
    lookup: bool = False
    review: bool = False
    approved: bool = False
    # The sidecar itself is running it.
    started: bool = False
    # For a review, its subject's `hold_count` when it began.
    hold_count: int = 0
    # For a review, how many messages the user has sent since it began.
    later_messages: int = 0


class Identity(Frozen, frozen=True):
    """The part of a session that is fixed when it opens."""

    session_id: str
    salt: bytes
    time_us: int
    subject: str = ""
    attributes: dict[str, str] = {}
    shared_keys: dict[str, str] = {}


class Status(Frozen, frozen=True):
    """The part of a session that each record may change. It stays small."""

    state: str
    active_us: int
    # The sum of its own cells' digests, from which the fingerprint is made.
    digest: bytes = bytes(32)
    closed: bool = False
    pending: tuple[Pending, ...] = ()
    holds: tuple[Hold, ...] = ()
    successes: dict[str, int] = {}
    # By label, the action that brought it.
    labels: dict[str, str] = {}
    # Each action that has had a grant, with the labels and conditions that it had at the time.
    granted: dict[str, dict[str, str]] = {}
    # The kinds of value that origin rules looked for at each of its effects. None before the first.
    watched: tuple[str, ...] | None = None
    corrections: int = 0
    # What the model was told of its last proposal, if that was denied for a fault of its own.
    last_denial: str = ""
    # The action behind each strike.
    strikes: tuple[str, ...] = ()
    # The last turns that were counted, so that neither is counted twice.
    corrected_turn: str = ""
    struck_turn: str = ""

    @property
    def due_us(self) -> int | None:
        """When its next grant or review runs out."""
        return min([pending.expire_us for pending in self.pending]) if self.pending else None

    @property
    def grants(self) -> list[Pending]:
        """Its open grants, which are the calls that may be running."""
        return [pending for pending in self.pending if not pending.review]

    @property
    def waiting_ids(self) -> set[str]:
        """The decisions that are not over: those with an open grant or review, or a hold."""
        return {p.decision_id for p in self.pending} | {hold.decision_id for hold in self.holds}


class Session(Frozen, frozen=True):
    """One conversation or task, with its own entities."""

    identity: Identity
    status: Status
    entities: dict[str, Entity] = {}
    user_messages: tuple[str, ...] = ()
    last_record: Position | None = None


class SubjectState(Frozen, frozen=True):
    """A subject's strikes and holds, under `limits.scope: subject`."""

    strikes: tuple[str, ...] = ()
    holds: tuple[Hold, ...] = ()
    # Every hold that it has had, so that a review in another session notices a lifted hold too.
    hold_count: int = 0


class CircuitState(StrEnum):
    """Whether calls go out to a backend."""

    CLOSED = auto()
    OPEN = auto()
    HALF_OPEN = auto()


class Circuit(Frozen, frozen=True):
    """A backend's circuit breaker."""

    state: CircuitState = CircuitState.CLOSED
    # How many calls have failed in a row.
    failures: int = 0
    # Unless it is closed, no call goes out before this time.
    until_us: int = 0
    # The decision id of the one call that is let through while the circuit is half open.
    probe: str = ""


class CircuitChange(Frozen, frozen=True):
    """A backend's circuit has entered a state."""

    backend: str
    state: CircuitState


class Agent(Frozen, frozen=True):
    """The breakers over all sessions."""

    trips_us: tuple[int, ...] = ()
    paused: bool = False
    # By backend. One that is closed and has no failures is left out.
    circuits: dict[str, Circuit] = {}
    # The causes of the latest alerts that are raised only once.
    alerted: tuple[str, ...] = ()
