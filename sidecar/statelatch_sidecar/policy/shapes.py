"""Protobuf types as they look from JSON and from CEL.

A value has these forms, and a shape converts between them:

    input    what a caller sent                          `read` checks it, and gives JSON
    JSON     names as declared, integers as numbers      `stored` gives its one stored spelling
    CEL      what expressions compute with               `decode` makes it, and `json` undoes that
    native   a Protobuf message, for rules and the wire  `native` makes it, and `json` undoes that

Protobuf's own `json_format` is no substitute: it repairs input, drops zeros, and quotes values in
its errors. This module has the protocol and the containers; `scalars` has the leaves.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.values import EACH, Json, Secrets
from statelatch_sidecar.policy import cel, cel_types
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.problems import closest, listing
from statelatch_sidecar.policy.reading import Reading

_FREE_FORMS: dict[str, tuple[type, str, CelType]] = {
    "Value": (object, "JSON", cel_types.DYN),
    "Struct": (dict, "an object", cel_types.map_of(cel_types.STRING, cel_types.DYN)),
    "ListValue": (list, "a list", cel_types.list_of(cel_types.DYN)),
}


class ShapeError(Exception):
    """A computed value that its field cannot hold. The text is what the field expects."""


class Shape(ABC):
    """A Protobuf type."""

    cel_type: CelType
    expected: str
    # The JSON of an unset field, where unset and zero cannot be told apart.
    zero: Json = None
    # Whether null is one of its values.
    nullable = False
    # Whether `decode`, and `stored`, give a value just as it is. Callers then skip the call.
    is_cel = is_stored = True

    @abstractmethod
    def read(self, value: Any, path: str, reading: Reading) -> Json:
        """Input to JSON. What does not fit is noted in `reading`."""

    def native(self, value: Json) -> Any:
        return value

    def decode(self, value: Json) -> cel.Value:
        return value

    def stored(self, value: Json) -> Json:
        return value if self.is_stored else self.json(self.decode(value))

    @property
    def unset(self) -> cel.Value:
        """What a field of this type reads as in CEL when it has no value."""
        return None if self.zero is None else self.decode(self.zero)

    @abstractmethod
    def json(self, value: Any) -> Json:
        """A native or CEL value as it is stored, or a `ShapeError`."""

    def accepts(self, given: CelType) -> bool:
        return given in (self.cel_type, cel_types.DYN)

    def find_secrets(self, outer: tuple["Shape", ...]) -> Secrets:
        return ()

    @cached_property
    def secrets(self) -> Secrets:
        return self.find_secrets(())


class Untyped(Shape):
    """The type `json`."""

    cel_type = cel_types.DYN
    expected = "JSON"
    nullable = True

    def read(self, value: Any, path: str, reading: Reading) -> Json:
        return reading.untyped(value, path)

    def json(self, value: Any) -> Json:
        match value:
            case None | bool() | str():
                return value
            case int():
                return int(value)
            case float() if math.isfinite(value):
                return value
            case list():
                return [Untyped.json(self, element) for element in value]
            case dict() if all(isinstance(key, str) for key in value):
                return {key: Untyped.json(self, member) for key, member in value.items()}
            case cel.Timestamp() | cel.Duration():
                return str(value)
            # In untyped JSON, nothing would mark a message's secret fields.
            case cel.MessageValue(MessageShape() as shape, members) if not shape.secrets:
                return shape.stored(members)
        raise ShapeError("JSON")

    def accepts(self, given: CelType) -> bool:
        return True


class FreeForm(Untyped):
    """A field of type `google.protobuf.Value`, `Struct` or `ListValue`: JSON inside a message."""

    def __init__(self, descriptor: Descriptor) -> None:
        self._message_class: Any = GetMessageClass(descriptor)
        self.container, self.expected, self.cel_type = _FREE_FORMS[descriptor.name]
        self.nullable = self.container is object

    def read(self, value: Any, path: str, reading: Reading) -> Json:
        if not isinstance(value, self.container):
            return reading.wrong(path, self.expected, value)
        value = super().read(value, path, reading)
        reading.fits_message &= _fits_doubles(value)
        return value

    @property
    def unset(self) -> cel.Value:
        return None if self.nullable else self.container()

    def native(self, value: Json) -> Any:
        return json_format.ParseDict(value, self._message_class())

    def json(self, value: Any) -> Json:
        if isinstance(value, Message):
            value = json_format.MessageToDict(value)
        value = super().json(value)
        if not isinstance(value, self.container):
            raise ShapeError(self.expected)
        return value

    def accepts(self, given: CelType) -> bool:
        return self.nullable or given.name in (self.cel_type.name, "dyn")


class ListShape(Shape):
    """A repeated field, or a result that is a list."""

    expected = "a list"

    def __init__(self, element: Shape) -> None:
        self.element = element
        self.cel_type = cel_types.list_of(element.cel_type)
        self.zero = []
        self.is_cel, self.is_stored = element.is_cel, element.is_stored

    def read(self, value: Any, path: str, reading: Reading) -> Json:
        if not isinstance(value, list):
            return reading.wrong(path, self.expected, value)
        return [self.element.read(v, f"{path}[{i}]", reading) for i, v in enumerate(value)]

    def native(self, value: Json) -> Any:
        return [self.element.native(element) for element in value]

    def decode(self, value: Json) -> cel.Value:
        return list(map(self.element.decode, value))

    def stored(self, value: Json) -> Json:
        return list(map(self.element.stored, value))

    def json(self, value: Any) -> Json:
        if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__len__"):
            raise ShapeError(self.expected)
        return [self.element.json(element) for element in value]

    def accepts(self, given: CelType) -> bool:
        if given.name == "list":
            return self.element.accepts(given.parameters[0])
        return given == cel_types.DYN

    def find_secrets(self, outer: tuple[Shape, ...]) -> Secrets:
        return tuple((EACH, *path) for path in self.element.find_secrets(outer))


class MapShape(Shape):
    """A map field. JSON writes each key as a string."""

    expected = "an object"
    is_stored = False

    def __init__(self, key: Shape, element: Shape) -> None:
        self.key = key
        self.element = element
        self.cel_type = cel_types.map_of(key.cel_type, element.cel_type)
        self.zero = {}
        self.has_text_keys = key.cel_type == cel_types.STRING
        self.is_cel = self.has_text_keys and element.is_cel

    def key_text(self, key: Any) -> str:
        value = key if self.has_text_keys and type(key) is str else self.key.json(key)
        return value if isinstance(value, str) else str(value).lower()

    def native_key(self, text: str) -> Any:
        if self.has_text_keys:
            return text
        if re.fullmatch("0|-?[1-9][0-9]{0,19}", text):
            return int(text)
        return {"true": True, "false": False}.get(text, text)

    def read(self, value: Any, path: str, reading: Reading) -> Json:
        if not isinstance(value, dict):
            return reading.wrong(path, self.expected, value)
        entries = {}
        for key, member in value.items():
            place = f"{path}[{'…' if reading.guarded else reading.quote(key)}]"
            native = self.key.read(self.native_key(key), f"{place} (its key)", reading)
            # A lenient reading takes `007` for 7, which has one spelling from here on.
            key = key if native is None else self.key_text(native)
            if member is not None or (isinstance(self.element, Untyped) and self.element.nullable):
                entries[key] = self.element.read(member, place, reading)
            elif reading.keeps_null(place):
                entries[key] = None
        return entries

    def native(self, value: Json) -> Any:
        return {
            self.native_key(key): self.element.native(member)
            for key, member in value.items()
            if member is not None or (isinstance(self.element, Untyped) and self.element.nullable)
        }

    def decode(self, value: Json) -> cel.Value:
        entries = {}
        for text, member in value.items():
            key = text if self.has_text_keys else self.key.decode(self.native_key(text))
            entries[key] = None if member is None else self.element.decode(member)
        return entries

    def stored(self, value: Json) -> Json:
        return {
            key: self.element.stored(value[key])
            for key in sorted(value)
            if value[key] is not None or isinstance(self.element, Untyped)
        }

    def json(self, value: Any) -> Json:
        if not isinstance(value, Mapping):
            raise ShapeError(self.expected)
        keys = sorted((self.key_text(key), key) for key in value)
        return {text: self.element.json(value[key]) for text, key in keys}

    def accepts(self, given: CelType) -> bool:
        if given.name == "map":
            key, element = given.parameters
            return self.key.accepts(key) and self.element.accepts(element)
        return given == cel_types.DYN

    def find_secrets(self, outer: tuple[Shape, ...]) -> Secrets:
        return tuple((EACH, *path) for path in self.element.find_secrets(outer))


@dataclass(frozen=True)
class Field:
    """One field of a message."""

    descriptor: FieldDescriptor
    # As in expressions and paths.
    name: str
    # As in JSON: the same, unless the field declares a `json_name` of its own.
    json_name: str
    shape: Shape
    required: bool
    secret: bool
    zero: Json
    # The JSON names of the other members of its oneof.
    rivals: tuple[str, ...]

    @cached_property
    def secrets(self) -> Secrets:
        return ((),) if self.secret else self.shape.secrets

    @cached_property
    def is_map(self) -> bool:
        return isinstance(self.shape, MapShape)

    @cached_property
    def takes_null(self) -> bool:
        """Whether null is an ordinary value here, which Protobuf can hold too."""
        return isinstance(self.shape, Untyped) and self.shape.nullable

    def clash_in(self, members: Mapping[str, Json]) -> str | None:
        """The name under which the members already hold this field, or another of its oneof."""
        names = (self.json_name, *self.rivals)
        return next((name for name in names if members.get(name) is not None), None)


class MessageShape(Shape):
    """A message's type, which is also the `cel.MessageType` of its values."""

    expected = "an object"
    is_cel = is_stored = False

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor
        self.full_name: str = descriptor.full_name
        self.cel_type = CelType(descriptor.full_name)
        self.message_class: Any = GetMessageClass(descriptor)
        # Filled in afterwards, because a message may contain itself.
        self.fields: dict[str, Field] = {}

    @cached_property
    def by_json_name(self) -> dict[str, Field]:
        return {field.json_name: field for field in self.fields.values()}

    @cached_property
    def by_any_name(self) -> dict[str, Field]:
        camel_case = {field.descriptor.json_name: field for field in self.fields.values()}
        return camel_case | self.fields | self.by_json_name

    @cached_property
    def cel_fields(self) -> dict[str, cel.MessageField]:
        return {
            name: cel.MessageField(
                key=field.json_name,
                default=field.shape.unset,
                has_presence=field.zero is None,
                decode=None if field.shape.is_cel else field.shape.decode,
            )
            for name, field in self.fields.items()
        }

    @cached_property
    def _required(self) -> list[tuple[str, Field]]:
        return [(name, field) for name, field in self.by_json_name.items() if field.required]

    def read(self, value: Any, path: str, reading: Reading) -> Json:
        if not isinstance(value, dict):
            return reading.wrong(path, self.expected, value)
        known = self.by_any_name if reading.lenient else self.by_json_name
        prefix = f"{path}." if path else ""
        members: dict[str, Json] = {}
        for name, member in value.items():
            field = known.get(name)
            if field is None:
                if self._keeps_unknown(name, prefix, reading):
                    members[name] = reading.untyped(member, prefix + reading.quote(name))
            elif member is not None or field.takes_null:
                if (field.rivals or reading.lenient) and (clash := field.clash_in(members)):
                    problem = f"cannot be given together with `{clash}`"
                    reading.fail(f"{reading.what}.oneof", prefix + name, "only one", problem)
                members[field.json_name] = field.shape.read(member, prefix + name, reading)
            elif (field.shape.nullable or not field.required) and reading.keeps_null(prefix + name):
                members[field.json_name] = None
        for name, field in () if reading.partial else self._required:
            if name not in members:
                expected = field.shape.expected
                problem = f"is required; it must be {expected}"
                reading.fail(f"{reading.what}.required", prefix + name, expected, problem)
        if reading.lenient and value and self._required and known.keys().isdisjoint(value):
            self.refuse_unrelated(path, reading)
        return members

    def refuse_unrelated(self, path: str, reading: Reading) -> None:
        """Note an object that shares no field with this type, and would read as all zeros."""
        expected = f"some of {listing(self.by_json_name)}"
        reading.fail(
            f"{reading.what}.unrelated",
            path,
            expected,
            f"has none of the fields of {self.cel_type}",
        )

    def _keeps_unknown(self, name: str, prefix: str, reading: Reading) -> bool:
        # A tool that takes both spellings would use a value that no rule has seen.
        is_alias = name in self.by_any_name
        if reading.unknown_fields == "keep" and not is_alias:
            reading.fits_message = False
            return True
        if reading.unknown_fields != "drop":
            self._refuse_unknown(name, prefix, reading)
        elif not reading.lenient:
            reading.removed.append(prefix + reading.quote(name))
        return False

    def _refuse_unknown(self, name: str, prefix: str, reading: Reading) -> None:
        if len(reading.findings) >= limits.FINDINGS:
            return
        expected = f"only {listing(self.by_json_name)}" if self.fields else "no fields"
        match = closest(name, self.by_json_name)
        problem = f"is not a field; send {f'`{match}` instead' if match else expected}"
        reading.fail(f"{reading.what}.unknown", prefix + reading.quote(name), expected, problem)

    def native(self, value: Json) -> Any:
        known, members = self.by_json_name, {}
        for name, member in value.items():
            if (field := known.get(name)) and (member is not None or field.takes_null):
                members[field.name] = field.shape.native(member)
        return self.message_class(**members)

    def decode(self, value: Json) -> cel.Value:
        return cel.MessageValue(self, value)

    @property
    def unset(self) -> cel.Value:
        return cel.MessageValue(self, {})

    def build(self, values: Mapping[str, cel.Value]) -> cel.MessageValue:
        members: dict[str, Json] = {}
        for name, value in values.items():
            field = self.fields[name]
            if value is None and field.zero is None and not field.takes_null:
                continue
            for rival in field.rivals:
                members.pop(rival, None)
            try:
                members[field.json_name] = field.shape.json(value)
            except ShapeError as error:
                raise cel.EvaluationError(f"`{name}` is not {error}") from None
        return cel.MessageValue(self, members)

    def stored(self, value: Json) -> Json:
        members = {}
        for name, field in self.by_json_name.items():
            member = value.get(name)
            if member is not None:
                members[name] = member if field.shape.is_stored else field.shape.stored(member)
            elif field.zero is not None or (field.takes_null and name in value):
                members[name] = field.zero
        return members

    def json(self, value: Any) -> Json:
        if type(value) is cel.MessageValue and value.type.full_name == self.full_name:
            return self.stored(value.members)
        if isinstance(value, dict):
            reading = Reading("value", lenient=True)
            members = self.read(value, "", reading)
            if not reading.findings:
                return self.stored(members)
        if not isinstance(value, Message) or value.DESCRIPTOR.full_name != self.cel_type.name:
            raise ShapeError(f"a {self.cel_type}")
        return {
            field.json_name: field.shape.json(getattr(value, name))
            for name, field in self.fields.items()
            if field.zero is not None or value.HasField(name)
        }

    def with_zeros(self, members: Mapping[str, Json]) -> dict[str, Json]:
        """Every field that has a value, if only its zero."""
        values = ((name, members.get(name, f.zero)) for name, f in self.by_json_name.items())
        return {name: value for name, value in values if value is not None}

    def find_secrets(self, outer: tuple[Shape, ...]) -> Secrets:
        if outer.count(self) > 1:
            return ()
        found = tuple(
            (field.json_name, *path)
            for field in self.fields.values()
            for path in (((),) if field.secret else field.shape.find_secrets((*outer, self)))
        )
        # No finite list of paths covers a message within itself, so the inner one is secret whole.
        return ((),) if found and self in outer else found


def has_free_form(shape: Shape, outer: tuple[Shape, ...] = ()) -> bool:
    """Whether a value of the type can hold untyped JSON anywhere."""
    if isinstance(shape, ListShape | MapShape):
        return has_free_form(shape.element, outer)
    if isinstance(shape, MessageShape) and shape not in outer:
        return any(has_free_form(field.shape, (*outer, shape)) for field in shape.fields.values())
    return isinstance(shape, Untyped)


def _fits_doubles(value: Json) -> bool:
    """Whether a `Struct`, which has no integers, would hold every number in it exactly."""
    if isinstance(value, dict | list):
        return all(map(_fits_doubles, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int) or abs(value) <= 1 << 53
