"""What a recording is read into, whatever its form."""

from dataclasses import dataclass, field
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class UserMessage:
    """Something that the user said."""

    text: str
    time_us: int | None = None
    """Since the Unix epoch. None if the recording does not say."""


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """A tool call that the model made, with its result."""

    action: str
    params_json: str
    """As the model wrote them, so not always valid JSON."""
    turn: int
    """The index of the model's turn, from 0. Parallel calls share it."""
    result: str | None = None
    """None if the recording has none."""
    failed: bool = False
    """Whether the recording itself flags the result as an error."""
    namespace: str = ""
    """The namespace, toolset or MCP server that the tool belongs to, if the call names one."""
    time_us: int | None = None
    """Since the Unix epoch. None if the recording does not say."""
    repeated: bool = False
    """Whether the conversation branched from another after this call, which is counted there."""
    id: str = field(default="", compare=False)
    """Empty if the recording gives none. Not always unique."""


Step: TypeAlias = UserMessage | RecordedCall


@dataclass(frozen=True, slots=True)
class Conversation:
    """What the user said and the model called, in order."""

    id: str
    steps: tuple[Step, ...]
    built_in_calls: int = 0
    """How many more calls went to tools that the vendor runs, which no sidecar sees."""


@dataclass(frozen=True, slots=True)
class BadEntry:
    """An entry of a file, or a part of one, that cannot be read."""

    place: str
    """Such as "line 12" or "entry 3"."""
    problem: str
