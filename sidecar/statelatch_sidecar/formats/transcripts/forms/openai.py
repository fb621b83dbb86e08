"""OpenAI's Chat parts and Responses items, and the plain parts that other forms share with them."""

import re
from typing import Any

from statelatch_sidecar.formats.item_types import TEXT_TYPES, is_built_in_call, is_inert
from statelatch_sidecar.formats.transcripts.parts import (
    Call,
    Marker,
    Part,
    Result,
    Text,
    arguments_of,
)

# The form of the type of a Responses item that is a call or a call's output, known here or not.
_CALL_ITEM_TYPE = re.compile(r"\w+_(call|output)|mcp_\w+|item_reference")
# Tools that OpenAI defines and the host runs: each action's name, by the type of its calls.
_HOST_TOOLS = {f"{name}_call": name for name in ("shell", "local_shell", "apply_patch", "computer")}
_OUTPUT_TYPES = tuple(
    f"{call}_output" for call in ("function_call", "custom_tool_call", *_HOST_TOOLS)
)


def is_item(value: dict[str, Any]) -> bool:
    """Whether the value is a Responses item, which stands among messages and has no role."""
    kind = value.get("type")
    return isinstance(kind, str) and bool(
        _CALL_ITEM_TYPE.fullmatch(kind) or is_built_in_call(value) or is_inert(value)
    )


def read_part(part: dict[str, Any]) -> list[Part] | None:
    call_id = part.get("call_id") or part.get("id")
    match part:
        case {"type": kind, "text": str(text)} if kind in TEXT_TYPES:
            return [Text(text)]
        case {"type": "function_call" | "custom_tool_call" | "mcp_approval_request"}:
            return [_call(call_id, part)]
        case {"type": "mcp_call"}:
            return _mcp_call(part)
        case {"type": str(kind)} if kind in _HOST_TOOLS:
            params = part.get("action") or part.get("operation")
            return [Call(call_id, _HOST_TOOLS[kind], params or {"actions": part.get("actions")})]
        case {"type": kind} if kind in _OUTPUT_TYPES:
            return [Result(call_id, part.get("output"), _is_error(part), part.get("name"))]
    if is_built_in_call(part):
        return [Marker.BUILT_IN_CALL]
    return [] if is_inert(part) else None


def read_tool_call(call: Any) -> list[Part] | None:
    """Translate one of a Chat message's `tool_calls`. Some loggers flatten its `function`."""
    if isinstance(call, dict):
        function = call.get("function") or call.get("custom") or call
        if isinstance(function, dict):
            return [Call(call.get("id"), function.get("name"), arguments_of(function))]
    return None


def read_tool_message(message: dict[str, Any]) -> Result:
    """Translate a Chat message whose whole content is a result."""
    call_id, content = message.get("tool_call_id"), message.get("content")
    return Result(call_id, content, _is_error(message), message.get("name"))


def _call(call_id: Any, item: dict[str, Any]) -> Call:
    namespace = item.get("namespace") or item.get("server_label")
    return Call(call_id, item.get("name"), arguments_of(item), str(namespace or ""))


def _mcp_call(item: dict[str, Any]) -> list[Part]:
    """A call with its result. A call that needed approval is a copy of its request."""
    request_id = item.get("approval_request_id")
    call = _call(request_id or item.get("id"), item)._replace(may_be_copy=bool(request_id))
    if item.get("error"):
        return [call, Result(call.id, item["error"], failed=True)]
    if item.get("output") is not None:
        return [call, Result(call.id, item["output"], _is_error(item))]
    return [call]


def _is_error(result: dict[str, Any]) -> bool:
    return result.get("is_error") is True or result.get("status") in ("error", "failed")
