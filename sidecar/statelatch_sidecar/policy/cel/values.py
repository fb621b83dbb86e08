"""The values that expressions compute with.

A value's exact Python type is its CEL type, so code tests `type(value) is int` and never uses
`isinstance`, for which `True` and `UInt(1)` are ints too. The exception is a map, which is a `dict`
or any other `Mapping`. Such a mapping may be large and load its entries on demand, so it is
iterated only by a macro over it, by `format`, by `distinct`, and by `==` with a map of its size.

No value is ever changed in place. A result may be shared with later evaluations.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from msgspec import Struct

from statelatch_sidecar.policy.cel.addresses import ADDRESS_TYPES
from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.time_values import Duration, Timestamp

# An instance of one of the types in `TYPE_NAMES`.
Value: TypeAlias = Any
# For each overload: a function's name, the type or types of each parameter, and what it does.
Overloads: TypeAlias = list[tuple[str, Sequence[type | tuple[type, ...]], Callable[..., Value]]]

INT_MIN, INT_MAX, UINT_MAX = -(1 << 63), (1 << 63) - 1, (1 << 64) - 1


class UInt(int):
    """An unsigned integer of 64 bits."""

    __slots__ = ()


class TypeValue(Struct, frozen=True):
    """A type as a value: what `type(1)` and `int` give."""

    name: str


class OptionalValue(Struct, frozen=True):
    """A value that may be absent: what `message.?field` and `table[?key]` give."""

    has_value: bool
    value: Value = None


NO_VALUE = OptionalValue(False)


class MessageField(NamedTuple):
    """How to read one field from the stored members of a message."""

    # Its name among the members.
    key: str
    # What it reads as when it is absent.
    default: Value
    # Whether `has()` tells a stored default from an absent field.
    has_presence: bool
    # Turns the stored form, never null, into the value. None where the two are the same.
    decode: Callable[[Any], Value] | None = None

    def read(self, members: Mapping[str, Any]) -> Value:
        if self.key not in members:
            return self.default
        stored = members[self.key]
        return stored if stored is None or self.decode is None else self.decode(stored)

    def is_set(self, members: Mapping[str, Any]) -> bool:
        if self.key not in members:
            return False
        if self.has_presence or (value := self.read(members)) is None:
            return True
        # Comparing a mapping would copy it.
        return bool(value if type(self.default) is dict else value != self.default)


class MessageType(Protocol):
    """What expressions need to know about a Protobuf message's type."""

    @property
    def full_name(self) -> str: ...

    @property
    def cel_fields(self) -> Mapping[str, MessageField]:
        """The fields, by the names that expressions use."""

    def build(self, values: Mapping[str, Value]) -> "MessageValue":
        """Make a message literal. Raise `EvaluationError` if a value does not fit its field."""


class MessageValue(Struct, frozen=True):
    """A message, with its members in the JSON form that the ledger stores."""

    type: MessageType
    members: Mapping[str, Any]


TYPE_NAMES: dict[type, str] = {
    type(None): "null_type",
    bool: "bool",
    int: "int",
    UInt: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    Timestamp: "google.protobuf.Timestamp",
    Duration: "google.protobuf.Duration",
    OptionalValue: "optional_type",
    TypeValue: "type",
    MessageValue: "message",
    **{address: name for name, address in ADDRESS_TYPES.items()},
}
ANY = tuple(TYPE_NAMES)
NUMBER = (int, UInt, float)
# The types besides numbers for which `<` is defined.
ORDERED = (bool, str, bytes, Timestamp, Duration)


def class_of(value: Value) -> type:
    """The type in `TYPE_NAMES` that a value counts as."""
    if type(value) in TYPE_NAMES:
        return type(value)
    if isinstance(value, Mapping):
        return dict
    raise EvaluationError("a value is of no type that expressions know")


def type_name(value: Value) -> str:
    """The name of a value's type, as CEL spells it."""
    return value.type.full_name if type(value) is MessageValue else TYPE_NAMES[class_of(value)]


def kind_of(value: Value) -> str:
    """What a value can be compared with: its own type, or for a number any number."""
    return "number" if type(value) in NUMBER else type_name(value)


def sorted_keys(entries: Mapping[Value, Value]) -> list[Value]:
    """The keys of a map in the order of iteration: booleans, then integers, then strings."""
    keys = list(entries)
    is_mixed = len(set(map(type, keys))) > 1
    return sorted(keys, key=(lambda key: (kind_of(key), key)) if is_mixed else None)


def checked_int(number: int) -> int:
    if not INT_MIN <= number <= INT_MAX:
        raise EvaluationError("integer overflow")
    return number


def checked_uint(number: int) -> UInt:
    if not 0 <= number <= UINT_MAX:
        raise EvaluationError("unsigned integer overflow")
    return UInt(number)
