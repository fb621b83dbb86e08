"""Params, event data and results, as the contract carries them."""

import base64
import dataclasses
import json
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any, Literal, TypeAlias
from uuid import UUID, uuid4

from google.protobuf import any_pb2, text_format
from google.protobuf.message import Message

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import prompt_pb2

# A string is JSON text, as a model writes a call's arguments.
Payload: TypeAlias = Mapping[str, Any] | Message | str | None
ToolFormat: TypeAlias = Literal["openai", "anthropic", "gemini", "mcp"]

_TOOL_FORMATS = {
    "openai": prompt_pb2.TOOL_FORMAT_UNSPECIFIED,
    "anthropic": prompt_pb2.TOOL_FORMAT_ANTHROPIC,
    "gemini": prompt_pb2.TOOL_FORMAT_GEMINI,
    "mcp": prompt_pb2.TOOL_FORMAT_MCP,
}

# Over the 1 MiB that the sidecar takes of each of a report's two texts, and together under the
# 4 MiB that it receives. A longer text thus counts as too long, where gRPC would refuse the report
# and leave the outcome unknown.
_TEXT_BYTES = 1536 * 1024


def new_id() -> str:
    return uuid4().hex


def request_id(given: str | None) -> str:
    return new_id() if given is None else given


def call(action: str, params: Payload) -> pb.Call:
    if isinstance(params, Message):
        return pb.Call(action=sendable(action), params=_packed(params))
    return pb.Call(action=sendable(action), params_json=as_text({} if params is None else params))


def event(name: str, data: Payload) -> pb.SendEventRequest:
    if isinstance(data, Message):
        return pb.SendEventRequest(event=name, data=_packed(data))
    return pb.SendEventRequest(event=name, data_json=as_text({} if data is None else data))


def tool_format(name: ToolFormat) -> "prompt_pb2.ToolFormat.ValueType":
    if name not in _TOOL_FORMATS:
        raise ValueError(f"tool_format must be one of {', '.join(_TOOL_FORMATS)}, not {name!r}")
    return _TOOL_FORMATS[name]


def result(value: object, other_text: str = "") -> pb.ReportRequest:
    if isinstance(value, Message):
        other_text, _ = _split(other_text)
        return pb.ReportRequest(result=_packed(value), other_text=other_text)
    return _report("result_text", as_text(value), other_text)


def error(text: str, other_text: str = "") -> pb.ReportRequest:
    return _report("error", text, other_text)


def tool_error(text: str, other_text: str = "") -> pb.ReportRequest:
    return _report("tool_error", text, other_text)


def unknown(text: str) -> pb.ReportRequest:
    return _report("unknown", text, "")


def as_text(value: object) -> str:
    """Return text as it is, a message in Protobuf's text format, and anything else as JSON."""
    if isinstance(value, Message):
        return text_format.MessageToString(value, as_utf8=True, as_one_line=True)
    if isinstance(value, str):
        return sendable(value)
    return sendable(json.dumps(value, ensure_ascii=False, default=_plain))


def output_text(output: Any) -> str:
    """Return what a framework's tool returned: as JSON where it has that form, else as `str`."""
    try:
        return as_text(output)
    except (TypeError, ValueError):
        return str(output)


def attachment_text(data: bytes | str) -> str:
    """Return the text of a file that is given as bytes or in base64. A binary file has none."""
    try:
        content = base64.b64decode(data) if isinstance(data, str) else data
    except ValueError:
        return str(data)
    return "" if b"\0" in content else content.decode(errors="replace")


def sendable(text: str) -> str:
    """Escape lone surrogates, which Protobuf cannot carry, so that the sidecar can judge them."""
    return text.encode(errors="backslashreplace").decode()


def distinct_members(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. Refuse a repeated member, of which two readers could take either."""
    if len(found := dict(members)) != len(members):
        raise ValueError("a member is repeated")
    return found


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if dump := getattr(value, "model_dump", None):
        return dump(mode="json")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):
        return str(value)
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


def _report(kind: str, text: str, other_text: str) -> pb.ReportRequest:
    """Build a report that gRPC can carry. What is cut from `text` is still screened for secrets."""
    text, cut_off = _split(text)
    other_text, _ = _split(cut_off + other_text)
    fields: dict[str, Any] = {kind: text, "other_text": other_text}
    return pb.ReportRequest(**fields)


def _split(text: str) -> tuple[str, str]:
    """Return as much of a text as a report carries, and the rest."""
    text = sendable(text)
    head = text.encode()[:_TEXT_BYTES].decode(errors="ignore")
    return head, text[len(head) :]


def _packed(message: Message) -> any_pb2.Any:
    # A repeated request must have the same bytes, whatever the order of its maps.
    packed = any_pb2.Any()
    packed.Pack(message, deterministic=True)
    return packed
