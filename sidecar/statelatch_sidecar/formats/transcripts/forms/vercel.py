"""The parts of the Vercel AI SDK's model messages and UI messages."""

from typing import Any

from statelatch_sidecar.formats.transcripts.parts import Call, Marker, Part, Result, arguments_of

_INERT_TYPES = (
    *("tool-approval-request", "tool-approval-response", "redacted-reasoning", "reasoning-file"),
    *("source", "source-url", "source-document"),
)
_DENIED = "The call was denied."


def read_part(part: dict[str, Any]) -> list[Part] | None:
    match part:
        case {"type": "step-start"}:
            return [Marker.NEW_TURN]
        # In a UI message, the type of a tool's part ends in the tool's name, whatever that is.
        case {"type": "dynamic-tool"}:
            return _ui_tool(part, part.get("toolName"))
        case {"type": str(kind), "state": str()} if kind.startswith("tool-"):
            return _ui_tool(part, kind.removeprefix("tool-"))
        case {"type": "tool-invocation", "toolInvocation": dict(invocation)}:
            return _ui_tool(invocation, invocation.get("toolName"))
        case {"type": "tool-call", "providerExecuted": True}:
            return [Marker.BUILT_IN_CALL]
        case {"type": "tool-call"}:
            return [Call(part.get("toolCallId"), part.get("toolName"), arguments_of(part))]
        case {"type": "tool-result"}:
            return [Result(part.get("toolCallId"), *_outcome(part), part.get("toolName"))]
        case {"type": str(kind)} if kind in _INERT_TYPES or kind.startswith("data-"):
            return []
    return None


def _outcome(result: dict[str, Any]) -> tuple[Any, bool]:
    """What the tool returned, and whether it failed. Version 4 has `result` for `output`."""
    output: Any = result.get("output", result.get("result"))
    match output:
        case {"type": "execution-denied"}:
            return output.get("reason") or _DENIED, True
        case {"type": "error-text" | "error-json", "value": value}:
            return value, True
        case {"type": "text" | "json" | "content", "value": value} if "output" in result:
            return value, False
    return output, result.get("isError") is True


def _ui_tool(part: dict[str, Any], name: Any) -> list[Part]:
    if part.get("providerExecuted") is True:
        return [Marker.BUILT_IN_CALL]
    arguments = arguments_of(part)
    call = Call(
        part.get("toolCallId"), name, part.get("rawInput") if arguments is None else arguments
    )
    match part.get("state"):
        # The model never finished the call, so no sidecar would have seen it.
        case "input-streaming" | "partial-call":
            return []
        case "output-available" | "result":
            content, failed = part.get("output", part.get("result")), False
        case "output-error" | "output-denied":
            content, failed = part.get("errorText") or _DENIED, True
        case _:
            return [call]
    return [call, Result(call.id, content, failed, ends_turn=False)]
