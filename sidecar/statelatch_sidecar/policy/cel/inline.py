"""The operators that compile to Python's own, without a call.

Static types only choose which form to try. They prove nothing: a typed field may hold a null, and
the checker gives `untyped + 1` the type int. So each form runs behind a test of its arguments'
real types, and whatever fails the test goes to the general function, which also raises the errors.
"""

from collections.abc import Sequence
from typing import NamedTuple

from statelatch_sidecar.policy.cel.time_values import Duration, Timestamp
from statelatch_sidecar.policy.cel.values import INT_MAX, INT_MIN, OptionalValue, UInt
from statelatch_sidecar.policy.cel_types import DYN, CelType


class InlineForm(NamedTuple):
    """Python for a function of `a`, or of `a` and `b`, when these are of the given types."""

    parameters: tuple[type, ...]
    value: str
    # What else must hold for `value` to be right.
    condition: str = ""


_CLASSES: dict[str, type] = {
    "string": str,
    "int": int,
    "double": float,
    "bool": bool,
    "uint": UInt,
    "bytes": bytes,
    "timestamp": Timestamp,
    "duration": Duration,
}
_SCALARS = tuple(_CLASSES.values())
_CLASSES |= {"list": list, "map": dict, "optional_type": OptionalValue}


def _arithmetic(python: str) -> list[InlineForm]:
    no_overflow = f"{INT_MIN} <= (out := {python}) <= {INT_MAX}"
    return [InlineForm((int, int), "out", no_overflow), InlineForm((float, float), python)]


_FORMS: dict[str, list[InlineForm]] = {
    **{
        f"_{symbol}_": [InlineForm((scalar, scalar), f"a {symbol} b") for scalar in _SCALARS]
        for symbol in ("==", "!=", "<", "<=", ">", ">=")
    },
    "_+_": [*_arithmetic("a + b"), *(InlineForm((t, t), "a + b") for t in (str, list))],
    "_-_": _arithmetic("a - b"),
    "_*_": _arithmetic("a * b"),
    "_/_": [
        InlineForm((int, int), "a // b", "a >= 0 and b > 0"),
        InlineForm((float, float), "a / b", "b != 0"),
    ],
    "_%_": [InlineForm((int, int), "a % b", "a >= 0 and b > 0")],
    "!_": [InlineForm((bool,), "not a")],
    "_[_]": [
        InlineForm((dict, str), "a[b]", "b in a"),
        InlineForm((list, int), "a[b]", "0 <= b < len(a)"),
    ],
    # A miss among other kinds is an error. A dict whose first key is a string has no other kind.
    "@in": [
        InlineForm((str, list), "out", "((out := a in b) or {*map(type, b)} <= {str})"),
        InlineForm((int, list), "a in b", "{*map(type, b)} <= {int}"),
        InlineForm((str, dict), "a in b", "type(next(iter(b), a)) is str"),
    ],
    "_[?_]": [InlineForm((dict, str), "OptionalValue(True, a[b])", "b in a")],
    "size": [InlineForm((sized,), "len(a)") for sized in (list, str, dict)],
    "contains": [InlineForm((str, str), "b in a")],
    "startsWith": [InlineForm((str, str), "a.startswith(b)")],
    "endsWith": [InlineForm((str, str), "a.endswith(b)")],
    "hasValue": [InlineForm((OptionalValue,), "a.has_value")],
}


def inline_form(function: str, static_types: Sequence[CelType]) -> InlineForm | None:
    """The first form of a function that its arguments' static types allow."""
    for form in _FORMS.get(function, ()):
        pairs = zip(static_types, form.parameters, strict=True)
        if all(static == DYN or _CLASSES.get(static.name) is taken for static, taken in pairs):
            return form
    return None
