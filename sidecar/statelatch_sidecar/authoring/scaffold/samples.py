"""A guess at valid params, for a first test. The caller must check the guess."""

import math
from typing import Any

from statelatch_sidecar.authoring.scaffold.schemas import Schema, UntypableError, flatten

_LONGEST = 100


def sample(schema: Any, root: Schema, depth_left: int = 4) -> Any:
    """A value that probably fits the schema. Raises `UntypableError` where it cannot guess."""
    if depth_left == 0:
        raise UntypableError("nests too deeply")
    own = flatten(schema, root)
    offered = [*own.get("enum", ()), *own.get("examples", ()), own.get("default")]
    if offered := [value for value in offered if value is not None]:
        return offered[0]
    match own.get("type", "object"):
        case "string":
            text = "example".ljust(_size(own, "minLength", 0), "x")
            return text[: _size(own, "maxLength", _LONGEST)]
        case "integer" | "number":
            return max(min(1, own.get("maximum", math.inf)), own.get("minimum", -math.inf))
        case "boolean":
            return True
        case "array":
            return [sample(own.get("items", {}), root, depth_left - 1)] * _size(own, "minItems", 1)
    members = own.get("properties", {})
    required = map(str, own.get("required", ()))
    return {key: sample(members.get(key, {}), root, depth_left - 1) for key in required}


def _size(schema: Schema, keyword: str, default: int) -> int:
    size = schema.get(keyword)
    return min(size, _LONGEST) if isinstance(size, int) else default
