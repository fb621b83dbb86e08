"""The functions of CEL's lists extension, and `sum`."""

from collections.abc import Hashable, Iterable, Mapping
from fractions import Fraction

from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.functions.equality import require_kind
from statelatch_sidecar.policy.cel.values import (
    NUMBER,
    ORDERED,
    MessageValue,
    OptionalValue,
    Overloads,
    Value,
    checked_int,
    kind_of,
    sorted_keys,
)

_RANGE_LIMIT = 1_000_000


def _range(size: int) -> list[int]:
    if not 0 <= size <= _RANGE_LIMIT:
        raise EvaluationError(f"`lists.range` takes a size from 0 to {_RANGE_LIMIT:,}")
    return list(range(size))


def _slice(elements: list[Value], start: int, end: int) -> list[Value]:
    if not 0 <= start <= end <= len(elements):
        raise EvaluationError("the slice is out of the list's bounds")
    return elements[start:end]


def _flatten(elements: list[Value], depth: int = 1) -> list[Value]:
    if depth < 0:
        raise EvaluationError("`flatten` takes no negative depth")
    flat = []
    for element in elements:
        flat += _flatten(element, depth - 1) if depth and type(element) is list else [element]
    return flat


def _distinct(elements: list[Value]) -> list[Value]:
    firsts: dict[Hashable, Value] = {}
    examples: dict[Hashable, Value] = {}
    for element in elements:
        firsts.setdefault(_fingerprint(element, (), examples), element)
    return list(firsts.values())


def _fingerprint(value: Value, place: Hashable, examples: dict[Hashable, Value]) -> Hashable:
    """A key that two values in the same place of their elements share exactly when they are equal.

    `examples` has the first value seen in each place, because another kind there is an error.
    """
    if value is None:
        return None
    require_kind(value, examples.setdefault(place, value))
    parts: Iterable[tuple[Hashable, Value]]
    match value:
        case list():
            parts = enumerate(value)
        case Mapping():
            parts = (((kind_of(key), key), value[key]) for key in sorted_keys(value))
        case MessageValue(message, members):
            fields = message.cel_fields.values()
            parts = ((field.key, field.read(members)) for field in fields if field.is_set(members))
        case OptionalValue(has_value, inner):
            parts = [(has_value, inner)]
        case _:
            # NaN equals nothing, not even itself.
            return value if value == value else object()
    return tuple((key, _fingerprint(part, (place, key), examples)) for key, part in parts)


def _sort_by(elements: list[Value], keys: list[Value]) -> list[Value]:
    types = set(map(type, keys))
    if len(types) > 1 or not types <= {*NUMBER, *ORDERED}:
        raise EvaluationError("sorting needs values of one type that has an order")
    if len(keys) > 1 and any(key != key for key in keys):
        raise EvaluationError("NaN cannot be sorted")
    return [elements[index] for index in sorted(range(len(keys)), key=keys.__getitem__)]


def _sum(numbers: list[Value]) -> int | float:
    # A list whose type is not known until now may turn out to hold doubles.
    if float in _number_types(numbers):
        return _sum_doubles(numbers)
    return checked_int(sum(numbers))


def _sum_doubles(numbers: list[Value]) -> float:
    """Add numbers as the decimals that they are written as, so that 0.1 and 0.2 make 0.3."""
    _number_types(numbers)
    try:
        return float(sum(Fraction(repr(number)) for number in numbers))
    except (ValueError, OverflowError):
        raise EvaluationError("sum needs finite numbers") from None


def _number_types(numbers: list[Value]) -> set[type]:
    if not (types := set(map(type, numbers))).issubset(NUMBER):
        raise EvaluationError("sum needs finite numbers")
    return types


OVERLOADS: Overloads = [
    ("distinct", [list], _distinct),
    ("flatten", [list], _flatten),
    ("flatten", [list, int], _flatten),
    ("lists.range", [int], _range),
    ("reverse", [list], lambda elements: elements[::-1]),
    ("slice", [list, int, int], _slice),
    ("sort", [list], lambda elements: _sort_by(elements, elements)),
    ("@sortByAssociatedKeys", [list, list], _sort_by),
    ("sum", [list], _sum),
    ("@sum_doubles", [list], _sum_doubles),
]
