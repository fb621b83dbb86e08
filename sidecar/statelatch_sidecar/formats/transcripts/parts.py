"""What a part of a message can be. Each module of `forms` translates its own parts into these."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

from statelatch_sidecar.formats.item_types import TEXT_TYPES
from statelatch_sidecar.formats.transcripts.json_entries import as_written


class Text(NamedTuple):
    """Words of the message's author."""

    text: str


class Call(NamedTuple):
    """A tool call, with its members as the recording has them."""

    id: Any
    name: Any
    arguments: Any
    namespace: str = ""
    may_be_copy: bool = False
    """Whether to skip it if a call with its id has been read."""


class Result(NamedTuple):
    """The result of the call that has this id or, failing that, this name."""

    id: Any
    content: Any
    failed: bool = False
    name: Any = None
    ends_turn: bool = True
    """False if it is stored in its call, so that the next call may be a parallel one."""


class Marker(Enum):
    """A part with no content that matters here."""

    BUILT_IN_CALL = auto()
    NEW_TURN = auto()


Part: TypeAlias = Text | Call | Result | Marker


def arguments_of(call: Mapping[str, Any]) -> Any:
    """A call's arguments, under whichever of their usual names it has."""
    keys = ("arguments", "input", "args", "parameters")
    return next((call[key] for key in keys if call.get(key) is not None), None)


def result_text(content: Any) -> str:
    """A result as its tool returned it: text as it is, and data as JSON."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(isinstance(block, dict) for block in content):
        texts = [block.get("text") for block in content if block.get("type") in TEXT_TYPES]
        if texts := [text for text in texts if isinstance(text, str)]:
            return "\n".join(map(str, texts))
    return as_written(content)
