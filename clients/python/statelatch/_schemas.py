"""One schema for the model, from the policy's and the tool's own. The gateway uses it too."""

from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]


def merged(policy: Schema, tool: Schema, *, strict: bool = False) -> Schema:
    """Return the policy's schema, with the tool's own words and types where the policy has none."""
    own, narrowed = tool.get("properties", {}), _without_refused_nulls(policy, tool)
    narrowed = with_nulls(narrowed) if strict else narrowed
    fields = {
        name: _described(each, own.get(name)) for name, each in narrowed["properties"].items()
    }
    if policy.get("additionalProperties") is False:
        return policy | {"properties": fields}
    # To untyped params a policy adds at most the assessment of a high-risk action.
    schema = policy | tool | {"properties": own | fields}
    required = dict.fromkeys([*tool.get("required", ()), *policy.get("required", ())])
    return schema | {"required": list(required)} if required else schema


def with_nulls(schema: Schema) -> Schema:
    """Return a policy's schema in which each optional field, at any depth, also takes null."""
    if isinstance(schema.get("items"), dict):
        return schema | {"items": with_nulls(schema["items"])}
    if "properties" not in schema:
        return schema
    fields = {name: with_nulls(each) for name, each in schema["properties"].items()}
    for name in fields.keys() - schema.get("required", ()):
        fields[name] = {"anyOf": [fields[name], {"type": "null"}]}
    return schema | {"properties": fields}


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
