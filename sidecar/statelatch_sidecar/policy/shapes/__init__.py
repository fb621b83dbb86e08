"""Protobuf types as they look from JSON and from CEL.

A value has these forms, and a shape converts between them:

    input    what a caller sent                          `read` checks it, and gives JSON
    JSON     names as declared, integers as numbers      `stored` gives its one stored spelling
    CEL      what expressions compute with               `decode` makes it, and `json` undoes that
    native   a Protobuf message, for rules and the wire  `native` makes it, and `json` undoes that

Protobuf's own `json_format` is no substitute: it repairs input, drops zeros, and quotes values in
its errors. `protos` compiles a policy's files, and `catalogue` builds a shape for each type.
"""

from statelatch_sidecar.policy.shapes.base import MISFIT, MISFITS, Shape, ShapeError
from statelatch_sidecar.policy.shapes.containers import ListShape, MapShape, item_of, leaf_of
from statelatch_sidecar.policy.shapes.messages import (
    Field,
    MessageShape,
    fields_in,
    has_free_form,
    messages_in,
)
from statelatch_sidecar.policy.shapes.scalars import TEXT
from statelatch_sidecar.policy.shapes.untyped import UNTYPED, FreeForm, Untyped
from statelatch_sidecar.policy.shapes.validation import UnknownFields, Validation

__all__ = [
    "MISFIT", "MISFITS", "TEXT", "UNTYPED", "Field", "FreeForm", "ListShape", "MapShape",
    "MessageShape", "Shape", "ShapeError", "UnknownFields", "Untyped", "Validation", "fields_in",
    "has_free_form", "item_of", "leaf_of", "messages_in",
]  # fmt: skip
