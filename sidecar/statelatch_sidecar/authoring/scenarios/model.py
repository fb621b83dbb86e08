"""A scenario that has been checked against its policy."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.formats.strict_json import JsonError, exact_text, parse_json
from statelatch_sidecar.policy.model import Policy

# Stands for the session's latest proposal, where a step names one.
LAST = "last"
# Stands for the session's oldest hold, where a step names a cause.
OLDEST = "oldest"
# The rule that a report fails when its grant was settled differently before.
CONFLICT = "conflict"
# Who proposes every call, who answers a review unless the step says, and the session's end user.
PROPOSER, REVIEWER, USER = "host", "reviewer", "user"


class Place(NamedTuple):
    """A line of a test file."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Given(NamedTuple):
    """A step that sets entities' fields outright."""

    entities: dict[str, dict[str, Json]]


class Wait(NamedTuple):
    """A step that lets time pass."""

    duration_us: int


class Answering(NamedTuple):
    """A step in which a person answers a review. A `version` of 0 stands for the present one."""

    command: commands.Resolve
    actor: str


# A step's command lacks the ids that exist only once the scenario runs. One that follows from a
# decision has the step's `id` in place of the decision's, and a release has its hold's cause.
Act: TypeAlias = commands.Command | Given | Wait | Answering


class Expected(NamedTuple):
    """One value that a step expects."""

    place: Place
    # A key of `expect`, or the path of a field.
    name: str
    value: Json
    # For a field: the entity, then JSON names, keys and indexes.
    path: tuple[str, ...] = ()


@dataclass(frozen=True)
class Step:
    """One thing that a scenario does, and what it expects."""

    place: Place
    act: Act | None
    # Sent if the act gives a grant.
    report: commands.Report | None
    expected: tuple[Expected, ...]
    # The name by which later steps refer to its proposal.
    id: str
    session_id: str
    at_us: int | None
    # Whether the host calls Execute. None leaves that to the action's binding.
    execute: bool | None
    # For a step of a set-up, the `use` in the scenario that ran it.
    used_at: Place | None = None


@dataclass(frozen=True)
class Scenario:
    """A session's steps, and what each should lead to."""

    place: Place
    name: str
    policy: Policy
    start_us: int
    opening: commands.Open
    steps: tuple[Step, ...]


def compact(text: str) -> str:
    """Return JSON without its optional spaces, for a comparison. Other text stays as it is."""
    try:
        return exact_text(parse_json(text))
    except JsonError:
        return text
