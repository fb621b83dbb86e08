"""Anthropic's content blocks."""

from typing import Any

from statelatch_sidecar.formats.transcripts.parts import Call, Part, Result, arguments_of


def read_part(part: dict[str, Any]) -> list[Part] | None:
    match part.get("type"):
        case "tool_use" | "mcp_tool_use":
            namespace = str(part.get("toolset_name") or part.get("server_name") or "")
            return [Call(part.get("id"), part.get("name"), arguments_of(part), namespace)]
        case "tool_result" | "mcp_tool_result":
            failed = part.get("is_error") is True or part.get("status") == "error"
            return [Result(part.get("tool_use_id"), part.get("content") or "", failed)]
    return None
