"""Pydantic AI's requests and responses, as `all_messages_json` writes them."""

from typing import Any

from statelatch_sidecar.formats.transcripts.parts import Call, Marker, Part, Result, Text

_ROLES = {"request": "user", "response": "assistant"}
# Every other part of a request is the framework's own, such as its instructions.
_REQUEST_KINDS = ("user-prompt", "tool-return", "retry-prompt")
_INERT_KINDS = ("thinking", "file", "speech", "compaction", "builtin-tool-return")


def as_chat(message: Any) -> Any:
    """Return a request or a response with its `role`, and any other message as it is."""
    match message:
        case {"kind": "request" | "response" as kind, "parts": list(parts)}:
            own = parts if kind == "response" else list(filter(_is_said_or_returned, parts))
            return message | {"role": _ROLES[kind], "parts": own}
    return message


def read_part(part: dict[str, Any]) -> list[Part] | None:
    call_id, name, content = map(part.get, ("tool_call_id", "tool_name", "content"))
    match part.get("part_kind"):
        case "user-prompt" | "text":
            items = content if isinstance(content, list) else [content]
            return [Text(item) for item in items if isinstance(item, str)]
        case "tool-call":
            return [Call(call_id, name, part.get("args") or None)]
        case "builtin-tool-call":
            return [Marker.BUILT_IN_CALL]
        case "tool-return":
            failed = part.get("outcome", "success") != "success"
            return [Result(call_id, "null" if content is None else content, failed, name)]
        case "retry-prompt":
            return [Result(call_id, content, True, name)]
        case kind if kind in _INERT_KINDS:
            return []
    return None


def _is_said_or_returned(part: Any) -> bool:
    match part:
        # With no tool's name, it asks for another final answer.
        case {"part_kind": "retry-prompt"}:
            return bool(part.get("tool_name"))
        case {"part_kind": kind}:
            return kind in _REQUEST_KINDS
    return True
