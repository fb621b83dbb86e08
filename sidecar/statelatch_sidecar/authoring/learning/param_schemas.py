"""The JSON Schema from which a draft types an action's params."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.evidence import FEWEST, FEWEST_TO_JOIN
from statelatch_sidecar.authoring.learning.structure import (
    EACH,
    SCALARS,
    Kind,
    Structure,
    infer,
    members_of,
)
from statelatch_sidecar.authoring.learning.vocabulary import Vocabulary, is_identifier
from statelatch_sidecar.authoring.learning.words import says_id
from statelatch_sidecar.authoring.scaffold.schemas import (
    MEMBER_KEYWORDS,
    Schema,
    UntypableError,
    flatten,
    subschemas,
)
from statelatch_sidecar.formats.tool_lists import Tool
from statelatch_sidecar.policy.warnings import names_an_amount

SCHEMA_TYPES = {
    Kind.STRING: "string",
    Kind.INTEGER: "integer",
    Kind.NUMBER: "number",
    Kind.BOOLEAN: "boolean",
    Kind.LIST: "array",
    Kind.OBJECT: "object",
}
_LIMITS = {"enum", "minimum", "exclusiveMinimum"}


def inferred_schema(calls: Sequence[Call], vocabulary: Vocabulary) -> Schema | None:
    """A schema that the calls fit, and that requires only the ids that they always had."""
    given = [call.params for call in calls if call.params is not None]
    members = members_of(given)
    if len(given) < FEWEST_TO_JOIN or not all(map(is_identifier, members)):
        return None
    keys = filter(vocabulary.knows, vocabulary.fields(members, len(given)))
    # A few calls say little about types, but a rule needs the ids.
    parts = {
        key: infer(members[key], vocabulary) for key in keys if len(given) >= FEWEST or says_id(key)
    }
    params = Structure(Kind.OBJECT, len(given), parts, known_fields=tuple(parts))
    return _schema(params, "") if parts else None


def with_open_params(tool: Tool) -> Tool:
    """The tool, allowing undeclared params unless its schema forbids them, as JSON Schema does."""
    if not (tool.schema and tool.schema.get("properties")):
        return tool
    return replace(tool, schema={"additionalProperties": True} | tool.schema)


def with_unsigned_amounts(tool: Tool, calls: Iterable[Call]) -> tuple[Tool, list[str]]:
    """The tool with a minimum of 0 for amounts, and their keys. A negative refund is a charge.

    An amount is left as it is if its schema has a lower limit, or if a call had it negative.
    """
    root, bounded = deepcopy(tool.schema or {}), []
    signed = {key for call in calls for key in _negative_keys(call.params, "")}
    for schema in subschemas(root, root, MEMBER_KEYWORDS):
        properties = schema.get("properties")
        for key, member in properties.items() if isinstance(properties, dict) else ():
            if names_an_amount(key) and key not in signed and _lacks_a_minimum(flat(member, root)):
                member["minimum"] = 0
                bounded.append(key)
    return replace(tool, schema=root) if bounded else tool, list(dict.fromkeys(bounded))


def flat(schema: Any, root: Schema) -> Schema:
    """The schema with its references and unions folded in. Empty if no one type stands for it."""
    with suppress(UntypableError, RecursionError):
        return flatten(schema, root)
    return {}


def _lacks_a_minimum(schema: Schema) -> bool:
    is_number = schema.get("type") in ("integer", "number")
    may_be_positive = all(schema.get(key, 1) > 0 for key in ("maximum", "exclusiveMaximum"))
    return is_number and may_be_positive and _LIMITS.isdisjoint(schema)


def _negative_keys(value: Any, key: str) -> Iterator[str]:
    """The keys, at any depth, that hold a negative number."""
    if isinstance(value, dict):
        for inner_key, member in value.items():
            yield from _negative_keys(member, inner_key)
    elif isinstance(value, list):
        for element in value:
            yield from _negative_keys(element, key)
    elif isinstance(value, int | float) and value < 0:
        yield key


def _schema(structure: Structure, name: str) -> Schema:
    if structure.kind is Kind.OBJECT and structure.parts:
        members = {key: _schema(structure.parts[key], key) for key in structure.known_fields}
        required = [key for key in structure.constant_fields if says_id(key)]
        return {"type": "object", "properties": members, "required": required}
    if structure.kind is Kind.LIST:
        return {"type": "array", "items": _schema(structure.parts[EACH], name)}
    if structure.kind is Kind.INTEGER and not says_id(name):
        # The next amount may have a fraction.
        return {"type": "number"}
    return {"type": SCHEMA_TYPES[structure.kind]} if structure.kind in SCALARS else {}
