"""A JSON Schema's keywords as protovalidate rules.

Each function removes the keywords that it translates from the schema, so the rest are unchecked.
"""

import math
import sys
from collections.abc import Iterator
from typing import Any

from statelatch_sidecar.authoring.scaffold.names import quoted
from statelatch_sidecar.authoring.scaffold.schemas import Schema
from statelatch_sidecar.policy.cel import regex

SCALARS = {"string": "string", "integer": "int64", "number": "double", "boolean": "bool"}

_INT64 = range(-(1 << 63), 1 << 63)


def scalar_rules(schema: Schema) -> str:
    """The rules of a scalar, such as `string: {min_len: 1}`. Empty if it has none."""
    kind = SCALARS[schema["type"]]
    rules = list(_choices(schema, kind))
    if kind == "string":
        rules += [*counts(schema, minLength="min_len", maxLength="max_len"), *_pattern(schema)]
    elif kind != "bool":
        rules += _bounds(schema, whole=kind == "int64")
    return group(kind, rules)


def group(name: str, rules: list[str]) -> str:
    """The rules in braces after the name. Empty if there are none."""
    return f"{name}: {{{', '.join(filter(None, rules))}}}" if any(rules) else ""


def counts(schema: Schema, **rules: str) -> Iterator[str]:
    """The limits on a length or size. `rules` has the name of the rule for each keyword."""
    for keyword, rule in rules.items():
        if _is_int64(schema.get(keyword)) and schema[keyword] >= 0:
            yield f"{rule}: {int(schema.pop(keyword))}"


def _choices(schema: Schema, kind: str) -> Iterator[str]:
    values = schema.get("enum", ())
    if kind == "string":
        literals = [quoted(value) for value in values if isinstance(value, str)]
    elif kind == "int64":
        literals = [str(int(value)) for value in values if _is_int64(value)]
    elif kind == "double":
        literals = [repr(float(value)) for value in values if _is_double(value)]
    else:
        literals = [str(value).lower() for value in values if isinstance(value, bool)]
    if literals := list(dict.fromkeys(literals)):
        del schema["enum"]
        if kind != "bool":
            yield f"in: [{', '.join(literals)}]"
        elif len(literals) == 1:
            yield f"const: {literals[0]}"


def _pattern(schema: Schema) -> Iterator[str]:
    if "pattern" not in schema:
        return
    try:
        regex(schema["pattern"])
    except ValueError:
        return
    yield f"pattern: {quoted(schema.pop('pattern'))}"


def _bounds(schema: Schema, *, whole: bool) -> list[str]:
    rest = dict(schema)
    least, above = _bound(rest, "minimum", "exclusiveMinimum", 1)
    most, below = _bound(rest, "maximum", "exclusiveMaximum", -1)
    # protovalidate reads a reversed range as everything outside it.
    if least > most or (least == most and (above or below)):
        return []
    for keyword in schema.keys() - rest.keys():
        del schema[keyword]
    rules = []
    for rule, limit, exclusive, inward in (
        ("gt", least, above, math.ceil),
        ("lt", most, below, math.floor),
    ):
        if math.isfinite(limit):
            number = inward(limit) if whole else float(limit)
            name = rule if exclusive and number == limit else f"{rule}e"
            rules += [f"{name}: {number}"] if not whole or number in _INT64 else []
    return rules


def _bound(schema: Schema, inclusive: str, exclusive: str, sign: int) -> tuple[float, bool]:
    """The tighter of two limits, and whether it is exclusive. Draft 4 has a flag for that."""
    flag = isinstance(schema.get(exclusive), bool) and schema.pop(exclusive)
    limits = [(-math.inf, False)]
    for keyword in (inclusive, exclusive):
        if _is_double(schema.get(keyword)):
            limits.append((sign * schema.pop(keyword), flag or keyword == exclusive))
    limit, is_exclusive = max(limits)
    return sign * limit, is_exclusive


def _is_double(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _is_int64(value: Any) -> bool:
    return _is_double(value) and value == int(value) and int(value) in _INT64
