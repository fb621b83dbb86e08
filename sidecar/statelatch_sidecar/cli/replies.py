"""A sidecar's replies as the commands print them."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from statelatch.v1.decision_pb2 import Finding, Reason
from statelatch.v1.review_service_pb2 import Fact
from statelatch.v1.session_pb2 import Entity
from statelatch_sidecar.audit_client.records import json_line, timestamp, to_the_second, word
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.formatting import literal


def as_json(message: Message, *, without: str = "") -> str:
    return json_line({name: value for name, value in _members(message).items() if name != without})


def second(time: Timestamp) -> str:
    return to_the_second(timestamp(time))


def readable(json_text: str) -> str:
    return json_text and literal(json.loads(json_text))


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    for finding in findings:
        yield f"{finding.rule}: {finding.message}"
        if finding.expected:
            yield f"    expected {finding.expected}"


def entity_lines(name: str, entity: Entity, only: Iterable[str] | None = None) -> Iterator[str]:
    values = json.loads(entity.value_json)
    # A field that has been cleared has a version and no value.
    fields = {*values, *entity.field_versions, *entity.unknown_fields} if only is None else only
    for field in sorted(fields):
        about = f"version {entity.field_versions.get(field, 0)}"
        if field in entity.unknown_fields:
            about += "; unknown until it is written again"
        is_omitted = field in entity.omitted_fields
        value = "is too large to show" if is_omitted else f"= {literal(values.get(field))}"
        yield printable(f"{name}.{field} {value}  ({about})")


def _members(message: Message) -> dict[str, Any]:
    """Return every field, with enums as words. Integers stay numbers, and `x_json` becomes `x`."""
    members: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.full_name == "google.protobuf.Any":
            continue
        if field.name.endswith("_json"):
            members[field.name.removesuffix("_json")] = json.loads(value or "null")
        elif field.has_presence and not message.HasField(field.name):
            members[field.name] = None
        else:
            members[field.name] = _plain(field, value)
    return members


def _plain(field: Any, value: Any) -> Any:
    if isinstance(value, Timestamp):
        return timestamp(value)
    if isinstance(value, Message):
        return _members(value)
    if field.enum_type:
        text = word(EnumTypeWrapper(field.enum_type), value)
        return text.upper() if field.enum_type is Reason.DESCRIPTOR else text
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, str | int | float):
        return value
    if hasattr(value, "keys"):
        return {key: _plain(field, value[key]) for key in sorted(value)}
    return [_plain(field, element) for element in value]


def amount_lines(params: Iterable[Fact], within: str = "") -> Iterator[str]:
    """Yield a line for each number in the params that has a unit."""
    for param in params:
        label = param.label or within
        if param.text:
            yield f"{label}: {param.text}"
        yield from amount_lines(param.parts, label)
