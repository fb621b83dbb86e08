"""LangChain's messages, as `dumpd`, `messages_to_dict` and `model_dump` write them."""

from typing import Any

from statelatch_sidecar.formats.transcripts.json_entries import object_at
from statelatch_sidecar.formats.transcripts.parts import Part

# Each role, by a message's `type` or the name of its class, less any `Message` or `MessageChunk`.
_ROLES = {
    "human": "user",
    "ai": "assistant",
    "tool": "tool",
    "function": "function",
    "system": "system",
    "remove": "system",
}


def as_chat(message: Any) -> Any:
    """A LangChain message in the form of OpenAI Chat. Any other value is returned as it is."""
    match message:
        case {"lc": 1, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            pass
        case {"type": str(kind), "data": {"content": _} as fields}:
            pass
        case {"type": str(kind), "content": _} if "role" not in message:
            fields = message
        case _:
            return message
    role = fields.get("role") or _ROLES.get(kind.partition("Message")[0].lower())
    if not role:
        return message
    # LangChain marks what it writes itself in the user's role, such as a summary.
    if role == "user" and "lc_source" in object_at(fields, "additional_kwargs"):
        role = "system"
    # An artifact is kept from the model, and chunks are the pieces of `tool_calls`.
    fields = {key: fields[key] for key in fields if key not in ("artifact", "tool_call_chunks")}
    return (_with_each_call_once(fields) if role == "assistant" else fields) | {"role": role}


def read_part(part: dict[str, Any]) -> list[Part] | None:
    return [] if part.get("type") in ("video", "text-plain", "server_tool_result") else None


def _with_each_call_once(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields with all calls in `tool_calls`, and without the vendor's own copies of them."""
    calls = [*_list(fields.get("tool_calls")), *_list(fields.pop("invalid_tool_calls", None))]
    if isinstance(extra := fields.get("additional_kwargs"), dict):
        calls = calls or _list(extra.get("tool_calls"))
        fields["function_call"] = None if calls else extra.get("function_call")
        fields["additional_kwargs"] = extra | {"tool_calls": None, "function_call": None}
    if isinstance(content := fields.get("content"), list):
        call_ids = {_id(call) for call in calls} - {""}
        fields["content"] = [block for block in content if _id(block) not in call_ids]
    return fields | {"tool_calls": calls}


def _id(call: Any) -> str:
    return str(call.get("call_id") or call.get("id") or "") if isinstance(call, dict) else ""


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
