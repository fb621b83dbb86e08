"""The values of lets as JSON, so that a grant settles with what it was issued on."""

import base64
import math

from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy import cel, cel_types
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.shapes import MessageShape, ShapeError
from statelatch_sidecar.policy.shapes.catalogue import Catalogue

# Marks an object that stands for something which JSON lacks.
_TYPE = "@type"
_NANOS_IN_MICROSECOND = 1000


def freeze(value: cel.Value) -> Json:
    """Return a value as JSON from which `thaw` can rebuild it. Raises `ShapeError`."""
    match value:
        case None | bool() | str():
            return value
        case int():
            return int(value)
        case float():
            return value if math.isfinite(value) else {_TYPE: "double", "value": str(value)}
        case list():
            return list(map(freeze, value))
        case dict():
            entries = [[freeze(key), freeze(value[key])] for key in cel.sorted_keys(value)]
            plain = all(isinstance(key, str) and key != _TYPE for key in value)
            return dict(entries) if plain else {_TYPE: "map", "value": entries}
        case cel.Timestamp(nanos):
            return {_TYPE: "timestamp", "value": nanos // _NANOS_IN_MICROSECOND}
        case cel.Duration(nanos):
            return {_TYPE: "duration", "value": nanos // _NANOS_IN_MICROSECOND}
        case bytes():
            return {_TYPE: "bytes", "value": base64.b64encode(value).decode()}
        case cel.MessageValue(MessageShape() as shape, members):
            return {_TYPE: shape.full_name, "value": shape.stored(members)}
    if isinstance(value, cel.ADDRESSES):
        return {_TYPE: cel.type_name(value), "value": str(value)}
    raise ShapeError("a value that can be stored")


def readable(value: cel.Value) -> Json:
    """Return a value as JSON for a person. Unlike `freeze`, it does not keep the types apart."""
    match value:
        case list():
            return list(map(readable, value))
        case dict():
            return {str(readable(key)): readable(value[key]) for key in cel.sorted_keys(value)}
        case cel.Timestamp() | cel.Duration():
            return str(value)
    frozen = freeze(value)
    return frozen["value"] if isinstance(frozen, dict) else frozen


def thaw(frozen: Json, kind: CelType, types: Catalogue) -> cel.Value:
    """Undo `freeze`. Only the let's type tells an unsigned integer from a signed one."""
    inner = kind.parameters or (cel_types.DYN,)
    if isinstance(frozen, list):
        return [thaw(element, inner[0], types) for element in frozen]
    if not isinstance(frozen, dict):
        return cel.UInt(frozen) if kind == cel_types.UINT and type(frozen) is int else frozen
    value: Json = frozen.get("value")
    match frozen.get(_TYPE):
        case None | "map" as tag:
            entries = value if tag else frozen.items()
            return {thaw(k, inner[0], types): thaw(v, inner[-1], types) for k, v in entries}
        case "double":
            return float(value)
        case "timestamp":
            return cel.Timestamp(value * _NANOS_IN_MICROSECOND)
        case "duration":
            return cel.Duration(value * _NANOS_IN_MICROSECOND)
        case "bytes":
            return base64.b64decode(value)
        case tag if tag in cel.ADDRESS_TYPES:
            return cel.ADDRESS_TYPES[tag].parse(value)
    shape = types.find(frozen[_TYPE])
    assert shape
    return shape.decode(value)
