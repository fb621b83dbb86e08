"""The parts of messages in OpenTelemetry's conventions for generative AI."""

from typing import Any

from statelatch_sidecar.formats.transcripts.parts import (
    Call,
    Marker,
    Part,
    Result,
    Text,
    arguments_of,
)

_INERT_TYPES = (
    *("blob", "uri", "server_tool_call_response"),
    *("tool_approval_request", "tool_approval_response"),
)


def read_part(part: dict[str, Any]) -> list[Part] | None:
    match part:
        case {"type": "text", "content": str(text)}:
            return [Text(text)]
        case {"type": "tool_call"}:
            return [Call(part.get("id"), part.get("name"), arguments_of(part))]
        # Pydantic AI writes `result`, as the conventions' examples once did.
        case {"type": "tool_call_response"}:
            content = part.get("response", part.get("result"))
            return [Result(part.get("id"), content, name=part.get("name"))]
        case {"type": "server_tool_call"}:
            return [Marker.BUILT_IN_CALL]
    return [] if part.get("type") in _INERT_TYPES else None
