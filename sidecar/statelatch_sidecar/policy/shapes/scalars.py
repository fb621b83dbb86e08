"""The shapes of single values."""

import base64
import math
import re
import struct
from array import array
from decimal import Decimal
from typing import Any

from google.protobuf.descriptor import Descriptor, EnumDescriptor
from google.protobuf.message_factory import GetMessageClass

from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy import cel, cel_types
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.problems import listing
from statelatch_sidecar.policy.shapes.base import Shape, ShapeError
from statelatch_sidecar.policy.shapes.validation import Validation

_NUMBERS = (int, float, Decimal, cel.UInt)
_TIMESTAMP = re.compile(
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)", re.ASCII
)
_DURATION = re.compile(r"-?\d{1,11}(\.\d{1,9})?s", re.ASCII)


class Scalar(Shape):
    """A shape for which one check serves input and computed values alike."""

    def read(self, value: Any, path: str, validation: Validation) -> Json:
        try:
            return self.accept(value, validation.lenient)
        except ShapeError:
            return validation.wrong(path, self.expected, value)

    def accept(self, value: Any, lenient: bool) -> Json:
        """Return input as JSON, or raise `ShapeError`."""
        return self.json(value)

    def _require(self, fits: object) -> None:
        if not fits:
            raise ShapeError(self.expected)


class Boolean(Scalar):
    """`bool`."""

    cel_type = cel_types.BOOL
    expected = "true or false"
    zero = False

    def read(self, value: Any, path: str, validation: Validation) -> Json:
        return value if type(value) is bool else validation.wrong(path, self.expected, value)

    def json(self, value: Any) -> Json:
        self._require(isinstance(value, bool))
        return value


class Text(Scalar):
    """`string`."""

    cel_type = cel_types.STRING
    expected = "a string"
    zero = ""

    def read(self, value: Any, path: str, validation: Validation) -> Json:
        fits = isinstance(value, str) and "\0" not in value
        return value if fits else validation.wrong(path, self.expected, value)

    def json(self, value: Any) -> Json:
        self._require(isinstance(value, str))
        if "\0" in value:
            raise ShapeError("a string without a NUL")
        return value


TEXT = Text()


class Bytes(Scalar):
    """`bytes`, which JSON writes in base64."""

    cel_type = cel_types.BYTES
    expected = "a string in base64"
    zero = ""
    is_cel = is_stored = False

    def accept(self, value: Any, lenient: bool) -> Json:
        self._require(isinstance(value, str))
        try:
            self.native(value)
        except ValueError:
            raise ShapeError(self.expected) from None
        return value

    def native(self, value: Json) -> Any:
        return base64.b64decode(value, validate=True)

    decode = native

    def json(self, value: Any) -> Json:
        self._require(isinstance(value, bytes | bytearray))
        return base64.b64encode(value).decode()


class Integer(Scalar):
    """Any of Protobuf's integer types."""

    zero = 0

    def __init__(self, bits: int, *, signed: bool) -> None:
        self.cel_type = cel_types.INT if signed else cel_types.UINT
        self.expected = f"an integer ({'' if signed else 'unsigned, '}{bits} bits)"
        self.minimum = -(1 << bits - 1) if signed else 0
        self.maximum = self.minimum + (1 << bits) - 1
        self.is_cel = signed

    def read(self, value: Any, path: str, validation: Validation) -> Json:
        if type(value) is int and self.minimum <= value <= self.maximum:
            return value
        return super().read(value, path, validation)

    def decode(self, value: Json) -> cel.Value:
        return value if self.is_cel else cel.UInt(value)

    def accept(self, value: Any, lenient: bool) -> Json:
        # Protobuf's own JSON writes integers as strings, and a backend may answer in it.
        if lenient and isinstance(value, str) and re.fullmatch("-?[0-9]{1,20}", value):
            value = int(value)
        return self.json(value)

    def json(self, value: Any) -> Json:
        if (
            type(value) in _NUMBERS
            and self.minimum <= value <= self.maximum
            and value == int(value)
        ):
            return int(value)
        raise ShapeError(self.expected)

    def accepts(self, given: CelType) -> bool:
        return given in (cel_types.INT, cel_types.UINT, cel_types.DYN)


class Number(Scalar):
    """`float` and `double`."""

    cel_type = cel_types.DOUBLE
    zero = 0.0
    is_cel = is_stored = False

    def __init__(self, bits: int) -> None:
        self.expected = f"a number that a {bits}-bit float can hold"
        self.bits = bits
        self.maximum = 3.4028234663852886e38 if bits == 32 else math.nextafter(math.inf, 0)

    def accept(self, value: Any, lenient: bool) -> Json:
        number = self.json(value)
        if lenient:
            return number
        # Otherwise a guard would check one number and the tool would run with another.
        self._require(
            number == value or (type(value) is not int and Decimal(repr(number)) == value)
        )
        self._require(self.bits == 64 or _is_float32(number))
        return value if isinstance(value, int) else number

    def decode(self, value: Json) -> cel.Value:
        return float(value) if self.bits == 64 else array("f", [value])[0]

    stored = decode

    def json(self, value: Any) -> Json:
        self._require(type(value) in _NUMBERS and abs(value) <= self.maximum)
        return float(value)

    def accepts(self, given: CelType) -> bool:
        return given in (cel_types.DOUBLE, cel_types.INT, cel_types.UINT, cel_types.DYN)


def _is_float32(number: float) -> bool:
    """Whether a number is a 32-bit float, exactly or in that float's shortest spelling."""
    bits = struct.pack("f", number)
    [held] = struct.unpack("f", bits)
    spellings = (float(f"{held:.{digits}g}") for digits in range(1, 10))
    return number in (held, next(n for n in spellings if array("f", [n]).tobytes() == bits))


class Enumeration(Scalar):
    """An enum, which JSON writes by name."""

    cel_type = cel_types.INT
    is_cel = is_stored = False

    def __init__(self, descriptor: EnumDescriptor) -> None:
        self.numbers = {value.name: value.number for value in descriptor.values}
        self._names = {number: name for name, number in reversed(self.numbers.items())}
        self.expected = f"a string: {listing(self.numbers, 'or')}"
        self.zero = descriptor.values[0].name

    def accept(self, value: Any, lenient: bool) -> Json:
        self._require(lenient or isinstance(value, str))
        return self.json(value)

    def native(self, value: Json) -> Any:
        return self.numbers[value]

    decode = native

    def json(self, value: Any) -> Json:
        name = self._names.get(value) if type(value) is int else value
        self._require(isinstance(name, str) and name in self.numbers)
        return name

    def accepts(self, given: CelType) -> bool:
        return given in (cel_types.INT, cel_types.STRING, cel_types.DYN)


class Time(Scalar):
    """`google.protobuf.Timestamp` and `Duration`, which JSON writes as strings."""

    is_cel = is_stored = False

    def __init__(self, descriptor: Descriptor) -> None:
        self._message_class: Any = GetMessageClass(descriptor)
        self._value_class = cel.Timestamp if descriptor.name == "Timestamp" else cel.Duration
        if descriptor.name == "Timestamp":
            self.cel_type = cel_types.TIMESTAMP
            self.expected = "a string with a time and its offset, as `2024-05-15T15:00:00.000000Z`"
            self._pattern = _TIMESTAMP
        else:
            self.cel_type = cel_types.DURATION
            self.expected = "a string with seconds, as `90s`"
            self._pattern = _DURATION

    def accept(self, value: Any, lenient: bool) -> Json:
        self._require(isinstance(value, str) and self._pattern.fullmatch(value))
        # A let holds microseconds, so it would check another value than the one that runs.
        self._require(lenient or not re.search(r"\.\d{6}0*[1-9]", value))
        self.json(value)
        return value

    def native(self, value: Json) -> Any:
        message = self._message_class()
        message.FromJsonString(value)
        return message

    def decode(self, value: Json) -> cel.Value:
        return self._value_class.parse(value)

    @property
    def unset(self) -> cel.Value:
        return self._value_class(0)

    def json(self, value: Any) -> Json:
        if type(value) is self._value_class:
            return str(value)
        message = self._message_class()
        try:
            if isinstance(value, str):
                message.FromJsonString(value)
            else:
                message.CopyFrom(value)
            return message.ToJsonString()
        except (ValueError, TypeError, AttributeError):
            raise ShapeError(self.expected) from None


class Wrapper(Scalar):
    """`google.protobuf.Int64Value` and its kin, which JSON writes as the value inside."""

    nullable = True

    def __init__(self, descriptor: Descriptor, inner: Scalar) -> None:
        self._message_class: Any = GetMessageClass(descriptor)
        self.inner = inner
        self.cel_type = inner.cel_type
        self.expected = inner.expected
        self.is_cel, self.is_stored = inner.is_cel, inner.is_stored

    def decode(self, value: Json) -> cel.Value:
        return self.inner.decode(value)

    def accept(self, value: Any, lenient: bool) -> Json:
        return self.inner.accept(value, lenient)

    def native(self, value: Json) -> Any:
        return self._message_class(value=self.inner.native(value))

    def json(self, value: Any) -> Json:
        wrapped = isinstance(value, self._message_class)
        return self.inner.json(value.value if wrapped else value)

    def accepts(self, given: CelType) -> bool:
        return self.inner.accepts(given)
