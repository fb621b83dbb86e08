"""Reading a JSON Schema: its one type, its subschemas, and the keys that it declares."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

# Keywords that say nothing about which values are valid.
ANNOTATIONS = {"title", "description", "default", "examples", "example", "deprecated", "$comment"}
ANNOTATIONS |= {"$schema", "$id", "$defs", "definitions", "readOnly", "writeOnly", "nullable"}
# Keywords whose schemas apply to an object's undeclared keys.
OTHER_KEYS_KEYWORDS = ("additionalProperties", "unevaluatedProperties", "patternProperties")
# Keywords whose schemas apply to the members of an object or the elements of a list.
MEMBER_KEYWORDS = (
    *("properties", *OTHER_KEYS_KEYWORDS),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
)

# Keywords whose schemas apply to the value itself, always or under some condition.
_BRANCH_KEYWORDS = (
    *("allOf", "anyOf", "oneOf"),
    *("if", "then", "else", "dependentSchemas", "dependencies"),
)
_KEYWORDS_OF_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
_TYPES |= {dict: "object", type(None): "null"}
_FORMS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("$ref", "pattern", "description"), (str,)),
    **dict.fromkeys(("required", "enum", "allOf", "anyOf", "oneOf", "examples"), (list,)),
    **dict.fromkeys(("minimum", "maximum"), (int, float)),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (int, float, bool)),
    "properties": (dict,),
    "type": (str, list),
}


class UntypableError(Exception):
    """A schema that no Protobuf type stands for. The message is a clause, such as "has no type"."""


def flatten(schema: Any, root: Schema, followed: tuple[str, ...] = ()) -> Schema:
    """A copy of the schema with references and unions folded in. Raises `UntypableError`.

    The copy has at most one `type`, and `nullable` if null passes too.
    """
    if not isinstance(schema, dict):
        raise UntypableError("has no type")
    own = {key: value for key, value in schema.items() if value is not None or key == "const"}
    for key, forms in _FORMS.items():
        if key in own and type(own[key]) not in forms:
            raise UntypableError(f"has a malformed `{key}`")
    if "const" in own:
        own["enum"] = [own.pop("const")]
    own = _with_one_type(own)
    parts = [flatten(part, root, followed) for part in own.pop("allOf", ())]
    if reference := own.pop("$ref", None):
        if reference in followed:
            raise UntypableError("has a `$ref` that leads only to itself")
        parts.append(flatten(_target(reference, root), root, (*followed, reference)))
    for union in ("anyOf", "oneOf"):
        # Beside properties a union only narrows them, so it stays as a keyword that is unchecked.
        if union in own and "properties" not in own:
            parts.append(_either([flatten(part, root, followed) for part in own.pop(union)]))
    for part in parts:
        own = _both(own, part)
    return own


def subschemas(schema: Any, root: Schema, inside: Collection[str] = ()) -> Iterator[Schema]:
    """The schema, then each schema that may apply to the same value, or under an `inside` keyword.

    A part that is malformed, or a reference that leads nowhere, is skipped.
    """
    found, seen = [schema], set()
    for part in found:
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        yield part
        if isinstance(reference := part.get("$ref"), str):
            with suppress(UntypableError):
                found.append(_target(reference, root))
        for keyword in (*_BRANCH_KEYWORDS, *inside):
            value = part.get(keyword)
            if keyword in _KEYWORDS_OF_NAMED_SCHEMAS and isinstance(value, dict):
                value = list(value.values())
            found += value if isinstance(value, list) else [value]


def declared_keys(schema: Any, root: Schema) -> dict[str, list[Any]]:
    """Each key that an object's schema names in any branch, with the schemas that it is given."""
    keys: dict[str, list[Any]] = {}
    for part in subschemas(schema, root):
        properties, required = part.get("properties"), part.get("required")
        for key, member in properties.items() if isinstance(properties, dict) else ():
            keys.setdefault(key, []).append(member)
        for key in required if isinstance(required, list) else ():
            keys.setdefault(str(key), [])
    return keys


def allows_other_keys(schema: Schema, root: Schema) -> bool | None:
    """Whether an object's schema allows undeclared keys, or None if it does not say."""
    for part in subschemas(schema, root):
        if part.get("patternProperties") or any(
            part.get(keyword) not in (None, False) for keyword in OTHER_KEYS_KEYWORDS[:2]
        ):
            return True
    return False if any(schema.get(keyword) is False for keyword in OTHER_KEYS_KEYWORDS) else None


def in_words(schemas: list[Any], root: Schema) -> str:
    """A sentence that quotes the schemas and all that they refer to. Empty if they say nothing."""
    texts = [_quoted(s) for s in schemas if isinstance(s, dict) and s.keys() - ANNOTATIONS]
    targets = {}
    for part in subschemas({"anyOf": schemas}, root, MEMBER_KEYWORDS):
        if isinstance(reference := part.get("$ref"), str):
            with suppress(UntypableError):
                targets[reference] = f", where {reference} is {_quoted(_target(reference, root))}"
    return f"JSON Schema: {' or '.join(texts)}{''.join(targets.values())}." if texts else ""


def _quoted(schema: Any) -> str:
    return json.dumps(schema, ensure_ascii=False)


def _with_one_type(schema: Schema) -> Schema:
    stated = schema.get("type", [])
    kinds = set(map(str, stated)) if isinstance(stated, list) else {stated}
    if not kinds:
        kinds = {_TYPES[type(value)] for value in schema.get("enum", ())}
        kinds |= {"object"} if "properties" in schema else set()
    if "null" in kinds and len(kinds) > 1:
        kinds.remove("null")
        schema["nullable"] = True
    if "number" in kinds:
        kinds.discard("integer")
    if len(kinds) > 1:
        raise UntypableError("may be of several types")
    return schema | {"type": kinds.pop()} if kinds else schema


def _target(reference: str, root: Schema) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        raise UntypableError(
            "has a `$ref` that is no path into its own schema, and none is fetched"
        )
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        try:
            node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, ValueError, TypeError):
            raise UntypableError("has a `$ref` that leads nowhere") from None
    return node


def _either(branches: list[Schema]) -> Schema:
    values = [branch for branch in branches if branch.get("type") != "null"]
    nullable = len(values) < len(branches) or any(branch.get("nullable") for branch in values)
    if len(values) == 1:
        return values[0] | {"nullable": nullable}
    if not values or not all("type" in branch for branch in values):
        raise UntypableError("may have several shapes")
    merged = _with_one_type({"type": [branch["type"] for branch in values], "nullable": nullable})
    if all("enum" in branch for branch in values):
        return merged | {"enum": [value for branch in values for value in branch["enum"]]}
    return merged | {"anyOf": values}


def _both(outer: Schema, inner: Schema) -> Schema:
    merged = inner | outer
    if inner.get("nullable"):
        merged["nullable"] = True
    for key in (outer.keys() & inner.keys()) - ANNOTATIONS:
        if key == "required":
            merged[key] = inner[key] + outer[key]
        elif key == "properties":
            shared = (name for name in outer[key] if name in inner[key])
            both = {name: {"allOf": [outer[key][name], inner[key][name]]} for name in shared}
            merged[key] = inner[key] | outer[key] | both
        elif outer[key] != inner[key]:
            raise UntypableError(f"has more than one `{key}`")
    return merged
