"""A JSON Schema as one type and its keywords, with references and unions folded in."""

from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

# Keywords that say nothing about which values are valid.
ANNOTATIONS = {"title", "description", "default", "examples", "example", "deprecated", "$comment"}
ANNOTATIONS |= {"$schema", "$id", "$defs", "definitions", "readOnly", "writeOnly", "nullable"}

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_FORMS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("$ref", "pattern", "description"), (str,)),
    **dict.fromkeys(("required", "enum", "allOf", "anyOf", "oneOf", "examples"), (list,)),
    **dict.fromkeys(("minimum", "maximum"), (int, float)),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (int, float, bool)),
    "properties": (dict,),
    "type": (str, list),
}


class Untypable(Exception):
    """A schema that no Protobuf type stands for. The message is a clause, as "is …"."""


def flatten(schema: Any, root: Schema, followed: tuple[str, ...] = ()) -> Schema:
    """The schema with at most one `type`, and `nullable` if null passes too."""
    if not isinstance(schema, dict):
        raise Untypable("has no type")
    own = {key: value for key, value in schema.items() if value is not None or key == "const"}
    for key, forms in _FORMS.items():
        if key in own and type(own[key]) not in forms:
            raise Untypable(f"has a malformed `{key}`")
    if "const" in own:
        own["enum"] = [own.pop("const")]
    own = _with_one_type(own)
    parts = [flatten(part, root, followed) for part in own.pop("allOf", ())]
    if reference := own.pop("$ref", None):
        if reference in followed:
            raise Untypable("has a `$ref` that leads only to itself")
        parts.append(flatten(_target(reference, root), root, (*followed, reference)))
    for union in ("anyOf", "oneOf"):
        # Beside properties a union only narrows them, so it stays as a keyword that is unchecked.
        if union in own and "properties" not in own:
            parts.append(_either([flatten(part, root, followed) for part in own.pop(union)]))
    for part in parts:
        own = _both(own, part)
    return own


def _with_one_type(schema: Schema) -> Schema:
    stated = schema.get("type", [])
    kinds = set(map(str, stated)) if isinstance(stated, list) else {stated}
    if not kinds:
        kinds = {_TYPES.get(type(value), "object") for value in schema.get("enum", ())}
        kinds |= {"object"} if "properties" in schema else set()
    if "null" in kinds and len(kinds) > 1:
        kinds.remove("null")
        schema["nullable"] = True
    if "number" in kinds:
        kinds.discard("integer")
    if len(kinds) > 1:
        raise Untypable("may be of several types")
    return schema | {"type": kinds.pop()} if kinds else schema


def _target(reference: str, root: Schema) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        raise Untypable("has a `$ref` that is no path into its own schema, and none is fetched")
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        try:
            node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, ValueError, TypeError):
            raise Untypable("has a `$ref` that leads nowhere") from None
    return node


def _either(branches: list[Schema]) -> Schema:
    values = [branch for branch in branches if branch.get("type") != "null"]
    nullable = len(values) < len(branches) or any(branch.get("nullable") for branch in values)
    if len(values) == 1:
        return values[0] | {"nullable": nullable}
    kinds = {branch.get("type", "object") for branch in values}
    if not kinds or kinds & {"object", "array"}:
        raise Untypable("may have several shapes")
    merged = _with_one_type({"type": list(kinds), "nullable": nullable})
    if all("enum" in branch for branch in values):
        return merged | {"enum": [value for branch in values for value in branch["enum"]]}
    return merged | {"anyOf": values}


def _both(outer: Schema, inner: Schema) -> Schema:
    merged = inner | outer
    for key in (outer.keys() & inner.keys()) - ANNOTATIONS:
        if key == "required":
            merged[key] = inner[key] + outer[key]
        elif key == "properties" and not outer[key].keys() & inner[key].keys():
            merged[key] = inner[key] | outer[key]
        elif outer[key] != inner[key]:
            raise Untypable(f"has more than one `{key}`")
    return merged
