"""The shapes of messages and their fields."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.values import ALL_SECRET, Json, Path, Secrets
from statelatch_sidecar.policy import cel
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.problems import closest, listing
from statelatch_sidecar.policy.shapes.base import Shape, ShapeError
from statelatch_sidecar.policy.shapes.containers import MapShape, leaf_of
from statelatch_sidecar.policy.shapes.untyped import Untyped
from statelatch_sidecar.policy.shapes.validation import Validation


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
    # Its JSON when it is unset. None if it has presence.
    zero: Json
    # The JSON names of the other members of its oneof.
    rivals: tuple[str, ...]

    @cached_property
    def secrets(self) -> Secrets:
        return ALL_SECRET if self.secret else self.shape.secrets

    @cached_property
    def is_map(self) -> bool:
        return isinstance(self.shape, MapShape)

    @cached_property
    def takes_null(self) -> bool:
        """Whether null is an ordinary value here, which Protobuf can hold too."""
        return isinstance(self.shape, Untyped) and self.shape.nullable

    def clash_in(self, members: Mapping[str, Json]) -> str | None:
        """Return the name under which the members already hold this field or one of its rivals."""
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
        """The fields by their declared names, their JSON names, and in camel case."""
        camel_case = {field.descriptor.json_name: field for field in self.fields.values()}
        return camel_case | self.fields | self.by_json_name

    @cached_property
    def _folded_names(self) -> frozenset[str]:
        return frozenset(name.casefold() for name in self.by_any_name)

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

    def read(self, value: Any, path: str, validation: Validation) -> Json:
        if not isinstance(value, dict):
            return validation.wrong(path, self.expected, value)
        known = self.by_any_name if validation.lenient else self.by_json_name
        prefix = f"{path}." if path else ""
        members: dict[str, Json] = {}
        for name, member in value.items():
            field = known.get(name)
            if field is None:
                if self._keeps_unknown(name, prefix, validation):
                    members[name] = validation.untyped(member, prefix + validation.quote(name))
            elif member is not None or field.takes_null:
                if (field.rivals or validation.lenient) and (clash := field.clash_in(members)):
                    problem = f"cannot be given together with `{clash}`"
                    validation.fail(f"{validation.what}.oneof", prefix + name, "only one", problem)
                members[field.json_name] = field.shape.read(member, prefix + name, validation)
            elif (field.shape.nullable or not field.required) and validation.keeps_null(
                prefix + name
            ):
                members[field.json_name] = None
        for name, field in () if validation.partial else self._required:
            if name not in members:
                expected = field.shape.expected
                problem = f"is required; it must be {expected}"
                validation.fail(f"{validation.what}.required", prefix + name, expected, problem)
        if validation.lenient and value and self._required and known.keys().isdisjoint(value):
            self.refuse_unrelated(path, validation)
        return members

    def refuse_unrelated(self, path: str, validation: Validation) -> None:
        """Note an object that shares no field with this type, and would read as all zeros."""
        expected = f"some of {listing(self.by_json_name)}"
        validation.fail(
            f"{validation.what}.unrelated",
            path,
            expected,
            f"has none of the fields of {self.cel_type}",
        )

    def _keeps_unknown(self, name: str, prefix: str, validation: Validation) -> bool:
        # A tool may take another spelling for a declared field, as Go's JSON does with letter case.
        # It would then use a value that no rule has seen.
        if validation.unknown_fields == "keep" and name.casefold() not in self._folded_names:
            validation.fits_message = False
            return True
        if validation.unknown_fields != "drop":
            self._refuse_unknown(name, prefix, validation)
        elif not validation.lenient:
            validation.removed.append(prefix + validation.quote(name))
        return False

    def _refuse_unknown(self, name: str, prefix: str, validation: Validation) -> None:
        if len(validation.findings) >= limits.FINDINGS:
            return
        expected = f"only {listing(self.by_json_name)}" if self.fields else "no fields"
        match = closest(name, self.by_json_name)
        problem = f"is not a field; send {f'`{match}` instead' if match else expected}"
        validation.fail(
            f"{validation.what}.unknown", prefix + validation.quote(name), expected, problem
        )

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
            validation = Validation("value", lenient=True)
            members = self.read(value, "", validation)
            if not validation.findings:
                return self.stored(members)
        if not isinstance(value, Message) or value.DESCRIPTOR.full_name != self.cel_type.name:
            raise ShapeError(f"a {self.cel_type}")
        return {
            field.json_name: field.shape.json(getattr(value, name))
            for name, field in self.fields.items()
            if field.zero is not None or value.HasField(name)
        }

    def with_zeros(self, members: Mapping[str, Json]) -> dict[str, Json]:
        """Return the members in the order of the fields, with zeros for those that are absent."""
        values = ((name, members.get(name, f.zero)) for name, f in self.by_json_name.items())
        return {name: value for name, value in values if value is not None}

    @cached_property
    def _holds_secrets(self) -> bool:
        return any(field.secret for field in fields_in(self))

    def find_secrets(self, outer: tuple[Shape, ...]) -> Iterable[Path]:
        if not self._holds_secrets:
            return ()
        # No finite list of paths covers a message within itself, so the inner one is secret whole.
        if self in outer:
            return ALL_SECRET
        return (
            (field.json_name, *path)
            for field in self.fields.values()
            for path in (ALL_SECRET if field.secret else field.shape.find_secrets((*outer, self)))
        )


def messages_in(*shapes: Shape) -> list[MessageShape]:
    """Return, once each, the messages that values of the shapes can be or hold at any depth."""
    found: dict[MessageShape, None] = {}
    queue = list(shapes)
    for shape in map(leaf_of, queue):
        if isinstance(shape, MessageShape) and shape not in found:
            found[shape] = None
            queue += (field.shape for field in shape.fields.values())
    return list(found)


def fields_in(*shapes: Shape) -> list[Field]:
    """Return the fields of `messages_in`."""
    return [field for message in messages_in(*shapes) for field in message.fields.values()]


def has_free_form(shape: Shape) -> bool:
    """Whether a value of the type can hold untyped JSON anywhere."""
    shapes = (shape, *(field.shape for field in fields_in(shape)))
    return any(isinstance(leaf_of(each), Untyped) for each in shapes)
