"""Noticing tool calls in the parts of a recording that are not read, so that none is missed."""

import json
import re
from collections.abc import Collection
from typing import Any

# A key such as `tool_calls`, `toolUse` or `functionCall`.
_CALLS_KEY = re.compile(r"(tool|function)_?(call|invocation|use)s?$", re.I)
# A type such as `shell_call`, `tool-call` or `tool_use`. Langfuse marks a tool's run `TOOL`.
_CALL_TYPE = re.compile(r"[_-](call|use|invocation)$|^TOOL$")
_CALL_IN_JSON_TEXT = re.compile(r'(call|use|invocation)s?\\*"|"TOOL\\*"', re.I)
_ID_KEYS = ("call_id", "toolCallId", "toolUseId", "id")
# The markup of open models, and Statelatch's own form of a call.
_CALL_MARKUP = ("<tool_call>", "<function=", "[TOOL_CALLS]")
_OWN_CALL = re.compile(r'\s*(```\w*\s*)?{\s*"action"')


def hides_a_call(value: Any, read: Collection[int], call_ids: Collection[str]) -> bool:
    """Whether the value holds something like a call, even inside a string of JSON.

    `read` has the `id()` of each object to skip. A call with one of `call_ids` is only a copy.
    """
    # Each value, and whether it stands under a key for calls.
    unvisited = [(value, False)]
    while unvisited:
        value, is_call = unvisited.pop()
        if id(value) in read:
            continue
        if isinstance(value, list):
            unvisited += [(element, is_call) for element in value]
        elif isinstance(value, dict) and value:
            if not (is_call or _CALL_TYPE.search(str(value.get("type")))):
                unvisited += [(value[key], bool(_CALLS_KEY.search(key))) for key in value]
            elif str(next(filter(None, map(value.get, _ID_KEYS)), None)) not in call_ids:
                return True
        elif is_json_text(value) and (is_call or _CALL_IN_JSON_TEXT.search(value)):
            try:
                unvisited.append((json.loads(value), is_call))
            except (ValueError, RecursionError):
                return True
    return False


def is_call_in_prose(text: str) -> bool:
    """Whether a model's text spells out a call, which its host may have parsed and run."""
    return any(markup in text for markup in _CALL_MARKUP) or _OWN_CALL.match(text) is not None


def is_json_text(value: Any) -> bool:
    """Whether the value is a string that starts as a JSON object or a list of objects does."""
    return isinstance(value, str) and re.match(r'\s*(\[\s*)?{\s*"', value) is not None
