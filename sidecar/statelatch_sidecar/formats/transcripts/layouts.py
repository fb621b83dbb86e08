"""Where an entry of a recording keeps its messages, and what says whose they are.

Besides whole conversations, there are logs with an entry for each request to the model: the
messages so far under one key, and the model's reply under another. LangGraph's checkpoints are
such a log too, with no reply.
"""

from functools import reduce
from typing import Any, NamedTuple

from statelatch_sidecar.formats.strict_json import safe_text
from statelatch_sidecar.formats.transcripts.hidden_calls import is_json_text
from statelatch_sidecar.formats.transcripts.json_entries import object_at, parse_leniently
from statelatch_sidecar.formats.transcripts.messages import is_from_model

_REQUEST_KEYS = (
    *("messages", "contents", "history", "traj", "input", "request", "proxy_server_request"),
    *("inputBodyJson", "checkpoint", "channel_values", "values"),
)
_REPLY_KEYS = ("output", "response", "outputBodyJson")
_CONVERSATION_KEYS = (
    "conversation_id",
    "conversationId",
    "thread_id",
    "threadId",
    "chat_id",
    "chatId",
)
_SESSION_KEYS = ("session_id", "sessionId")
_ID_HOLDERS = ((), ("metadata",), ("requestMetadata",), ("config", "configurable"))


class Layout(NamedTuple):
    """An entry's messages, in order."""

    messages: list[Any]
    # The entry, with any request or reply that was stored as a string of JSON parsed.
    entry: dict[str, Any]
    # Whether the entry is a request or a checkpoint, whose `id` is not its conversation's.
    is_request: bool = False
    is_checkpoint: bool = False


def layout_of(entry: Any) -> Layout:
    """Find the messages of a list or an object. Anything else has none."""
    if not isinstance(entry, dict):
        return Layout(entry if isinstance(entry, list) else [], {})
    keys = entry.keys() & {*_REQUEST_KEYS, *_REPLY_KEYS}
    entry = entry | {key: _parsed(entry[key]) for key in keys}
    request, reply = _request(entry), _reply(entry)
    match entry:
        case {"channel_values": _} | {"checkpoint": dict()} | {"values": _, "next": _}:
            # These hold what the next checkpoint adds.
            return Layout(request, entry | {"tasks": None, "pending_writes": None}, True, True)
        # Gemini's SDK ran the tools itself, and returns the request with their calls after it.
        case {"response": {"automatic_function_calling_history": [_, *_] as history}}:
            request, entry = list(history), entry | dict.fromkeys(_REQUEST_KEYS)
        case {"input": str(text)} | {"contents": str(text)} if reply and not request:
            request = [{"role": "user", "content": text}]
    return Layout([*request, *reply], entry, bool(keys.intersection(_REPLY_KEYS)))


def conversation_id(entry: dict[str, Any]) -> str:
    """The id that the entry gives to its conversation alone, or an empty string."""
    match entry:
        case {"task_id": str(task) | int(task), "trial": int(trial)}:
            return safe_text(f"task-{task}-trial-{trial}")
    return _id(entry, _CONVERSATION_KEYS)


def session_id(entry: dict[str, Any]) -> str:
    """The entry's session, or an empty string. Some loggers make one up for each request."""
    return _id(entry, _SESSION_KEYS)


def own_id(entry: dict[str, Any], key: str) -> str:
    """The id under one of the entry's own keys, or an empty string."""
    value = entry.get(key)
    return safe_text(str(value)) if isinstance(value, str | int) else ""


def _id(entry: dict[str, Any], keys: tuple[str, ...]) -> str:
    holders = (reduce(object_at, path, entry) for path in _ID_HOLDERS)
    return next(filter(None, (own_id(holder, key) for holder in holders for key in keys)), "")


def _request(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return next(filter(None, (_request(value.get(key)) for key in _REQUEST_KEYS)), [])
    return value if isinstance(value, list) else []


def _reply(value: Any) -> list[Any]:
    match value:
        case (
            {"choices": [{"message": dict(message)}, *_]}
            | {"candidates": [{"content": {"role": str()} as message}, *_]}
            | {"output": {"message": dict(message)}}
        ):
            return [message]
        case {"response": {"messages": [first, *_] as messages}} if is_from_model(first):
            return list(messages)
        case {"output": list(items)} if items and all(map(_is_item, items)):
            return items
        case dict():
            replies = (
                [inner] if is_from_model(inner) else _reply(inner)
                for inner in map(value.get, _REPLY_KEYS)
            )
            return next(filter(None, replies), [])
    return []


def _is_item(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "type" in value)


def _parsed(value: Any) -> Any:
    try:
        return parse_leniently(value) if is_json_text(value) else value
    except (ValueError, ArithmeticError, RecursionError):
        return value
