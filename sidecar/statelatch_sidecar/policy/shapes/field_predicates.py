"""Compiling a message's standard field rules to one Python function over its JSON.

The function is true only of a value that protovalidate would pass. False means "ask
protovalidate": the value breaks a rule, or falls under a rule that is not compiled. So options that
only relax the rules, such as `ignore` or a reversed range, need no code here.
"""

from array import array
from collections.abc import Callable
from typing import Any, TypeAlias

import re2
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy.cel.emitter import Emitter, Slot
from statelatch_sidecar.policy.shapes import scalars
from statelatch_sidecar.policy.shapes.base import Shape
from statelatch_sidecar.policy.shapes.containers import ListShape, MapShape
from statelatch_sidecar.policy.shapes.messages import Field, MessageShape

Predicate: TypeAlias = Callable[[Json], bool]

_REFUSE = "return False"
# By the name of a standard rule, the condition under which `value` meets it.
_CONDITIONS = {
    "const": "value == given",
    "gt": "value > given",
    "gte": "value >= given",
    "lt": "value < given",
    "lte": "value <= given",
    "in": "value in given",
    "not_in": "value not in given",
    "len": "len(value) == given",
    **dict.fromkeys(("min_len", "min_items", "min_pairs"), "len(value) >= given"),
    **dict.fromkeys(("max_len", "max_items", "max_pairs"), "len(value) <= given"),
    "len_bytes": "len(value.encode()) == given",
    "min_bytes": "len(value.encode()) >= given",
    "max_bytes": "len(value.encode()) <= given",
    "prefix": "value.startswith(given)",
    "suffix": "value.endswith(given)",
    "contains": "given in value",
    "not_contains": "given not in value",
    "pattern": "given(value.encode())",
    "unique": "not given or len(set(value)) == len(value)",
}
# Any value that fits its shape meets these rules.
_ALWAYS_MET = ("defined_only", "finite", "example")
# JSON spells each value of these shapes in one way, so equal values have equal JSON.
_COMPARABLE = (scalars.Text, scalars.Integer, scalars.Boolean)


def compile_predicate(
    shape: MessageShape,
    declared: Callable[[Any], Any],
    predicate_of: Callable[[MessageShape], Predicate | None],
    has_rules: Callable[[Shape], bool],
) -> Predicate:
    """Return the predicate of a message, for values that `shape.read` has accepted.

    `declared` gives a declaration's rules, and `has_rules` says whether a shape holds any.
    `predicate_of` is asked for an inner message only at run time, as a message may contain itself.
    """
    compiler = _Compiler(declared, has_rules, Emitter(array=array, predicate_of=predicate_of))
    return compiler.message(shape)


class _Compiler:
    """Emits, for each rule, a statement that returns False unless the rule is certainly met."""

    def __init__(
        self, declared: Callable[[Any], Any], has_rules: Callable[[Shape], bool], code: Emitter
    ) -> None:
        self._declared, self._has_rules, self._code = declared, has_rules, code

    def message(self, shape: MessageShape) -> Predicate:
        code = self._code
        with code.block() as body:
            if any(map(self._declared, (shape.descriptor, *shape.descriptor.oneofs))):
                code.emit(_REFUSE)
            for field in shape.fields.values():
                if (rules := self._declared(field.descriptor)) or self._has_rules(field.shape):
                    self._field(field, rules)
        code.emit("def passes(members):\n body\n return True", body=body)
        return code.function("passes")

    def _field(self, field: Field, rules: Any) -> None:
        code, required = self._code, bool(rules and rules.required)
        # Where null is a value, its rules apply to it. Below, null is taken for an unset field.
        if field.takes_null:
            code.emit(_REFUSE)
        member = code.compute("out = members.get(name)", name=field.json_name)
        with code.block() as body:
            value = self._value(field.shape, field.descriptor, member, rules)
        if field.zero is None:
            template = "if member is not None:\n body\nelif required:\n return False"
            code.emit(template, member=member, body=body, required=required)
        else:
            # A field that cannot tell unset from zero is checked as its zero.
            template = "if member is None:\n member = zero\nbody"
            code.emit(template, member=member, body=body, zero=code.constant(field.zero))
            if required:
                self._require("value", value)

    def _value(self, shape: Shape, descriptor: FieldDescriptor, member: Slot, rules: Any) -> Slot:
        """Emit the checks of one value. Return the variable that holds it as Protobuf would."""
        stated = {field.name: value for field, value in rules.ListFields()} if rules else {}
        own = stated.pop(_rules_name(shape, descriptor), None)
        given = {field.name: value for field, value in own.ListFields()} if own else {}
        shape = shape.inner if isinstance(shape, scalars.Wrapper) else shape
        if stated.keys() - {"required", "ignore"} or (rules and isinstance(shape, scalars.Bytes)):
            self._code.emit(_REFUSE)
        if isinstance(shape, MessageShape) and self._has_rules(shape):
            self._require("predicate_of(given)(value)", member, shape)
        elif isinstance(shape, ListShape):
            self._each("member", member, shape.element, descriptor, given.pop("items", None))
            if given.get("unique") and not isinstance(shape.element, _COMPARABLE):
                self._code.emit(_REFUSE)
        elif isinstance(shape, MapShape):
            self._entries(shape, descriptor, member, given)
        value = self._as_held(shape, member)
        for name, argument in given.items():
            self._rule(name, argument, value)
        return value

    def _entries(
        self, shape: MapShape, descriptor: FieldDescriptor, member: Slot, given: dict[str, Any]
    ) -> None:
        assert descriptor.message_type
        key, value = descriptor.message_type.fields
        # An entry that is null may be missing from the message.
        self._require("None not in value.values()", member)
        keys = "member" if shape.has_text_keys else "map(table.native_key, member)"
        self._each(keys, member, shape.key, key, given.pop("keys", None), table=shape)
        self._each("member.values()", member, shape.element, value, given.pop("values", None))

    def _each(
        self,
        elements: str,
        member: Slot,
        shape: Shape,
        descriptor: FieldDescriptor,
        rules: Any,
        **holes: object,
    ) -> None:
        """Emit the checks of a list's items, or of a map's keys or values."""
        if not (rules or self._has_rules(shape)):
            return
        code, element = self._code, self._code.variable()
        with code.block() as body:
            if rules and rules.required:
                code.emit(_REFUSE)
            self._value(shape, descriptor, element, rules)
        template = f"for element in {elements}:\n body"
        code.emit(template, element=element, member=member, body=body, **holes)

    def _as_held(self, shape: Shape, member: Slot) -> Slot:
        """Convert an enum's name to its number, and round a number as its field would."""
        if isinstance(shape, scalars.Enumeration):
            return self._code.compute("out = numbers[member]", numbers=shape.numbers, member=member)
        if isinstance(shape, scalars.Number) and shape.bits == 32:
            return self._code.compute("out = array('f', [member])[0]", member=member)
        return member

    def _rule(self, name: str, given: Any, value: Slot) -> None:
        if name in ("in", "not_in"):
            given = frozenset(given)
        elif name == "pattern":
            given = _matcher(given)
        if name in _CONDITIONS and given is not None:
            self._require(_CONDITIONS[name], value, given)
        elif name not in _ALWAYS_MET:
            self._code.emit(_REFUSE)

    def _require(self, condition: str, value: Slot, given: object = None) -> None:
        self._code.emit(f"if not ({condition}):\n return False", value=value, given=given)


def _rules_name(shape: Shape, descriptor: FieldDescriptor) -> str:
    """Return the member of `FieldRules` that is compiled for a value, such as `int32`, or ""."""
    match shape:
        case ListShape():
            return "repeated"
        case MapShape():
            return "map"
        case scalars.Wrapper() if descriptor.message_type:
            return _rules_name(shape.inner, descriptor.message_type.fields[0])
        case scalars.Bytes() | scalars.Time():
            return ""
    number = FieldDescriptorProto.Type.ValueType(descriptor.type)
    return FieldDescriptorProto.Type.Name(number).removeprefix("TYPE_").lower()


def _matcher(pattern: str) -> Callable[[bytes], object] | None:
    """Return a function that is truthy where the pattern is found, or None if RE2 refuses it."""
    options = re2.Options()
    options.log_errors = False
    # A set finds no offsets and builds no match object, which makes it faster than `search`.
    patterns = re2.Set.SearchSet(options)
    try:
        patterns.Add(pattern)
        patterns.Compile()
    except re2.error:
        return None
    match: Callable[[bytes], object] = patterns.Match
    return match
