"""Gemini's parts: in camel case as its API writes them, or in snake case as its Python SDK does."""

from typing import Any

from statelatch_sidecar.formats.transcripts.parts import (
    Call,
    Marker,
    Part,
    Result,
    Text,
    arguments_of,
)

_INERT_KEYS = {
    *("inlinedata", "filedata", "codeexecutionresult", "toolresponse"),
    *("thought", "thoughtsignature", "audiotranscription"),
}


def read_part(part: dict[str, Any]) -> list[Part] | None:
    if "type" in part:
        return None
    # The SDK writes null for every field that is not set.
    fields = {key.replace("_", "").lower(): v for key, v in part.items() if v is not None}
    match fields:
        case {"functioncall": dict(call)}:
            return [Call(call.get("id"), call.get("name"), arguments_of(call))]
        case {"functionresponse": dict(result)}:
            content, failed = _outcome(result.get("response"))
            return [Result(result.get("id"), content, failed, result.get("name"))]
        case {"text": str(text)}:
            return [] if fields.get("thought") else [Text(text)]
        case {"executablecode": _} | {"toolcall": {"toolType": _} | {"tool_type": _}}:
            return [Marker.BUILT_IN_CALL]
    is_inert = fields.keys() & _INERT_KEYS and not any(key.endswith("call") for key in fields)
    return [] if is_inert else None


def _outcome(response: Any) -> tuple[Any, bool]:
    """What the tool returned, and whether it failed.

    A response must be an object, so Gemini's SDKs wrap a value in `result`, `output` or `error`.
    """
    if isinstance(response, dict) and len(response) == 1:
        [(key, value)] = response.items()
        if key in ("result", "output") or (key == "error" and value):
            return value, key == "error"
    return response, False
