"""Finding the values that a JSON Schema marks as secret: `format: password` and `writeOnly`."""

from typing import Any

from statelatch_sidecar.authoring.scaffold.schemas import (
    MEMBER_KEYWORDS,
    OTHER_KEYS_KEYWORDS,
    Schema,
    subschemas,
)


def is_secret(schema: Any, root: Schema) -> bool:
    """Whether the value itself is marked, in any branch of its schema."""
    return any(map(_is_marked, subschemas(schema, root)))


def holds_secret(schema: Any, root: Schema) -> bool:
    """Whether the value is marked, or anything inside the value is."""
    return any(map(_is_marked, subschemas(schema, root, MEMBER_KEYWORDS)))


def has_secret_without_key(schema: Any, root: Schema) -> bool:
    """Whether an object is itself a secret, or may hold one under a key that is not declared."""
    for part in subschemas(schema, root):
        others = {keyword: part[keyword] for keyword in OTHER_KEYS_KEYWORDS if keyword in part}
        if _is_marked(part) or holds_secret(others, root):
            return True
    return False


def _is_marked(schema: Schema) -> bool:
    return schema.get("format") == "password" or schema.get("writeOnly") is True
