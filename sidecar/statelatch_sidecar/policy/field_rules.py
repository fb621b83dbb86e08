"""The protovalidate rules in a policy's messages."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import protovalidate
from google.protobuf.descriptor import Descriptor, OneofDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from statelatch_sidecar.policy.shapes import ListShape, MapShape, MessageShape, Reading, Shape

_READS_CLOCK = re.compile(r"\b(lt_now: true|gt_now: true|within \{)|expression: .*(?<![\w.])now\b")


class FieldRules:
    def __init__(self) -> None:
        # A validator caches rules by message name, so policies cannot share one.
        self._validator = protovalidate.Validator()
        self.declared = cache(_declared)
        self._has_rules = cache(self._find_rules)

    def problems(self, shape: MessageShape) -> Iterator[tuple[str, str]]:
        """Rules that could never be applied, by the name of the message or field that has them."""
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

    def check(self, shape: Shape, value: Any, reading: Reading, path: str = "") -> None:
        """Note every rule that a native value breaks."""
        if isinstance(shape, ListShape):
            for index, element in enumerate(value):
                self.check(shape.element, element, reading, f"{path}[{index}]")
        elif isinstance(shape, MessageShape):
            for _field, *broken in self.broken(shape, value, reading, path):
                reading.fail(*broken)

    def broken(
        self, shape: MessageShape, message: Message, reading: Reading, prefix: str = ""
    ) -> list[tuple[str, str, str, str, str]]:
        """For each broken rule: its top-level field, its id, a path, what it expects, a clause."""
        if not self._has_rules(shape.descriptor):
            return []
        try:
            violations = self._validator.collect_violations(message)
        except (protovalidate.EvaluationError, protovalidate.CompilationError):
            return [("", "rules", prefix, "", "has a rule that could not be evaluated")]
        found = []
        for violation in violations:
            details = violation.proto
            elements = details.field.elements if details.field else []
            path = _path(shape, elements, prefix, reading)
            rule, text = details.rule_id or "rule", details.message.removeprefix("value ")
            standard = details.rule and not details.rule.elements[-1].field_name.startswith("cel")
            if standard:
                problem = text
            elif reading.guarded and not self._is_fixed_text(shape, text):
                text, problem = rule, f"breaks the rule `{rule}`"
            else:
                problem = f"breaks a rule: {text.rstrip('.')}"
            found.append((elements[0].field_name if elements else "", rule, path, text, problem))
        # Violations in a map come in the map's own order, which differs between processes.
        return sorted(found)

    def _find_rules(self, outermost: Descriptor) -> bool:
        """Whether a message, or one that it can hold, declares a rule."""
        found = [outermost]
        for message in found:
            if any(
                self.declared(d) is not None for d in (message, *message.fields, *message.oneofs)
            ):
                return True
            found += {field.message_type for field in message.fields if field.message_type} - {
                *found
            }
        return False

    def _is_fixed_text(self, shape: MessageShape, text: str) -> bool:
        """Whether a custom rule's message is written in the proto, not computed from the value."""
        return text.encode() in shape.descriptor.file.serialized_pb


def _declared(declaration: Any) -> Any:
    """The `buf.validate` option on a message, a field or a oneof, or None."""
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


def _path(shape: Shape, elements: Any, path: str, reading: Reading) -> str:
    for element in elements:
        field = shape.fields.get(element.field_name) if isinstance(shape, MessageShape) else None
        name = field.json_name if field else element.field_name
        path = f"{path}.{name}" if path else name
        shape = field.shape if field else shape
        if element.subscript is not None and isinstance(shape, ListShape | MapShape):
            key = str(element.subscript.value)
            if isinstance(shape, MapShape):
                key = "…" if reading.guarded else reading.quote(key)
            path, shape = f"{path}[{key}]", shape.element
    return path
