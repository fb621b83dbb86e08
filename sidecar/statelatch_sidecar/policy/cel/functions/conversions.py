"""`int()`, `string()` and the other conversions. They take less than Python's, such as no `1_0`."""

import math
import re
from decimal import Decimal

from statelatch_sidecar.formats.strict_json import JsonError, parse_json, plain
from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.time_values import SECOND, Duration, Timestamp
from statelatch_sidecar.policy.cel.values import (
    ANY,
    INT_MIN,
    NUMBER,
    Overloads,
    TypeValue,
    UInt,
    Value,
    checked_int,
    checked_uint,
    type_name,
)

_INT = re.compile(r"\s*[+-]?\d{1,1000}\s*", re.ASCII)
_UINT = re.compile(r"\s*\+?\d{1,1000}\s*", re.ASCII)
_DOUBLE = re.compile(
    r"\s*[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)\s*", re.ASCII | re.IGNORECASE
)
_BOOLS = {
    **dict.fromkeys(("1", "t", "true", "TRUE", "True"), True),
    **dict.fromkeys(("0", "f", "false", "FALSE", "False"), False),
}


def _spelling(pattern: re.Pattern[str], text: str, name: str) -> str:
    if not pattern.fullmatch(text):
        raise EvaluationError(f"cannot convert string to {name}")
    return text


def _bool(text: str) -> bool:
    if text not in _BOOLS:
        raise EvaluationError("cannot convert string to bool")
    return _BOOLS[text]


def _truncated(number: float, *, signed: bool) -> int:
    if not (INT_MIN < number < 2**63 if signed else 0 <= number < 2**64):
        raise EvaluationError("the double is out of an integer's range")
    return int(number)


def _double_text(number: float) -> str:
    """The shortest digits that read back as the number, with an exponent where `%g` has one."""
    if not math.isfinite(number):
        return repr(number)
    digits = Decimal(repr(number)).normalize()
    if -4 <= digits.adjusted() < 6:
        return f"{digits:f}"
    return f"{digits.scaleb(-digits.adjusted()):f}e{digits.adjusted():+03}"


def _from_json(text: str) -> Value:
    try:
        return _in_range(plain(parse_json(text)))
    except JsonError as error:
        raise EvaluationError(f"`json.decode` refuses the text: {error}") from None


def _in_range(value: Value) -> Value:
    if type(value) is int:
        checked_int(value)
    elif type(value) in (list, dict):
        for member in value.values() if type(value) is dict else value:
            _in_range(member)
    return value


OVERLOADS: Overloads = [
    ("bool", [bool], bool),
    ("bool", [str], _bool),
    ("bytes", [bytes], bytes),
    ("bytes", [str], str.encode),
    ("double", [NUMBER], float),
    ("double", [str], lambda text: float(_spelling(_DOUBLE, text, "double"))),
    ("duration", [Duration], lambda duration: duration),
    ("duration", [str], Duration.parse),
    ("int", [(int, UInt, bool)], lambda number: checked_int(int(number))),
    ("int", [float], lambda number: _truncated(number, signed=True)),
    ("int", [str], lambda text: checked_int(int(_spelling(_INT, text, "int")))),
    ("int", [Timestamp], lambda time: time.nanos // SECOND),
    ("json.decode", [str], _from_json),
    ("string", [(str, int, UInt, Timestamp, Duration)], str),
    ("string", [bool], lambda truth: str(truth).lower()),
    ("string", [bytes], bytes.decode),
    ("string", [float], _double_text),
    ("timestamp", [Timestamp], lambda time: time),
    ("timestamp", [int], lambda seconds: Timestamp.checked(seconds * SECOND)),
    ("timestamp", [str], Timestamp.parse),
    ("type", [ANY], lambda value: TypeValue(type_name(value))),
    ("uint", [(int, UInt)], checked_uint),
    ("uint", [float], lambda number: UInt(_truncated(number, signed=False))),
    ("uint", [str], lambda text: checked_uint(int(_spelling(_UINT, text, "uint")))),
]
