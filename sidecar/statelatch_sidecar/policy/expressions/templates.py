"""Messages with expressions in braces: `{total_cents} is over the limit.`"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

from statelatch_sidecar.domain.values import REDACTED
from statelatch_sidecar.policy.cel import (
    Duration,
    EvaluationError,
    MessageValue,
    Timestamp,
    Value,
    sorted_keys,
)
from statelatch_sidecar.policy.expressions.compiled import Expression, Frame, Variable
from statelatch_sidecar.policy.expressions.display import Unit
from statelatch_sidecar.policy.expressions.namespace import Namespace
from statelatch_sidecar.policy.syntax.document import Node

_LONGEST_VALUE = 400
_WORDS = re.compile(r"(?:[^{]|\{\{)+")


class TemplateFrame(Frame, Protocol):
    """A frame that also knows which values must not be shown."""

    def withholds(self, expression: Expression) -> bool: ...


@dataclass(frozen=True)
class Template:
    """A message: literal text, and the expressions that go between."""

    parts: tuple[str | Expression, ...]
    # For each expression whose value has a unit.
    units: Mapping[Expression, Unit]

    @property
    def expressions(self) -> list[Expression]:
        return [part for part in self.parts if isinstance(part, Expression)]

    def render(self, frame: TemplateFrame) -> str:
        """Return the message. A value is never expanded again, and one that fails reads `?`."""
        return "".join(p if isinstance(p, str) else self._lenient(p, frame) for p in self.parts)

    def pieces(self, frame: TemplateFrame) -> tuple[str, ...]:
        """Return the policy's words and the values by turns, words first. Empty if a value fails.

        A reader can then tell what a model wrote from the sentence around it.
        """
        pieces = [""]
        try:
            for part in self.parts:
                if isinstance(part, str):
                    pieces[-1] += part
                else:
                    pieces += [self._value(part, frame), ""]
        except EvaluationError:
            return ()
        return tuple(pieces)

    def _lenient(self, expression: Expression, frame: TemplateFrame) -> str:
        try:
            return self._value(expression, frame)
        except EvaluationError:
            return "?"

    def _value(self, expression: Expression, frame: TemplateFrame) -> str:
        if frame.withholds(expression):
            return REDACTED
        return in_words(expression.evaluate(frame), self.units.get(expression))


def load_template(
    node: Node,
    names: Namespace,
    inputs: Collection[str],
    elements: Mapping[str, Variable] | None = None,
) -> Template | None:
    """Compile a message. Return None if the node is absent."""
    text = node.text().rstrip()
    parts: list[str | Expression] = []
    index = 0
    while index < len(text):
        if words := _WORDS.match(text, index):
            parts.append(words[0].replace("{{", "{").replace("}}", "}"))
            index = words.end()
        elif end := end_of_bracket(text, index):
            parts.append(names.expression(node, inputs, elements, slice(index + 1, end - 1)))
            index = end
        else:
            node.fail("this `{` is never closed; write `{{` for the brace itself", index)
            break
    units = {p: unit for p in parts if isinstance(p, Expression) and (unit := names.unit_of(p))}
    return Template(tuple(parts), units) if text else None


def end_of_bracket(text: str, start: int) -> int:
    """Return the index just past the bracket that closes the one at `start`, or 0."""
    depth, quote, escaped = 0, "", False
    for index, character in enumerate(text[start:], start):
        if escaped:
            escaped = False
        elif quote:
            escaped, quote = character == "\\", "" if character == quote else quote
        elif character in "'\"":
            quote = character
        elif character in "[{]}":
            depth += 1 if character in "[{" else -1
            if depth == 0:
                return index + 1
    return 0


def in_words(value: Value, unit: Unit | None = None) -> str:
    """Return a value as one short line."""
    text = " ".join(_spelled(value, unit).split())
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"


def _spelled(value: Value, unit: Unit | None) -> str:
    if unit and (text := unit.format(value)):
        return text
    match value:
        case None:
            return "nothing"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.15g}"
        case list():
            return ", ".join(_spelled(element, unit) for element in value) or "none"
        case dict():
            entries = (f"{key}: {_spelled(value[key], unit)}" for key in sorted_keys(value))
            return ", ".join(entries) or "none"
        case Timestamp():
            return value.to_datetime().isoformat().replace("+00:00", "Z")
        case Duration():
            return str(timedelta(microseconds=value.nanos // 1000))
        case MessageValue():
            return f"a {value.type.full_name.rpartition('.')[2]}"
    return str(value)
