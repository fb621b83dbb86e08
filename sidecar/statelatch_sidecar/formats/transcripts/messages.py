"""Reading a message of any form into a timeline.

Forms are told apart part by part, so a recording may mix them. Nothing that may be a call is passed
over in silence, and nothing that cannot be read loses the rest of its conversation.
"""

from collections.abc import Iterator
from typing import Any

from statelatch_sidecar.formats.transcripts.forms import as_chat, openai, read_part
from statelatch_sidecar.formats.transcripts.hidden_calls import hides_a_call, is_call_in_prose
from statelatch_sidecar.formats.transcripts.parts import Call, Marker, Part, Result, Text
from statelatch_sidecar.formats.transcripts.timeline import Timeline
from statelatch_sidecar.formats.transcripts.times import UnreadableTime, time_of

_Message = dict[str, Any]

_MODEL_ROLES = ("assistant", "model")
_TOOL_ROLES = ("tool", "function")
_ROLES = ("system", "developer", "user", *_MODEL_ROLES, *_TOOL_ROLES)
_CONTENT_KEYS = ("content", "parts")
_CALL_KEYS = ("tool_calls", "function_call")


def is_message(value: Any) -> bool:
    """Whether the value is a message or a Responses item, as opposed to a conversation."""
    # A conversation's own metadata may hold a `role` or a `type` too.
    if not isinstance(value, dict) or "messages" in value or "contents" in value:
        return False
    return "role" in as_chat(value) or "parts" in value or openai.is_item(value)


def is_from_model(value: Any) -> bool:
    """Whether the value is one of the model's messages."""
    return isinstance(value, dict) and as_chat(value).get("role") in _MODEL_ROLES


def read_message(message: Any, timeline: Timeline) -> list[str]:
    """Add the message to the timeline, and return what is left out, as in "nests too deeply"."""
    try:
        return list(_read(as_chat(message), timeline))
    except RecursionError:
        return ["nests too deeply"]


def _read(message: Any, timeline: Timeline) -> Iterator[str]:
    if not isinstance(message, dict) or not message.keys() & {"role", "parts", "type"}:
        yield "is in no known form"
        return
    try:
        timeline.time_us = time_of(message) or timeline.time_us
    except UnreadableTime as error:
        yield str(error)
    # Gemini takes content with no role for the user's.
    role = message.get("role") or ("user" if "parts" in message else None)
    if role is None:
        yield from _add([read_part(message)], timeline)
        return
    if role not in _ROLES:
        yield f"has a `role` other than {', '.join(_ROLES[:-1])} or {_ROLES[-1]}"
        return
    if role == "user":
        yield from _read_user(message, timeline)
    elif role in _MODEL_ROLES:
        yield from _read_model(message, timeline)
    elif role in _TOOL_ROLES:
        yield from _read_tool(message, timeline)
    read_keys = _CONTENT_KEYS + _CALL_KEYS if role in _MODEL_ROLES else _CONTENT_KEYS
    rest = {key: message[key] for key in message if key not in read_keys}
    if hides_a_call(rest, (), timeline.call_ids):
        yield _unjudged("a tool call under an unknown key")


def _read_user(message: _Message, timeline: Timeline) -> Iterator[str]:
    content = _content(message)
    yield from _add(content, timeline)
    parts = [part for found in content for part in found or ()]
    texts = [part.text for part in parts if isinstance(part, Text)]
    if texts or (content and not parts):
        timeline.add_user_message("\n".join(texts))


def _read_model(message: _Message, timeline: Timeline) -> Iterator[str]:
    content = _content(message)
    if message["role"] == "model":
        # Gemini's SDK keeps each chunk of a streamed reply as a message of its own.
        timeline.continue_turn()
    elif content[:1] != [[Marker.NEW_TURN]]:
        timeline.start_turn()
    calls = message.get("tool_calls") or []
    content += map(openai.read_tool_call, calls if isinstance(calls, list) else [None])
    if legacy_call := message.get("function_call"):
        content.append(openai.read_tool_call({"function": legacy_call}))
    parts = [part for found in content for part in found or ()]
    # The model's own message may hold the results of the tools that its vendor ran.
    yield from _add(content, timeline, may_lack_calls=Marker.BUILT_IN_CALL in parts)
    text = "\n".join(part.text for part in parts if isinstance(part, Text))
    if is_call_in_prose(text):
        yield _unjudged("a tool call written as text")
    if (parts and isinstance(parts[-1], Text)) and (
        Marker.NEW_TURN in parts or not any(isinstance(part, Call) for part in parts)
    ):
        timeline.add_reply(parts[-1].text)


def _read_tool(message: _Message, timeline: Timeline) -> Iterator[str]:
    match message:
        case {"parts": list()} | {
            "content": [{"type": "tool-result" | "tool-approval-response"}, *_]
        }:
            return _add(_content(message), timeline)
    return _add([[openai.read_tool_message(message)]], timeline)


def _content(message: _Message) -> list[list[Part] | None]:
    """What each part of the message is, with None for a part that is not known."""
    content = message.get("parts") or message.get("content")
    if content is None:
        return []
    parts = content if isinstance(content, list) else [content]
    return [[Text(part)] if isinstance(part, str) else read_part(part) for part in parts]


def _add(
    content: list[list[Part] | None], timeline: Timeline, *, may_lack_calls: bool = False
) -> Iterator[str]:
    for found in content:
        if found is None:
            yield _unjudged("an item of an unknown type that may be a call")
        for part in found or ():
            match part:
                case Call(name=str()):
                    timeline.add_call(part)
                case Call():
                    yield _unjudged("a tool call with no name")
                case Result() if not (timeline.add_result(part) or may_lack_calls):
                    yield _unjudged("the result of a call that the recording lacks")
                case Marker.BUILT_IN_CALL:
                    timeline.built_in_calls += 1
                case Marker.NEW_TURN:
                    timeline.start_turn()


def _unjudged(what: str) -> str:
    return f"holds {what}, which is not judged"
