"""The conversations in a recording, streamed.

An entry of the file is a whole conversation, one request to the model with its reply, or one
message of a conversation that runs over neighbouring entries. Whatever cannot be read, and may be
or hold a call, is named in a `BadEntry`.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, BinaryIO

from statelatch_sidecar.formats.hidden_calls import hides_a_call
from statelatch_sidecar.formats.json_entries import BadEntry, JsonEntry, read_entries
from statelatch_sidecar.formats.layouts import layout_of
from statelatch_sidecar.formats.messages import (
    RecordedCall,
    UnreadableMessage,
    UserMessage,
    is_message,
    read_messages,
)
from statelatch_sidecar.formats.strict_json import safe_text

__all__ = ["BadEntry", "Conversation", "RecordedCall", "UserMessage", "read_conversations"]

_NO_MESSAGES = (
    "it has no messages; expected a list of them, "
    "bare or under `messages`, `traj`, or `input` and `output`"
)
_OUTSIDE = "it holds something like a tool call outside its messages, which is not judged"


@dataclass(frozen=True, slots=True)
class Conversation:
    """What the user said and the model called, in order."""

    id: str
    steps: tuple[UserMessage | RecordedCall, ...]
    built_in_calls: int = 0
    """How many more calls went to tools that the vendor runs, which no sidecar sees."""


def read_conversations(stream: BinaryIO, name: str) -> Iterator[Conversation | BadEntry]:
    """Read a seekable JSON or JSON Lines file from its start, yielding at least one item.

    A conversation with no id gets `name:N`, where N is the line or entry on which it starts.
    A request is left out when another request of the file repeats it and goes on from it.
    """
    continued = cache(lambda: _continued_requests(stream))
    is_empty = True
    for entry in _with_messages_joined(read_entries(stream)):
        is_empty = False
        if isinstance(entry, BadEntry):
            yield entry
            continue
        conversation, problems, is_request = _read(entry, name)
        if conversation and not (is_request and _digests(conversation)[-1] in continued()):
            yield conversation
        yield from (BadEntry(entry.place, problem) for problem in problems)
    if is_empty:
        yield BadEntry("line 1", "the file holds no conversation")


def _with_messages_joined(
    entries: Iterator[JsonEntry | BadEntry],
) -> Iterator[JsonEntry | BadEntry]:
    """Join each run of single messages into one entry, followed by the bad entries within it."""
    run: list[JsonEntry | BadEntry] = []
    messages: list[Any] = []
    for entry in map(_checked, entries):
        if isinstance(entry, BadEntry) and run:
            run.append(entry)
        elif isinstance(entry, JsonEntry) and is_message(entry.value):
            if not run:
                messages = []
                run = [JsonEntry(entry.unit, entry.number, messages)]
            messages.append(entry.value)
        else:
            yield from run
            run = []
            yield entry
    yield from run


def _checked(entry: JsonEntry | BadEntry) -> JsonEntry | BadEntry:
    """Try a single message alone, so that a bad message does not lose its conversation."""
    if isinstance(entry, BadEntry):
        return entry
    try:
        if is_message(entry.value):
            read_messages([entry.value])
        elif not layout_of(entry.value).messages:
            return BadEntry(entry.place, _NO_MESSAGES)
    except UnreadableMessage as error:
        return BadEntry(entry.place, f"it {error.problem}")
    except RecursionError:
        return BadEntry(entry.place, "it nests too deeply")
    return entry


def _read(entry: JsonEntry, name: str) -> tuple[Conversation | None, list[str], bool]:
    """The entry's conversation, what of it is not judged, and whether it is one request."""
    layout = layout_of(entry.value)
    try:
        timeline = read_messages(layout.messages)
    except UnreadableMessage as error:
        return None, [f"message {error.number} {error.problem}"], False
    problems = timeline.unread
    if hides_a_call(layout.entry, set(map(id, layout.messages)), timeline.call_ids):
        problems.append(_OUTSIDE)
    conversation_id = safe_text(_id(entry.value) or f"{name}:{entry.number}")
    conversation = Conversation(conversation_id, tuple(timeline.steps), timeline.built_in_calls)
    return conversation, problems, layout.has_reply


def _continued_requests(stream: BinaryIO) -> set[bytes]:
    """The digest of each beginning that a request of the file goes on from, in any order."""
    position, digests = stream.tell(), set()
    for entry in _with_messages_joined(read_entries(stream)):
        if isinstance(entry, JsonEntry):
            conversation, _, is_request = _read(entry, "")
            if conversation and is_request:
                digests.update(_digests(conversation)[1:-1])
    stream.seek(position)
    return digests


def _digests(conversation: Conversation) -> list[bytes]:
    """A digest of each beginning of the conversation, from the empty one to the whole."""
    events: list[object] = []
    for _, group in groupby(conversation.steps, lambda step: getattr(step, "turn", None)):
        steps = list(group)
        calls = [step for step in steps if isinstance(step, RecordedCall)]
        events += [(call.namespace, call.action, call.params_json) for call in calls] or steps
        events += [(call.result, call.failed) for call in calls if call.result is not None]
    digests = [b""]
    for event in events:
        digests.append(hashlib.blake2b(digests[-1] + repr(event).encode(), digest_size=16).digest())
    return digests


def _id(conversation: Any) -> str | None:
    match conversation:
        case (
            {"id": str(given) | int(given)}
            | {"conversation_id": str(given) | int(given)}
            | {"request_id": str(given)}
        ):
            return str(given)
        case {"task_id": str(task) | int(task), "trial": int(trial)}:
            return f"task-{task}-trial-{trial}"
    return None
