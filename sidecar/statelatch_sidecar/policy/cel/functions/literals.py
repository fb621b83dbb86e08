"""Making lists, maps and messages. `optional` has the positions that were written with `?`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.time_values import SECOND, Duration, Timestamp
from statelatch_sidecar.policy.cel.values import (
    OptionalValue,
    UInt,
    Value,
    sorted_keys,
    type_name,
)

# Protobuf's messages that CEL reads as their one field, and the default of that field.
_WRAPPERS: dict[str, Value] = {
    "BoolValue": False,
    "BytesValue": b"",
    "DoubleValue": 0.0,
    "FloatValue": 0.0,
    "Int32Value": 0,
    "Int64Value": 0,
    "StringValue": "",
    "UInt32Value": UInt(0),
    "UInt64Value": UInt(0),
    "ListValue": [],
    "Struct": {},
}


def create_list(optional: frozenset[int], *elements: Value) -> list[Value]:
    if not optional:
        return list(elements)
    return [element for _, element in _present(range(len(elements)), elements, optional)]


def create_map(optional: frozenset[int], *keys_then_values: Value) -> dict[Value, Value]:
    """The keys are put in order, which `find_key` relies on."""
    size, entries = len(keys_then_values) // 2, {}
    for key in keys_then_values[:size]:
        if type(key) not in (str, bool, int, UInt):
            raise EvaluationError(f"{type_name(key)} cannot be the key of a map")
    for key, value in _present(keys_then_values[:size], keys_then_values[size:], optional):
        if key in entries:
            raise EvaluationError("duplicate key in map")
        entries[key] = value
    return {key: entries[key] for key in sorted_keys(entries)}


def create_message(
    build: Callable[[Mapping[str, Value]], Value],
    fields: Sequence[str],
    optional: frozenset[int],
    *values: Value,
) -> Value:
    return build(dict(_present(fields, values, optional)))


def build_well_known(full_name: str, fields: Mapping[str, Value]) -> Value:
    """The value that a literal of one of Protobuf's own messages stands for."""
    name, types = full_name.removeprefix("google.protobuf."), set(map(type, fields.values()))
    if name in ("Timestamp", "Duration") and types <= {int}:
        nanos = fields.get("seconds", 0) * SECOND + fields.get("nanos", 0)
        return Timestamp.checked(nanos) if name == "Timestamp" else Duration.checked(nanos)
    if name in _WRAPPERS and types <= {type(_WRAPPERS[name])}:
        return next(iter(fields.values()), _WRAPPERS[name])
    if name == "Value" and len(fields) <= 1:
        return None if "null_value" in fields else next(iter(fields.values()), None)
    raise EvaluationError(f"a {full_name} cannot be made from these fields")


def _present(
    keys: Iterable[Value], values: Iterable[Value], optional: frozenset[int]
) -> Iterator[tuple[Value, Value]]:
    for position, (key, value) in enumerate(zip(keys, values, strict=True)):
        if position not in optional:
            yield key, value
        elif type(value) is not OptionalValue:
            raise EvaluationError(f"expected an optional after `?`, but this is {type_name(value)}")
        elif value.has_value:
            yield key, value.value
