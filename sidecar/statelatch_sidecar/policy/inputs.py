"""Turning what a caller sent into a checked value: params, an event's data, or a result."""

from typing import Any, NamedTuple

from google.protobuf.message import DecodeError, Message

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import USER_MESSAGE, Packed, Report, SendEvent
from statelatch_sidecar.domain.decision import Finding
from statelatch_sidecar.domain.values import ALL_SECRET, Json, Secrets
from statelatch_sidecar.formats.strict_json import JsonError, parse_json, safe_text
from statelatch_sidecar.formats.strict_yaml import parse_yaml
from statelatch_sidecar.policy.cel import EvaluationError, MessageValue, Value
from statelatch_sidecar.policy.model import Action, Event, Policy
from statelatch_sidecar.policy.shapes import TEXT, MessageShape, Shape, ShapeError, Validation

# The members by which APIs mark an error: by being set, and by being false.
ERROR_FLAGS = frozenset({"error", "errors", "isError", "is_error"})
SUCCESS_FLAGS = frozenset({"ok", "success"})


class InputError(Exception):
    """Input that cannot be read at all. The text reads "it …"."""


class Checked(NamedTuple):
    """An input as checked, and what is wrong with it."""

    # None when the value does not fit its type. One that only breaks a rule is kept.
    json: Json
    findings: tuple[Finding, ...]


def check(policy: Policy, shape: Shape, value: Any, validation: Validation) -> Checked:
    """Check a value against its type, and then against its field rules."""
    cleaned = shape.read(value, "", validation)
    if validation.findings:
        return Checked(None, tuple(validation.findings))
    policy.types.rules.check(shape, cleaned, validation)
    return Checked(cleaned, tuple(validation.findings))


def parse_result(action: Action, text: str) -> Any:
    """Parse a tool's output in the action's `result_format`, or raise `JsonError`."""
    if action.result_format == "yaml":
        return parse_yaml(text)
    return parse_json(text, replace_unsafe=True)


def read_result(policy: Policy, action: Action, report: Report) -> Checked:
    """Check the result that a report brings against the action's type."""
    shape = action.result
    try:
        if report.oversize_bytes:
            raise too_large(report.oversize_bytes, limits.RESULT_BYTES)
        if report.packed:
            value, _ = unpack(report.packed, shape, lenient=True)
        elif shape is TEXT:
            return Checked(safe_text(report.result_text or ""), ())
        else:
            value = parse_result(action, report.result_text or "")
    except (JsonError, InputError) as error:
        return Checked(None, (Finding("result", f"The result is refused: {error}."),))
    validation = Validation("result", lenient=True, guarded=action.has_secrets)
    if isinstance(shape, MessageShape) and isinstance(value, dict) and shape.fields:
        _refuse_error_body(shape, value, validation)
    if validation.findings:
        return Checked(None, tuple(validation.findings))
    return check(policy, shape, value, validation)


def result_secrets(action: Action, result: Json) -> Secrets:
    """Return a result's secret paths. A tool may repeat its params in any field but a boolean."""
    if action.has_secret_result or not isinstance(action.result, MessageShape) or result is None:
        return ALL_SECRET
    if not action.withheld_inputs:
        return action.result.secrets
    echoes = ((name,) for name, value in result.items() if not isinstance(value, bool))
    return (*action.result.secrets, *echoes)


def _refuse_error_body(shape: MessageShape, value: dict[str, Any], validation: Validation) -> None:
    """Note a result that looks like an error. It would otherwise pass as a result of all zeros."""
    known = shape.by_any_name
    if value and known.keys().isdisjoint(value):
        shape.refuse_unrelated("", validation)
        return
    for name in sorted((ERROR_FLAGS | SUCCESS_FLAGS) & value.keys() - known.keys()):
        if value[name] is False if name in SUCCESS_FLAGS else value[name]:
            problem = f"marks the result as an error, and is no field of {shape.cel_type}"
            validation.fail("result.error", name, "a result", problem)


def read_data(policy: Policy, event: Event, command: SendEvent) -> tuple[Checked, tuple[str, ...]]:
    """Check an event's data. Also return the paths of the nulls that were taken for absent."""
    try:
        if command.oversize_bytes:
            raise too_large(command.oversize_bytes, limits.EVENT_BYTES)
        if command.packed:
            value, _ = unpack(command.packed, event.data)
        else:
            value = parse_json(command.data_json or "{}", replace_unsafe=event.name == USER_MESSAGE)
        if not isinstance(value, dict):
            raise InputError("it is not a JSON object")
    except (JsonError, InputError) as error:
        return Checked(None, (Finding("data", f"The event's data is refused: {error}."),)), ()
    validation = Validation("data", guarded=policy.has_secrets)
    return check(policy, event.data, value, validation), validation.removed_paths


def usable_data(event: Event, command: SendEvent) -> Value:
    """Return what expressions see of an event's refused data: the fields that fit their types."""
    if not isinstance(shape := event.data, MessageShape):
        return None
    try:
        sent = parse_json(command.data_json or "")
    except JsonError:
        sent = {}
    members = _Usable()
    for name, value in sent.items() if isinstance(sent, dict) else ():
        validation = Validation("data", partial=True)
        member = shape.read({name: value}, "", validation)
        members |= {} if validation.findings else member
    return MessageValue(shape, members)


class _Usable(dict[str, Json]):
    """A message's members. An absent one was refused or misspelt, so it does not read as zero."""

    def get(self, name: str, _default: Json = None) -> Json:
        return self[name]

    def __contains__(self, name: Any) -> bool:
        return self[name] is not None

    def __missing__(self, name: str) -> Json:
        raise EvaluationError("the data is refused")


def unpack(packed: Packed, shape: Shape, *, lenient: bool = False) -> tuple[Json, bool]:
    """Return a packed message as JSON, and whether it had unknown fields. Raises `InputError`."""
    if not isinstance(shape, MessageShape) or packed.type_name != shape.cel_type.name:
        expected = f"a {shape.cel_type}" if isinstance(shape, MessageShape) else "sent as text"
        raise InputError(f"it is not {expected}")
    try:
        message: Message = shape.message_class.FromString(packed.data)
        size_bytes = message.ByteSize()
        message.DiscardUnknownFields()
        has_unknown = message.ByteSize() != size_bytes
        if has_unknown and not lenient:
            raise InputError(f"it has fields that this policy's {shape.cel_type} lacks")
        return shape.json(message), has_unknown
    except DecodeError:
        raise InputError(f"it is not a whole {shape.cel_type}") from None
    except ShapeError as error:
        raise InputError(f"it has a field that is not {error}") from None


def too_large(size_bytes: int, limit_bytes: int) -> InputError:
    return InputError(f"it is {size_bytes} bytes long, and the limit is {limit_bytes}")
