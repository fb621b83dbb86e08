"""`==`, `!=` and `in`, for which values of different kinds are an error.

In standard CEL, `"1" != 1` holds, so a guard such as `!(params.id in [1, 2])` would pass a value
that the tool then reads as 1.
"""

from collections.abc import Iterator, Mapping

from statelatch_sidecar.policy.cel.addresses import ADDRESSES
from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.values import (
    ANY,
    NUMBER,
    ORDERED,
    MessageValue,
    OptionalValue,
    Overloads,
    TypeValue,
    Value,
    class_of,
    kind_of,
    sorted_keys,
    type_name,
)

KEY = (str, bool, *NUMBER)
_SCALARS = frozenset([*NUMBER, *ORDERED, *ADDRESSES, TypeValue])


def equal(left: Value, right: Value) -> bool:
    """Whether two values are equal. Different kinds in the same place of both are an error."""
    if left is None or right is None:
        return left is right
    if type(left) is not type(right) or type(left) not in _SCALARS:
        require_kind(left, right)
    if type(left) in _SCALARS:
        return bool(left == right)
    if class_of(left) in (list, dict) and len(left) != len(right):
        return False
    # No early end: whether there is an error must not depend on the order of a map's entries.
    return False not in [equal(*pair) for pair in _pairs(left, right)]


def _pairs(left: Value, right: Value) -> Iterator[tuple[Value, Value]]:
    """The pairs that must all be equal for two containers of one kind and size to be."""
    if type(left) is list:
        yield from zip(left, right, strict=True)
    elif type(left) is OptionalValue:
        yield left.has_value, right.has_value
        yield left.value, right.value
    elif type(left) is MessageValue:
        for field in left.type.cel_fields.values():
            is_set = field.is_set(left.members), field.is_set(right.members)
            yield (field.read(left.members), field.read(right.members)) if all(is_set) else is_set
    else:
        entries = {key: right[key] for key in sorted_keys(right)}
        for key in sorted_keys(left):
            yield (True, False) if find_key(entries, key) is None else (left[key], entries[key])


def find_key(entries: Mapping[Value, Value], key: Value) -> Value:
    """The key as a map holds it, or None. A miss among a dict's keys of another kind is an error.

    The keys of any other mapping are not looked at. `require_kind` stands in for that.
    """
    if type(entries) is dict and entries:
        # A map with keys of several kinds is a literal, and is sorted, so its ends show that.
        first, last = next(iter(entries)), next(reversed(entries))
        if type(first) is not type(last):
            _contains(key, list(entries))  # For its error alone.
        elif type(key) is not type(first):
            require_kind(key, first)
    if type(key) is float:
        if not key.is_integer():
            return None
        key = int(key)
    return key if key in entries else None


def require_kind(value: Value, example: Value) -> None:
    """Raise unless a value can be compared with the example."""
    if kind_of(value) != kind_of(example):
        raise EvaluationError(f"{type_name(value)} cannot be compared with {type_name(example)}")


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


OVERLOADS: Overloads = [
    ("_==_", [ANY, ANY], equal),
    ("_!=_", [ANY, ANY], lambda left, right: not equal(left, right)),
    ("@in", [ANY, list], _contains),
    ("@in", [KEY, dict], lambda key, entries: find_key(entries, key) is not None),
]
