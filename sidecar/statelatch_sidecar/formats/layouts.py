"""Where an entry of a recording keeps its messages.

Besides whole conversations, there are logs with an entry for each request to the model, as Langfuse
and LiteLLM write them: the messages so far under one key, and the model's reply under another.
"""

from typing import Any, NamedTuple

from statelatch_sidecar.formats.hidden_calls import is_json_text
from statelatch_sidecar.formats.json_entries import parse_leniently

_REQUEST_KEYS = ("messages", "traj", "input", "request", "proxy_server_request")
_REPLY_KEYS = ("output", "response")


class Layout(NamedTuple):
    """An entry's messages, in order."""

    messages: list[Any]
    # The whole entry, with any request or reply that was stored as a string of JSON parsed.
    entry: Any
    # Whether the messages end with a reply that the entry holds apart from its request.
    has_reply: bool = False


def layout_of(entry: Any) -> Layout:
    """Find the messages of a list or an object. Anything else has none."""
    if not isinstance(entry, dict):
        return Layout(entry if isinstance(entry, list) else [], entry)
    entry = entry | {key: _parsed(entry.get(key)) for key in (*_REQUEST_KEYS, *_REPLY_KEYS)}
    request, reply = _request(entry), _reply(entry)
    if reply and not request and isinstance(entry["input"], str):
        request = [{"role": "user", "content": entry["input"]}]
    return Layout([*request, *reply], entry, bool(reply))


def _request(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return next(filter(None, (_request(value.get(key)) for key in _REQUEST_KEYS)), [])
    return value if isinstance(value, list) else []


def _reply(value: Any) -> list[Any]:
    match value:
        case {"choices": [{"message": dict(message)}, *_]}:
            return [message]
        case {"role": "assistant"}:
            return [value]
        case {"output": list(items)} if items and all(map(_is_item, items)):
            return items
        case dict():
            return next(filter(None, (_reply(value.get(key)) for key in _REPLY_KEYS)), [])
    return []


def _is_item(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "type" in value)


def _parsed(value: Any) -> Any:
    try:
        return parse_leniently(value) if is_json_text(value) else value
    except (ValueError, ArithmeticError, RecursionError):
        return value
