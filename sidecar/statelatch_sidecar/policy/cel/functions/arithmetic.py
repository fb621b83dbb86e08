"""Arithmetic and ordering. Integers never wrap, and their division truncates toward zero."""

import math
import operator
from collections.abc import Callable

from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.values import (
    NUMBER,
    ORDERED,
    Overloads,
    UInt,
    checked_int,
    checked_uint,
)


def quotient(dividend: int, divisor: int) -> int:
    if divisor == 0:
        raise EvaluationError("divide by zero")
    magnitude = abs(dividend) // abs(divisor)
    return magnitude if (dividend < 0) == (divisor < 0) else -magnitude


def _remainder(dividend: int, divisor: int) -> int:
    if divisor == 0:
        raise EvaluationError("modulus by zero")
    whole = quotient(dividend, divisor)
    # The least int over -1 overflows, and in CEL so does its remainder.
    return dividend - divisor * (whole if type(dividend) is UInt else checked_int(whole))


def _divide_doubles(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


def _on_integers(name: str, operation: Callable[[int, int], int]) -> Overloads:
    return [
        (name, [int, int], lambda a, b: checked_int(operation(a, b))),
        (name, [UInt, UInt], lambda a, b: checked_uint(operation(a, b))),
    ]


def _ordering(name: str, compare: Callable[..., bool]) -> Overloads:
    return [(name, [kind, kind], compare) for kind in (NUMBER, *ORDERED)]


OVERLOADS: Overloads = [
    *_on_integers("_+_", operator.add),
    *_on_integers("_-_", operator.sub),
    *_on_integers("_*_", operator.mul),
    *_on_integers("_/_", quotient),
    *_on_integers("_%_", _remainder),
    *(("_+_", [kind, kind], operator.add) for kind in (float, str, bytes, list)),
    ("_-_", [float, float], operator.sub),
    ("_*_", [float, float], operator.mul),
    ("_/_", [float, float], _divide_doubles),
    ("-_", [int], lambda number: checked_int(-number)),
    ("-_", [float], operator.neg),
    ("!_", [bool], operator.not_),
    *_ordering("_<_", operator.lt),
    *_ordering("_<=_", operator.le),
    *_ordering("_>_", operator.gt),
    *_ordering("_>=_", operator.ge),
]
