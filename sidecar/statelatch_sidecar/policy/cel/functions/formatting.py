"""`"%s costs %.2f".format([name, price])`, of CEL's strings extension."""

import math
import re
from collections.abc import Mapping

from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.time_values import Duration, Timestamp
from statelatch_sidecar.policy.cel.values import (
    NUMBER,
    Overloads,
    TypeValue,
    UInt,
    Value,
    type_name,
)

_CLAUSE = re.compile(r"%(?:\.(\d+))?(.?)", re.ASCII | re.DOTALL)
_PRECISION_LIMIT = 1000


def _format(template: str, values: list[Value]) -> str:
    unused = values[::-1]

    def expand(clause: re.Match[str]) -> str:
        if clause[0] == "%%":
            return "%"
        if not unused:
            raise EvaluationError("`format` has more clauses than values")
        precision = float(clause[1] or 6)
        if precision > _PRECISION_LIMIT:
            raise EvaluationError(f"`format` gives at most {_PRECISION_LIMIT} digits")
        return _clause(clause[2], int(precision), unused.pop())

    return _CLAUSE.sub(expand, template)


def _clause(verb: str, precision: int, value: Value) -> str:
    kind = type(value)
    match verb:
        case "s":
            return _text(value)
        case "d" if kind in NUMBER:
            return _fixed(value, 6, "f") if kind is float else str(value)
        case "f" | "e" if kind in NUMBER:
            return _fixed(float(value), precision, verb)
        case "b" | "o" | "x" | "X" if kind in (int, UInt) or (kind is bool and verb == "b"):
            return format(int(value), verb)
        case "x" | "X" if kind in (str, bytes):
            digits: str = (value.encode() if kind is str else value).hex()
            return digits.upper() if verb == "X" else digits
    raise EvaluationError(f"a clause of `format` is not valid for {type_name(value)}")


def _fixed(number: float, precision: int, verb: str) -> str:
    if math.isfinite(number):
        return format(number, f".{precision}{verb}")
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def _text(value: Value) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case float():
            return _fixed(value, 6, "g")
        case str() | int() | Duration():
            return str(value)
        case bytes():
            return value.decode()
        case Timestamp():
            return re.sub(r"(\.\d*[1-9])0+Z", r"\1Z", str(value))
        case TypeValue():
            return value.name
        case list():
            return f"[{', '.join(map(_text, value))}]"
        case Mapping():
            entries = sorted((_text(key), _text(member)) for key, member in value.items())
            return "{" + ", ".join(map(": ".join, entries)) + "}"
    raise EvaluationError(f"`format` cannot write {type_name(value)}")


OVERLOADS: Overloads = [("format", [str, list], _format)]
