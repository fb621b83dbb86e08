"""Reaching into a message, a map or a list. On an optional, each reaches into the value."""

from collections.abc import Callable, Mapping

from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.functions.equality import KEY, find_key
from statelatch_sidecar.policy.cel.values import (
    ANY,
    NO_VALUE,
    NUMBER,
    MessageField,
    MessageValue,
    OptionalValue,
    Overloads,
    Value,
    class_of,
    sorted_keys,
    type_name,
)


def _select(operand: Value, name: str) -> Value:
    if class_of(operand) is dict:
        return _entry(operand, name)
    if type(operand) is OptionalValue:
        return _select_optional(operand, name)
    return _field(operand, name).read(operand.members)


def _has(operand: Value, name: str) -> bool:
    if class_of(operand) is dict:
        return name in operand
    if type(operand) is OptionalValue:
        return operand.has_value and _has(operand.value, name)
    return _field(operand, name).is_set(operand.members)


def _select_optional(operand: Value, name: str) -> OptionalValue:
    if not _has(operand, name):
        return NO_VALUE
    while type(operand) is OptionalValue:
        operand = operand.value
    return OptionalValue(True, _select(operand, name))


def _field(message: Value, name: str) -> MessageField:
    if type(message) is not MessageValue or name not in message.type.cel_fields:
        raise EvaluationError(f"{type_name(message)} has no field `{name}`")
    return message.type.cel_fields[name]


def _entry(entries: Mapping[Value, Value], key: Value) -> Value:
    if (found := find_key(entries, key)) is None:
        raise EvaluationError("key not found in map")
    return entries[found]


def _element(elements: list[Value], index: float) -> Value:
    if not (found := _index_optional(elements, index)).has_value:
        raise EvaluationError("index out of bounds")
    return found.value


def _index_optional(operand: Value, key: Value) -> OptionalValue:
    if type(operand) is OptionalValue:
        return _index_optional(operand.value, key) if operand.has_value else NO_VALUE
    if class_of(operand) is dict and type(key) in KEY:
        found = find_key(operand, key)
        return NO_VALUE if found is None else OptionalValue(True, operand[found])
    if type(operand) is list and type(key) in NUMBER and key % 1 == 0:
        return OptionalValue(True, operand[int(key)]) if 0 <= key < len(operand) else NO_VALUE
    raise EvaluationError(f"{type_name(operand)} cannot be indexed by this {type_name(key)}")


def keys(entries: Value) -> list[Value]:
    """What a macro iterates over, when its range is not a list."""
    if class_of(entries) is not dict:
        raise EvaluationError(f"expected a list or a map, but this is {type_name(entries)}")
    return sorted_keys(entries)


# By the mode of a `Select`.
SELECTIONS: dict[str, Callable[[Value, str], Value]] = {
    "value": _select,
    "has": _has,
    "optional": _select_optional,
}

OVERLOADS: Overloads = [
    ("_[_]", [dict, KEY], _entry),
    ("_[_]", [list, NUMBER], _element),
    ("_[_]", [OptionalValue, ANY], _index_optional),
    ("_[?_]", [ANY, ANY], _index_optional),
    ("size", [(str, bytes, list, dict)], len),
]
