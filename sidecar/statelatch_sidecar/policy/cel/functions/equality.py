"""`==`, `!=` and `in`, for which values of different kinds are an error.

In standard CEL, `"1" != 1` holds, so a guard such as `!(params.id in [1, 2])` would pass a value
that the tool then reads as 1.
"""

from collections.abc import Iterator

from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.values import (
    ANY,
    NUMBER,
    MessageValue,
    OptionalValue,
    Overloads,
    Value,
    kind_of,
    sorted_keys,
    type_name,
)

KEY = (str, bool, *NUMBER)
_CONTAINERS = (list, dict, MessageValue, OptionalValue)


def equal(left: Value, right: Value) -> bool:
    """Whether two values are equal. Different kinds in the same place of both are an error."""
    if left is None or right is None:
        return left is right
    if kind_of(left) != kind_of(right):
        raise _different_kinds(left, right)
    if type(left) not in _CONTAINERS:
        return bool(left == right)
    # No early end: whether there is an error must not depend on the order of a map's entries.
    return False not in [equal(*pair) for pair in _pairs(left, right)]


def _pairs(left: Value, right: Value) -> Iterator[tuple[Value, Value]]:
    """The pairs that must all be equal for two containers of one kind to be."""
    if type(left) is list:
        yield len(left), len(right)
        yield from zip(left, right, strict=False)
    elif type(left) is dict:
        yield len(left), len(right)
        for key in sorted_keys(left):
            yield (left[key], right[key]) if has_key(right, key) else (True, False)
    elif type(left) is OptionalValue:
        yield left.has_value, right.has_value
        yield left.value, right.value
    else:
        for field in left.type.cel_fields.values():
            is_set = field.is_set(left.members), field.is_set(right.members)
            yield (field.read(left.members), field.read(right.members)) if all(is_set) else is_set


def has_key(entries: dict[Value, Value], key: Value) -> bool:
    """Whether a map has a key. A miss among keys of another kind is an error."""
    if type(key) is str and key in entries:
        return True
    # A map with keys of several kinds is a literal, and is sorted, so its ends show that.
    kind = kind_of(key)
    for end in (next(iter(entries), key), next(reversed(entries), key)):
        if kind_of(end) != kind:
            return _contains(key, list(entries))
    return key in entries


def _contains(wanted: Value, elements: list[Value]) -> bool:
    if type(wanted) in (str, int) and set(map(type, elements)) <= {type(wanted)}:
        return wanted in elements
    first_error = None
    for element in elements:
        try:
            if equal(wanted, element):
                return True
        except EvaluationError as error:
            first_error = first_error or error
    if first_error:
        raise first_error
    return False


def _different_kinds(left: Value, right: Value) -> EvaluationError:
    return EvaluationError(f"{type_name(left)} cannot be compared with {type_name(right)}")


OVERLOADS: Overloads = [
    ("_==_", [ANY, ANY], equal),
    ("_!=_", [ANY, ANY], lambda left, right: not equal(left, right)),
    ("@in", [ANY, list], _contains),
    ("@in", [KEY, dict], lambda key, entries: has_key(entries, key)),
]
