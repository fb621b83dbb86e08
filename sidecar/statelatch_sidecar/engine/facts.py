"""The values of lets as JSON, so that a grant settles with what it was issued on."""

import base64
import math
from datetime import datetime, timedelta
from typing import Any

from google.protobuf.message import Message

from statelatch_sidecar.domain.times import from_datetime, to_datetime
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy.catalogue import Catalogue
from statelatch_sidecar.policy.expressions import sorted_keys
from statelatch_sidecar.policy.shapes import ShapeError

# Marks an object that stands for something which JSON lacks.
_TYPE = "@type"
_MICROSECOND = timedelta(microseconds=1)


def freeze(value: Any, types: Catalogue) -> Json:
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else {_TYPE: "double", "value": str(value)}
        case list():
            return [freeze(element, types) for element in value]
        case dict():
            entries = [[key, freeze(value[key], types)] for key in sorted_keys(value)]
            plain = all(isinstance(key, str) and key != _TYPE for key in value)
            return dict(entries) if plain else {_TYPE: "map", "value": entries}
        case datetime():
            return {_TYPE: "timestamp", "value": from_datetime(value)}
        case timedelta():
            return {_TYPE: "duration", "value": value // _MICROSECOND}
        case bytes() | bytearray():
            return {_TYPE: "bytes", "value": base64.b64encode(value).decode()}
        case Message() if shape := types.find(value.DESCRIPTOR.full_name):
            return {_TYPE: shape.cel_type.name, "value": shape.json(value)}
    raise ShapeError("a value that can be stored")


def thaw(frozen: Json, types: Catalogue) -> Any:
    if isinstance(frozen, list):
        return [thaw(element, types) for element in frozen]
    if not isinstance(frozen, dict):
        return frozen
    value: Json = frozen.get("value")
    match frozen.get(_TYPE):
        case None:
            return {key: thaw(member, types) for key, member in frozen.items()}
        case "double":
            return float(value)
        case "map":
            return {key: thaw(member, types) for key, member in value}
        case "timestamp":
            return to_datetime(value)
        case "duration":
            return value * _MICROSECOND
        case "bytes":
            # CEL cuts `bytes` at a NUL, and takes a `bytearray` whole.
            return bytearray(base64.b64decode(value))
    shape = types.find(frozen[_TYPE])
    assert shape
    return shape.native(value)
