"""The protovalidate rules in a policy's messages."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import protovalidate
from google.protobuf.descriptor import Descriptor, OneofDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from statelatch_sidecar.domain.entities import Entities
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy.shapes.base import MISFIT, MISFITS, Shape
from statelatch_sidecar.policy.shapes.containers import ListShape, MapShape, leaf_of
from statelatch_sidecar.policy.shapes.field_predicates import Predicate, compile_predicate
from statelatch_sidecar.policy.shapes.messages import MessageShape
from statelatch_sidecar.policy.shapes.validation import Validation

_READS_CLOCK = re.compile(r"\b(lt_now: true|gt_now: true|within \{)|expression: .*(?<![\w.])now\b")


class _Violation(NamedTuple):
    """A broken rule, in words that quote no secret."""

    # The top-level field. Empty for a rule on the whole message.
    field: str
    rule: str
    path: str
    expected: str
    # What follows the path in a sentence, as in "must be greater than 0".
    problem: str


class FieldRules:
    """Checks values against the rules of one policy's messages."""

    def __init__(self) -> None:
        # A validator caches rules by message name, so policies cannot share one.
        self._validator = protovalidate.Validator()
        self.declared = cache(_declared)
        self._has_rules_within = cache(self._find_rules)
        self.predicate = cache(self._compile)

    def problems(self, shape: MessageShape) -> Iterator[tuple[str, str]]:
        """Yield each rule that could never be applied: its message's or field's name, and why."""
        descriptor = shape.descriptor
        declarations: list[Any] = [descriptor, *descriptor.fields]
        for declaration in declarations:
            if _READS_CLOCK.search(str(self.declared(declaration))):
                problem = "a field rule must not read the clock; use a guard, which has `now`"
                yield declaration.full_name, problem
        try:
            self._validator.collect_violations(shape.message_class())
        except protovalidate.CompilationError as error:
            yield descriptor.full_name, f"a rule does not compile: {' '.join(str(error).split())}"
        except protovalidate.EvaluationError:
            pass

    def check(self, shape: Shape, value: Json, validation: Validation, path: str = "") -> None:
        """Note every rule that a value of the right type breaks."""
        if isinstance(shape, MessageShape):
            if (passes := self.predicate(shape)) and not passes(value):
                for found in self._violations(shape, shape.native(value), validation, path):
                    validation.fail(found.rule, found.path, found.expected, found.problem)
        elif isinstance(shape, ListShape):
            for index, element in enumerate(value):
                self.check(shape.element, element, validation, f"{path}[{index}]")

    def broken_write(
        self,
        shape: MessageShape,
        name: str,
        entities: Entities,
        written: Mapping[str, Collection[str | None]],
        guarded: bool,
    ) -> str:
        """Describe the first rule that an entity's written cells break, or return "".

        Only those cells are read, unless a rule spans the whole map or the whole entity.
        """
        if not self._has_rules_within(shape.descriptor):
            return ""
        is_whole = self.declared(shape.descriptor) is not None
        members = dict(entities.entity(name).fields) if is_whole else {}
        for field, keys in () if is_whole else written.items():
            top = shape.by_json_name[field]
            if top.is_map and self.declared(top.descriptor) is None:
                entries = (
                    (key, entities.value(name, field, key)) for key in keys if key is not None
                )
                members[field] = {key: entry for key, entry in entries if entry is not None}
            elif keys:
                members[field] = entities.value(name, field)
        try:
            message = shape.native(members)
        except MISFITS:
            return MISFIT
        validation = Validation("entity", guarded=guarded)
        for found in self._violations(shape, message, validation, name):
            if found.field not in shape.fields or written.get(shape.fields[found.field].json_name):
                return f"`{found.path}` {found.problem}"
        return ""

    def _compile(self, shape: MessageShape) -> Predicate | None:
        """Return a message's predicate, or None if the message holds no rule."""
        if not self._has_rules(shape):
            return None
        return compile_predicate(shape, self.declared, self.predicate, self._has_rules)

    def _has_rules(self, shape: Shape) -> bool:
        leaf = leaf_of(shape)
        return isinstance(leaf, MessageShape) and self._has_rules_within(leaf.descriptor)

    def _violations(
        self, shape: MessageShape, message: Message, validation: Validation, prefix: str
    ) -> list[_Violation]:
        """Ask protovalidate which rules a message breaks."""
        try:
            violations = self._validator.collect_violations(message)
        except (protovalidate.EvaluationError, protovalidate.CompilationError):
            return [_Violation("", "rules", prefix, "", "has a rule that could not be evaluated")]
        found = []
        for violation in violations:
            details = violation.proto
            elements = details.field.elements if details.field else []
            path = _path(shape, elements, prefix, validation)
            rule, text = details.rule_id or "rule", details.message.removeprefix("value ")
            standard = details.rule and not details.rule.elements[-1].field_name.startswith("cel")
            if standard:
                problem = text
            elif validation.guarded and not self._is_fixed_text(shape, text):
                text, problem = rule, f"breaks the rule `{rule}`"
            else:
                problem = f"breaks a rule: {text.rstrip('.')}"
            field = elements[0].field_name if elements else ""
            found.append(_Violation(field, rule, path, text, problem))
        # Violations in a map come in the map's own order, which differs between processes.
        return sorted(found)

    def _find_rules(self, outermost: Descriptor) -> bool:
        """Whether a message, or one that it can hold, declares a rule."""
        found = [outermost]
        for message in found:
            declarations = (message, *message.fields, *message.oneofs)
            if any(self.declared(declaration) is not None for declaration in declarations):
                return True
            inner = {field.message_type for field in message.fields if field.message_type}
            found += inner.difference(found)
        return False

    def _is_fixed_text(self, shape: MessageShape, text: str) -> bool:
        """Whether a custom rule's message is written in the proto, not computed from the value."""
        return text.encode() in shape.descriptor.file.serialized_pb


def _declared(declaration: Any) -> Any:
    """Return the `buf.validate` option on a message, a field or a oneof, or None."""
    if isinstance(declaration, OneofDescriptor):
        kind, file = "oneof", declaration.containing_type.file
    else:
        kind, file = "message" if isinstance(declaration, Descriptor) else "field", declaration.file
    try:
        extension: Any = file.pool.FindExtensionByName(f"buf.validate.{kind}")
    except KeyError:
        return None
    options: Any = GetMessageClass(extension.containing_type)()
    options.ParseFromString(declaration.GetOptions().SerializeToString())
    return options.Extensions[extension] if options.HasExtension(extension) else None


def _path(shape: Shape, elements: Any, path: str, validation: Validation) -> str:
    """Spell a violation's path with JSON names, and hide keys that may be secret."""
    for element in elements:
        field = shape.fields.get(element.field_name) if isinstance(shape, MessageShape) else None
        name = field.json_name if field else element.field_name
        path = f"{path}.{name}" if path else name
        shape = field.shape if field else shape
        if element.subscript is not None and isinstance(shape, ListShape | MapShape):
            key = str(element.subscript.value)
            if isinstance(shape, MapShape):
                key = "…" if validation.guarded else validation.quote(key)
            path, shape = f"{path}[{key}]", shape.element
    return path
