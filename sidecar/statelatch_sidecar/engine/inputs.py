"""Turning what a caller sent into a checked value: params, an event's data, or a result."""

from typing import Any, NamedTuple

from google.protobuf.message import DecodeError, Message

from statelatch_sidecar.domain.commands import Packed
from statelatch_sidecar.domain.decision import Finding
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.shapes import MessageShape, Reading, Shape, ShapeError


class InputError(Exception):
    """Input that cannot be read at all. The text reads "it …"."""


class Checked(NamedTuple):
    json: Json
    # None when the value does not fit its type. One that only breaks a rule has it.
    native: Any
    findings: tuple[Finding, ...]


def check(policy: Policy, shape: Shape, value: Any, reading: Reading) -> Checked:
    cleaned = shape.read(value, "", reading)
    if reading.findings:
        return Checked(None, None, tuple(reading.findings))
    native = shape.native(cleaned)
    policy.types.rules.check(shape, native, reading)
    return Checked(cleaned, native, tuple(reading.findings))


def unpack(packed: Packed, shape: Shape, *, lenient: bool = False) -> Json:
    """A packed message as the JSON that says the same, to be checked like any other."""
    if not isinstance(shape, MessageShape) or packed.type_name != shape.cel_type.name:
        expected = f"a {shape.cel_type}" if isinstance(shape, MessageShape) else "sent as text"
        raise InputError(f"it is not {expected}")
    try:
        message: Message = shape.message_class.FromString(packed.data)
        size_bytes = message.ByteSize()
        message.DiscardUnknownFields()
        if not lenient and message.ByteSize() != size_bytes:
            raise InputError(f"it has fields that this policy's {shape.cel_type} lacks")
        return shape.json(message)
    except DecodeError:
        raise InputError(f"it is not a whole {shape.cel_type}") from None
    except ShapeError as error:
        raise InputError(f"it has a field that is not {error}") from None


def too_large(size_bytes: int, limit_bytes: int) -> InputError:
    return InputError(f"it is {size_bytes} bytes long, and the limit is {limit_bytes}")
