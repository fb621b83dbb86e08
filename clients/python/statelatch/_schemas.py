"""One schema for the model, from the policy's and the tool's own. The gateway uses it too."""

import json
from collections.abc import Callable
from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]


def merged(policy: Schema, tool: Schema) -> Schema:
    """Return the policy's schema, with the tool's own words and types where the policy has none."""
    own, narrowed = tool.get("properties", {}), _without_refused_nulls(policy, tool)
    fields = {
        name: _described(each, own.get(name)) for name, each in narrowed["properties"].items()
    }
    if policy.get("additionalProperties") is False:
        return policy | {"properties": fields}
    # To untyped params a policy adds at most the assessment of a high-risk action.
    schema = policy | tool | {"properties": own | fields}
    required = dict.fromkeys([*tool.get("required", ()), *policy.get("required", ())])
    return schema | {"required": list(required)} if required else schema


def with_text_enums(schema: Schema) -> Schema:
    """Return a schema in which each `enum` that is not of strings is said in words.

    Gemini takes no other, and an adapter cannot know which vendor is behind its model.
    """
    schema = _map_inner(schema, with_text_enums)
    if not all(isinstance(value, str) for value in schema.get("enum", ())):
        rule = f"Rule: enum {json.dumps(schema.pop('enum'), separators=(',', ':'))}."
        schema["description"] = f"{schema.get('description', '')} {rule}".strip()
    return schema


def with_nulls(schema: Schema) -> Schema:
    """Return a schema in which each optional field, at any depth, also takes null."""
    schema = _map_inner(schema, with_nulls)
    for name, field in schema.get("properties", {}).items():
        if _gains_null(schema, name):
            schema["properties"][name] = {"anyOf": [field, {"type": "null"}]}
    return schema


def without_added_nulls(value: Any, schema: object) -> Any:
    """Return params without each null that only `with_nulls(schema)` takes. It means "left out"."""
    if not isinstance(schema, dict):
        return value
    for branch in schema.get("anyOf", ()):
        value = without_added_nulls(value, branch)
    if isinstance(value, list):
        return [without_added_nulls(element, schema.get("items")) for element in value]
    if not isinstance(value, dict):
        return value
    return {
        name: without_added_nulls(member, schema.get("properties", {}).get(name))
        for name, member in value.items()
        if member is not None or not _gains_null(schema, name)
    }


def _gains_null(schema: Schema, name: str) -> bool:
    """Return whether a field is optional, and has a type of which null is no value."""
    field = schema.get("properties", {}).get(name)
    if not isinstance(field, dict) or name in schema.get("required", ()):
        return False
    return all("null" not in each.get("type", "null") for each in field.get("anyOf", [field]))


def _map_inner(schema: Schema, convert: Callable[[Schema], Schema]) -> Schema:
    """Return a copy of a schema, with each schema directly within it converted."""

    def converted(inner: Any) -> Any:
        return convert(inner) if isinstance(inner, dict) else inner

    copy = dict(schema)
    for key in copy.keys() & {"items", "additionalProperties"}:
        copy[key] = converted(copy[key])
    if "anyOf" in copy:
        copy["anyOf"] = list(map(converted, copy["anyOf"]))
    if "properties" in copy:
        copy["properties"] = {name: converted(each) for name, each in copy["properties"].items()}
    return copy


def _without_refused_nulls(field: Schema, own: object) -> Schema:
    """Return a policy's schema, less each null that the tool's own schema plainly refuses."""
    if not isinstance(own, dict):
        return field
    if "anyOf" in field and "type" in own and "null" not in own["type"] and not own.get("nullable"):
        field = field["anyOf"][0] | {key: field[key] for key in field.keys() - {"anyOf"}}
    if "items" in field:
        return field | {"items": _without_refused_nulls(field["items"], own.get("items"))}
    if "properties" in field:
        theirs, ours = own.get("properties", {}), field["properties"]
        fields = {name: _without_refused_nulls(ours[name], theirs.get(name)) for name in ours}
        return field | {"properties": fields}
    return field


def _described(field: Schema, own: object) -> Schema:
    # A property's schema may also be `true` or `false`.
    words = own.get("description") if isinstance(own, dict) else None
    return {"description": words} | field if words else field
