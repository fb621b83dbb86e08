"""The content blocks of Bedrock's Converse API. Its text block is the same as Gemini's."""

from typing import Any

from statelatch_sidecar.formats.transcripts.parts import (
    Call,
    Marker,
    Part,
    Result,
    Text,
    result_text,
)

_INERT_KEYS = {
    *("image", "document", "video", "audio", "searchResult", "guardContent", "cachePoint"),
    *("reasoningContent", "citationsContent", "toolAddition", "toolRemoval"),
}


def read_part(part: dict[str, Any]) -> list[Part] | None:
    match part:
        case {"toolUse": {"type": "server_tool_use"}}:
            return [Marker.BUILT_IN_CALL]
        case {"toolUse": dict(call)}:
            return [Call(call.get("toolUseId"), call.get("name"), call.get("input"))]
        # Only the result of a tool that Bedrock ran has a type.
        case {"toolResult": {"type": str()}}:
            return []
        case {"toolResult": dict(result)}:
            failed = result.get("status") == "error"
            return [Result(result.get("toolUseId"), _content(result.get("content")), failed)]
        # A grounding source is a document that the host added, not the user's words.
        case {"guardContent": {"text": {"text": str(text)} as guarded}}:
            return [] if "grounding_source" in str(guarded.get("qualifiers")) else [Text(text)]
    return [] if part and part.keys() <= _INERT_KEYS else None


def _content(blocks: Any) -> Any:
    if not isinstance(blocks, list):
        return blocks
    values = [block.get("text", block.get("json")) for block in blocks if isinstance(block, dict)]
    return "\n".join(result_text(value) for value in values if value is not None)
