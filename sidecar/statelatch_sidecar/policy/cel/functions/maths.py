"""The functions of CEL's math extension."""

import math
import operator
from collections.abc import Callable
from functools import partial

from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.values import (
    INT_MIN,
    NUMBER,
    UINT_MAX,
    Overloads,
    UInt,
    Value,
    checked_int,
)


def _extreme(name: str, choose: Callable[..., Value]) -> Overloads:
    """The macros `math.least` and `math.greatest` pass one number, two, or a list."""

    def of_list(numbers: list[Value]) -> Value:
        if not numbers or not set(map(type, numbers)).issubset(NUMBER):
            raise EvaluationError("`math.least` and `math.greatest` need at least one number")
        return choose(numbers)

    return [
        (name, [NUMBER], lambda number: number),
        (name, [NUMBER, NUMBER], choose),
        (name, [list], of_list),
    ]


def _rounded(to_integer: Callable[[float], int], number: float) -> float:
    return math.copysign(to_integer(number), number) if math.isfinite(number) else number


def _half_away_from_zero(number: float) -> int:
    fraction, whole = math.modf(abs(number))
    return int(whole) + (fraction >= 0.5)


def _sign(number: Value) -> Value:
    return number if number != number else type(number)((number > 0) - (number < 0))


def _bitwise(operation: Callable[..., int], first: int, *others: int) -> int:
    """Work on the 64 bits of a number, and give the result the number's type."""
    bits = operation(first & UINT_MAX, *others) & UINT_MAX
    return UInt(bits) if type(first) is UInt else (bits ^ -INT_MIN) + INT_MIN


def _shift(operation: Callable[[int, int], int], number: int, places: int) -> int:
    if places < 0:
        raise EvaluationError("a shift cannot be negative")
    return _bitwise(operation, number, min(places, 64))


OVERLOADS: Overloads = [
    *_extreme("math.@min", min),
    *_extreme("math.@max", max),
    ("math.abs", [int], lambda number: checked_int(abs(number))),
    ("math.abs", [(UInt, float)], lambda number: type(number)(abs(number))),
    ("math.sign", [NUMBER], _sign),
    ("math.sqrt", [NUMBER], lambda number: math.sqrt(number) if number >= 0 else math.nan),
    ("math.ceil", [float], partial(_rounded, math.ceil)),
    ("math.floor", [float], partial(_rounded, math.floor)),
    ("math.round", [float], partial(_rounded, _half_away_from_zero)),
    ("math.trunc", [float], partial(_rounded, math.trunc)),
    ("math.isFinite", [float], math.isfinite),
    ("math.isInf", [float], math.isinf),
    ("math.isNaN", [float], math.isnan),
    *(("math.bitAnd", [kind, kind], partial(_bitwise, operator.and_)) for kind in (int, UInt)),
    *(("math.bitOr", [kind, kind], partial(_bitwise, operator.or_)) for kind in (int, UInt)),
    *(("math.bitXor", [kind, kind], partial(_bitwise, operator.xor)) for kind in (int, UInt)),
    ("math.bitNot", [(int, UInt)], partial(_bitwise, operator.invert)),
    ("math.bitShiftLeft", [(int, UInt), int], partial(_shift, operator.lshift)),
    ("math.bitShiftRight", [(int, UInt), int], partial(_shift, operator.rshift)),
]
