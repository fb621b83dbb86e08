"""Building a shape for each type that a policy names."""

import re
from functools import cached_property

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.problems import suggest
from statelatch_sidecar.policy.shapes import scalars
from statelatch_sidecar.policy.shapes.base import Shape
from statelatch_sidecar.policy.shapes.containers import ListShape, MapShape
from statelatch_sidecar.policy.shapes.field_rules import FieldRules
from statelatch_sidecar.policy.shapes.messages import Field, MessageShape
from statelatch_sidecar.policy.shapes.protos import Protos
from statelatch_sidecar.policy.shapes.scalars import TEXT
from statelatch_sidecar.policy.shapes.untyped import UNTYPED, FreeForm
from statelatch_sidecar.policy.syntax.document import Node

_SCALARS: dict[int, scalars.Scalar] = {
    FieldDescriptor.CPPTYPE_BOOL: scalars.Boolean(),
    FieldDescriptor.CPPTYPE_STRING: TEXT,
    FieldDescriptor.CPPTYPE_INT32: scalars.Integer(32, signed=True),
    FieldDescriptor.CPPTYPE_INT64: scalars.Integer(64, signed=True),
    FieldDescriptor.CPPTYPE_UINT32: scalars.Integer(32, signed=False),
    FieldDescriptor.CPPTYPE_UINT64: scalars.Integer(64, signed=False),
    FieldDescriptor.CPPTYPE_FLOAT: scalars.Number(32),
    FieldDescriptor.CPPTYPE_DOUBLE: scalars.Number(64),
}
_ELEMENTS: dict[str, Shape] = {
    "json": UNTYPED,
    "string": TEXT,
    "bool": _SCALARS[FieldDescriptor.CPPTYPE_BOOL],
    "int": _SCALARS[FieldDescriptor.CPPTYPE_INT64],
    "double": _SCALARS[FieldDescriptor.CPPTYPE_DOUBLE],
}


class Catalogue:
    """The shapes of a policy's types, each built once.

    A wrong type name reads as untyped, so that it causes one error and no more.
    """

    def __init__(self, protos: Protos) -> None:
        self.protos = protos
        self.rules = FieldRules()
        self._messages: dict[str, MessageShape] = {}

    def built_in(self, name: str) -> MessageShape:
        """Return the shape of one of the sidecar's own messages, such as `Session`."""
        name = f"statelatch.context.{name}"
        return self._messages.get(name) or self.message(
            self.protos.pool.FindMessageTypeByName(name)
        )

    def entity(self, node: Node) -> Shape:
        return self._named(node, node.text(), {})

    def arguments(self, node: Node) -> Shape:
        """Read the type of an action's `params` or an event's `data`."""
        if not node:
            return self.built_in("Nothing")
        return self._named(node, node.text(), {"json": UNTYPED})

    def result(self, node: Node) -> Shape:
        return self._listed(node, node.text().replace(" ", "") or "text", outermost=True)

    def message(self, descriptor: Descriptor) -> MessageShape:
        if descriptor.full_name not in self._messages:
            shape = self._messages[descriptor.full_name] = MessageShape(descriptor)
            shape.fields.update((field.name, self._field(field)) for field in descriptor.fields)
            for name, problem in self.rules.problems(shape):
                self.protos.problems.append(self.protos.problem(name, problem))
            # Compile the rules now, so that no proposal waits for that.
            self.rules.predicate(shape)
        return self._messages[descriptor.full_name]

    def find(self, name: str) -> MessageShape | None:
        """Return the shape of a message that an expression can hold, or None."""
        descriptor = self.protos.messages.get(name)
        return self.message(descriptor) if descriptor else self._messages.get(name)

    def holds_secrets(self, cel_type: CelType) -> bool:
        """Whether a value of the type can hold a `debug_redact` field."""
        names = cel_type.names() if self.secret_field_names else ()
        return any(shape.secrets for name in names if (shape := self.find(name)))

    @cached_property
    def secret_field_names(self) -> frozenset[str]:
        fields = (field for message in self.protos.messages.values() for field in message.fields)
        marked = [field for field in fields if field.GetOptions().debug_redact]
        return frozenset(name for field in marked for name in (field.name, _json_name(field)))

    def _listed(self, node: Node, name: str, *, outermost: bool = False) -> Shape:
        if inner := re.fullmatch("list<(.+)>", name):
            return ListShape(self._listed(node, inner[1]))
        if inner := re.fullmatch(r"list\[(.+)\]", name):
            node.fail(f"unknown type `{name}`; did you mean `list<{inner[1]}>`?")
            return UNTYPED
        return self._named(node, name, {"json": UNTYPED, "text": TEXT} if outermost else _ELEMENTS)

    def _named(self, node: Node, name: str, others: dict[str, Shape]) -> Shape:
        messages = self.protos.messages
        if name in messages:
            return self.message(messages[name])
        # With protos that do not compile, every name would be reported as unknown.
        if name and name not in others and (messages or not self.protos.problems):
            meant = next((full for full in messages if full.endswith(f".{name}")), name)
            node.fail(f"unknown type `{name}`; {suggest(meant, [*messages, *others])}")
        return others.get(name, UNTYPED)

    def _field(self, field: FieldDescriptor) -> Field:
        oneof, message = field.containing_oneof, field.message_type
        shape: Shape
        if message and message.GetOptions().map_entry:
            shape = MapShape(*map(self._single, message.fields))
        else:
            shape = ListShape(self._single(field)) if field.is_repeated else self._single(field)
        rivals = [rival for rival in oneof.fields if rival is not field] if oneof else []
        return Field(
            descriptor=field,
            name=field.name,
            json_name=_json_name(field),
            shape=shape,
            # proto3 puts an `optional` field in a oneof of its own.
            required=not field.is_repeated and oneof is None,
            secret=field.GetOptions().debug_redact,
            zero=None if field.has_presence else shape.zero,
            rivals=tuple(map(_json_name, rivals)),
        )

    def _single(self, field: FieldDescriptor) -> Shape:
        """Return the shape of one value of a field, which may be repeated."""
        if field.enum_type:
            return scalars.Enumeration(field.enum_type)
        message = field.message_type
        if message is None:
            return _scalar(field)
        if message.file.name == "google/protobuf/struct.proto":
            return FreeForm(message)
        if message.full_name == "google.protobuf.Any":
            problem = f"{message.full_name} cannot be checked; declare a message, or use a `Value`"
            self.protos.problems.append(self.protos.problem(field.full_name, problem))
            return UNTYPED
        if message.full_name in ("google.protobuf.Timestamp", "google.protobuf.Duration"):
            return scalars.Time(message)
        if message.file.name == "google/protobuf/wrappers.proto":
            return scalars.Wrapper(message, _scalar(message.fields[0]))
        return self.message(message)


def _scalar(field: FieldDescriptor) -> scalars.Scalar:
    return scalars.Bytes() if field.type == field.TYPE_BYTES else _SCALARS[field.cpp_type]


def camel_case(name: str) -> str:
    """Return the JSON name that protoc gives a field that has none of its own."""
    return re.sub("_+(.?)", lambda match: match[1].upper(), name)


def _json_name(field: FieldDescriptor) -> str:
    return field.name if field.json_name == camel_case(field.name) else field.json_name
