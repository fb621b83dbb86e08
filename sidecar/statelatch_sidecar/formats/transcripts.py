"""The conversations in a recording, streamed.

An entry of the file is a whole conversation, or one message of a conversation that runs over
neighbouring entries. Whatever cannot be read is named in a `BadEntry`, never passed over.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from statelatch_sidecar.formats.json_entries import BadEntry, Entry, read_entries
from statelatch_sidecar.formats.messages import (
    ToolCall,
    UnreadableMessage,
    UserTurn,
    is_message,
    read_steps,
)
from statelatch_sidecar.formats.strict_json import safe_text

__all__ = ["BadEntry", "Conversation", "ToolCall", "UserTurn", "read_conversations"]

_NO_MESSAGES = (
    "it has no messages; expected a list of them, "
    "bare or under `messages`, `traj`, or `input` and `output`"
)


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    steps: tuple[UserTurn | ToolCall, ...]


def read_conversations(stream: BinaryIO, name: str) -> Iterator[Conversation | BadEntry]:
    """Read a seekable JSON or JSON Lines file from its start, yielding at least one item.

    A conversation with no id gets `name:N`, where N is the line or entry on which it starts.
    """
    is_empty = True
    for entry in _with_messages_joined(read_entries(stream)):
        is_empty = False
        yield entry if isinstance(entry, BadEntry) else _conversation(entry, name)
    if is_empty:
        yield BadEntry("line 1", "the file holds no conversation")


def _with_messages_joined(entries: Iterator[Entry | BadEntry]) -> Iterator[Entry | BadEntry]:
    """Join each run of single messages into one entry, followed by the bad entries within it."""
    run: list[Entry | BadEntry] = []
    messages: list[Any] = []
    for entry in map(_checked, entries):
        if isinstance(entry, BadEntry) and run:
            run.append(entry)
        elif isinstance(entry, Entry) and is_message(entry.value):
            if not run:
                messages = []
                run = [Entry(entry.unit, entry.number, messages)]
            messages.append(entry.value)
        else:
            yield from run
            run = []
            yield entry
    yield from run


def _checked(entry: Entry | BadEntry) -> Entry | BadEntry:
    """Single messages are tried alone, so that a bad one does not lose its conversation."""
    if isinstance(entry, BadEntry):
        return entry
    if not is_message(entry.value):
        return entry if _messages(entry.value) else BadEntry(entry.place, _NO_MESSAGES)
    try:
        read_steps([entry.value])
    except UnreadableMessage as error:
        return BadEntry(entry.place, f"it {error.problem}")
    return entry


def _conversation(entry: Entry, name: str) -> Conversation | BadEntry:
    try:
        steps = read_steps(_messages(entry.value))
    except UnreadableMessage as error:
        return BadEntry(entry.place, f"message {error.number} {error.problem}")
    return Conversation(safe_text(_id(entry.value) or f"{name}:{entry.number}"), steps)


def _messages(conversation: Any) -> list[Any]:
    match conversation:
        case list(messages) | {"messages": list(messages)} | {"traj": list(messages)}:
            return messages
        case dict():
            return _responses_items(conversation.get("input"), conversation.get("output"))
    return []


def _responses_items(given: Any, produced: Any) -> list[Any]:
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    if isinstance(given, list | None) and isinstance(produced, list | None):
        return [*(given or []), *(produced or [])]
    return []


def _id(conversation: Any) -> str | None:
    match conversation:
        case {"id": str(given) | int(given)} | {"conversation_id": str(given) | int(given)}:
            return str(given)
        case {"task_id": str(task) | int(task), "trial": int(trial)}:
            return f"task-{task}-trial-{trial}"
    return None
