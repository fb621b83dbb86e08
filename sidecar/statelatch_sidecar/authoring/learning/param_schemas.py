"""The JSON Schema from which a draft types an action's params."""

from collections.abc import Sequence
from dataclasses import replace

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
from statelatch_sidecar.authoring.scaffold.schemas import Schema
from statelatch_sidecar.formats.tool_lists import Tool

SCHEMA_TYPES = {
    Kind.STRING: "string",
    Kind.INTEGER: "integer",
    Kind.NUMBER: "number",
    Kind.BOOLEAN: "boolean",
    Kind.LIST: "array",
    Kind.OBJECT: "object",
}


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
