"""An action's params as JSON Schema, from its protos, their comments and their field rules.

A schema accepts what the engine accepts. Where it cannot say a rule, its description does.
A field that takes null has OpenAPI's `nullable`, which `tools` spells as each format needs.
"""

import re
from array import array
from typing import Any

from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.policy.model import Action
from statelatch_sidecar.policy.shapes import (
    Field,
    FreeForm,
    ListShape,
    MapShape,
    MessageShape,
    Shape,
    Untyped,
    scalars,
)
from statelatch_sidecar.policy.shapes.catalogue import Catalogue
from statelatch_sidecar.policy.urls import BODILESS

Schema = dict[str, Any]

_LENGTHS = {
    "min_len": "minLength",
    "max_len": "maxLength",
    "min_items": "minItems",
    "max_items": "maxItems",
    "min_pairs": "minProperties",
    "max_pairs": "maxProperties",
}
_BOUNDS = {"gte": "minimum", "lte": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_FORMATS = ("email", "hostname", "ipv4", "ipv6", "uri", "uuid")
# What RE2 has, and the regular expressions of JSON Schema lack or read otherwise.
_RE2_ONLY = re.compile(r"\\[pPAzQC]|\\x\{|\[:|\(\?(?!:)")


def params_schema(action: Action, types: Catalogue) -> Schema:
    """Return the schema of an action's params, before its `choices` narrow them."""
    if not isinstance(action.params, MessageShape):
        return {"type": "object", "properties": {}}
    return SchemaBuilder(action, types).message(action.params, ())


def note(schema: Schema, sentence: str) -> None:
    """Add a sentence to a schema's description."""
    schema["description"] = f"{schema.get('description', '')} {sentence}".strip()


class SchemaBuilder:
    """Builds the schemas within one action's params. `outer` is the messages around a value."""

    def __init__(self, action: Action, types: Catalogue) -> None:
        self._action, self._types = action, types

    def message(self, shape: MessageShape, outer: tuple[Shape, ...]) -> Schema:
        if shape in outer:
            return {"type": "object", "description": f"Another {shape.descriptor.name}."}
        fields = shape.by_json_name
        own = self._types.rules.declared(shape.descriptor)
        # The rules of a field in such a group do not apply to its zero.
        grouped = {name for group in getattr(own, "oneof", ()) for name in group.fields}
        properties = {
            name: self.field(field, (*outer, shape), ruled=field.name not in grouped)
            for name, field in fields.items()
        }
        schema: Schema = {"type": "object", "properties": properties}
        required = [
            name
            for name, field in fields.items()
            if field.required or self._rules_require(field, properties[name])
        ]
        if required:
            schema["required"] = required
        for group in getattr(own, "oneof", ()):
            count = "exactly" if group.required else "at most"
            note(schema, f"Rule: {count} one of {', '.join(group.fields)} is not empty or zero.")
        for rule in getattr(own, "cel", ()):
            note(schema, _custom(rule))
        return schema | {"additionalProperties": self._action.unknown_fields == "keep"}

    def _rules_require(self, field: Field, schema: Schema) -> bool:
        """Whether a field's rules refuse its absence. An absent list is an empty one."""
        rules = self._types.rules.declared(field.descriptor)
        not_empty = schema.get("minItems") or schema.get("minProperties")
        return bool(not_empty or (rules and rules.required and not rules.ignore))

    def _takes_null(self, field: Field, schema: Schema) -> bool:
        """Whether a null in a typed field would reach the tool. To its rules, a null is absent."""
        if not self._action.keep_nulls or field.takes_null or self._rules_require(field, schema):
            return False
        # Neither a Protobuf message nor a URL can carry a null.
        call = self._action.binding.endpoint if self._action.binding else None
        if call and (call.verb in ("", *BODILESS) or f"{{{field.json_name}}}" in call.path):
            return False
        return field.shape.nullable or not field.required

    def field(self, field: Field, outer: tuple[Shape, ...], *, ruled: bool) -> Schema:
        rules = self._types.rules.declared(field.descriptor) if ruled else None
        schema = self.value(field.shape, rules, outer, has_zero=field.zero is not None)
        if comment := self._types.protos.comment(field.descriptor.full_name):
            schema["description"] = f"{comment} {schema.get('description', '')}".strip()
        if self._takes_null(field, schema):
            schema["nullable"] = True
        if field.rivals:
            note(schema, f"Not together with {' or '.join(field.rivals)}.")
        return schema

    def value(
        self, shape: Shape, rules: Any, outer: tuple[Shape, ...], *, has_zero: bool = False
    ) -> Schema:
        # A rule that is ignored for some values would make the schema refuse too much.
        rules = None if rules is None or rules.ignore else rules
        kind = rules.WhichOneof("type") if rules else None
        stated = getattr(rules, kind).ListFields() if kind else ()
        given = {field.name: value for field, value in stated}
        if kind == "float":
            given = {name: _as_written(value) for name, value in given.items()}
        schema: Schema
        if isinstance(shape, MessageShape):
            schema = self.message(shape, outer)
        elif isinstance(shape, ListShape):
            schema = {
                "type": "array",
                "items": self.value(shape.element, given.pop("items", None), outer),
            }
        elif isinstance(shape, MapShape):
            element = self.value(shape.element, given.pop("values", None), outer)
            schema = {"type": "object", "additionalProperties": element}
            if not isinstance(shape.key, scalars.Text):
                note(schema, f"Each key is {shape.key.expected}.")
        else:
            schema = _scalar(shape)
        _constrain(schema, shape, given)
        if rules and rules.required and has_zero:
            _exclude_zero(schema, shape)
        for rule in rules.cel if rules else ():
            note(schema, _custom(rule))
        return schema


def _as_written(value: Any) -> Any:
    """A rule's 32-bit floats in their shortest spelling: 0.1, not 0.10000000149."""
    if isinstance(value, bool):
        return value
    if not isinstance(value, float):
        return [_as_written(element) for element in value]
    spellings = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return next((n for n in spellings if array("f", [n])[0] == value), value)


def _scalar(shape: Shape) -> Schema:
    match shape:
        case FreeForm():
            if shape.container is list:
                return {"type": "array", "items": {}}
            return {"type": "object"} if shape.container is dict else {}
        case scalars.Wrapper():
            return _scalar(shape.inner)
        case scalars.Boolean():
            return {"type": "boolean"}
        case scalars.Integer():
            return {"type": "integer"} | ({"minimum": 0} if shape.minimum == 0 else {})
        case scalars.Number():
            return {"type": "number"}
        case scalars.Enumeration():
            return {"type": "string", "enum": list(shape.numbers)}
        case scalars.Text():
            return {"type": "string"}
        case Untyped():
            return {}
    return {"type": "string", "description": f"{shape.expected[0].upper()}{shape.expected[1:]}."}


def _constrain(schema: Schema, shape: Shape, given: dict[str, Any]) -> None:
    """Add standard rules to a schema: as keywords where it has them, and otherwise in words."""
    # Lengths of bytes, and bounds on times, are not those of the strings that stand for them.
    literal = not isinstance(getattr(shape, "inner", shape), scalars.Bytes | scalars.Time)
    lows, highs = (
        [given[n] for n in names if n in given] for names in (("gt", "gte"), ("lt", "lte"))
    )
    inside = literal and not (lows and highs and lows[0] > highs[0])
    for name, value in given.items():
        if not literal or (name == "pattern" and _RE2_ONLY.search(value)):
            note(schema, f"Rule: {name} {' '.join(str(value).split())}.")
        elif name in _LENGTHS:
            schema[_LENGTHS[name]] = value
        elif name in _BOUNDS and inside:
            _bound(schema, name, value)
        elif name == "len":
            schema.update(minLength=value, maxLength=value)
        elif name in ("const", "in", "not_in"):
            _choose(schema, shape, name, list(value) if name != "const" else [value])
        elif name in ("pattern", "prefix", "suffix", "contains") and "pattern" not in schema:
            plain = re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", value)
            frames = {
                "pattern": value,
                "prefix": f"^{plain}",
                "suffix": f"{plain}$",
                "contains": plain,
            }
            schema["pattern"] = frames[name]
        elif name in _FORMATS and value:
            schema["format"] = name
        elif name == "unique":
            schema["uniqueItems"] = value
        elif name not in ("defined_only", "finite", "example"):
            note(schema, f"Rule: {name} {' '.join(str(value).split())}.")
    if literal and not inside:
        note(schema, "Meeting one of its two bounds is enough.")


def _bound(schema: Schema, name: str, value: float) -> None:
    if schema["type"] == "integer" and name in ("gt", "lt"):
        name, value = f"{name}e", value + (1 if name == "gt" else -1)
    schema[_BOUNDS[name]] = value


def _choose(schema: Schema, shape: Shape, name: str, values: list[Any]) -> None:
    """Add a `const`, `in` or `not_in` rule to a schema."""
    if isinstance(shape, scalars.Enumeration):
        values = [word for word, number in shape.numbers.items() if number in values]
    if name != "not_in":
        schema["enum"] = [value for value in values if value in schema.get("enum", values)]
    elif "enum" in schema:
        schema["enum"] = [value for value in schema["enum"] if value not in values]
    else:
        schema["not"] = {"enum": [*schema.get("not", {}).get("enum", ()), *values]}


def _exclude_zero(schema: Schema, shape: Shape) -> None:
    """Refuse the zero, as `required` does on a field that cannot tell unset from zero."""
    minimums = {"": "minLength", "[]": "minItems", "{}": "minProperties"}
    zero = shape.zero if isinstance(shape.zero, str) else json_text(shape.zero)
    if zero in minimums:
        schema[minimums[zero]] = max(schema.get(minimums[zero], 0), 1)
    else:
        _choose(
            schema, shape, "not_in", [0 if isinstance(shape, scalars.Enumeration) else shape.zero]
        )


def _custom(rule: Any) -> str:
    return f"Rule: {(rule.message or rule.expression).rstrip('.')}."
