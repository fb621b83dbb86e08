"""JSON that means the same to every reader.

What parsers disagree on (a repeated key, NaN, half a surrogate pair) is refused, so that the value
which is checked is the value which runs. No error quotes the input, which may hold a secret.
"""

import json
import math
import re
from decimal import Decimal
from typing import Any, NoReturn

import msgspec

from statelatch_sidecar.domain.limits import JSON_DEPTH

# CEL cuts a string at NUL, and a lone surrogate has no UTF-8 form.
_UNSAFE_CHARACTER = re.compile("[\0\ud800-\udfff]")
_DOUBLE_DIGITS = 17
TOO_DEEP = f"it nests deeper than {JSON_DEPTH} levels"


class JsonError(ValueError):
    """Well-formed JSON that is ambiguous or past a limit. The message reads "it …"."""


class JsonSyntaxError(JsonError):
    """Text that is not one whole JSON value."""


def parse_json(text: str, *, replace_unsafe: bool = False) -> Any:
    """Parse one JSON value.

    A number written with a point or an exponent comes back as a `Decimal` when it may be an
    integer or has more digits than a double, so that none is lost, and as a `float` otherwise.
    With `replace_unsafe`, NUL and lone surrogates become U+FFFD instead of an error.
    """
    try:
        value = _DECODER.decode(text)
    except JsonError:
        raise
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        raise JsonSyntaxError(f"it is not whole JSON ({problem} at offset {error.pos})") from None
    except RecursionError:
        raise JsonError(TOO_DEEP) from None
    except (ValueError, ArithmeticError):
        raise JsonError("it holds a number that is out of range") from None
    may_be_unsafe = "\\u" in text or (not text.isascii() and _UNSAFE_CHARACTER.search(text))
    if may_be_unsafe or text.count("{") + text.count("[") > JSON_DEPTH:
        return _checked(value, JSON_DEPTH, replace_unsafe)
    return value


def plain(value: Any, *, round_huge: bool = False) -> Any:
    """A parsed value with floats for its decimals, for use where no type says what they are.

    A whole number that a float would change becomes an integer. With `round_huge`, an integer that
    does not fit in 64 bits, which CEL could not hold, becomes a float.
    """
    if isinstance(value, dict):
        return {key: plain(member, round_huge=round_huge) for key, member in value.items()}
    if isinstance(value, list):
        return [plain(element, round_huge=round_huge) for element in value]
    if isinstance(value, Decimal):
        is_exact = Decimal(repr(float(value))) == value or value != int(value)
        value = float(value) if is_exact else int(value)
    huge = round_huge and isinstance(value, int) and 64 < value.bit_length() < 1024
    return float(value) if huge else value


def is_rounded(value: Any) -> bool:
    """Whether `plain` would change a number in a parsed value."""
    if isinstance(value, dict | list):
        return any(map(is_rounded, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Decimal) and Decimal(repr(plain(value))) != value


def exact_text(value: Any) -> str:
    """A parsed value as JSON, with every digit of its numbers."""
    return msgspec.json.Encoder(decimal_format="number").encode(value).decode()


def safe_text(text: str) -> str:
    """The text with U+FFFD for each NUL and lone surrogate."""
    # Most text is ASCII, which these two tests clear far sooner than the pattern does.
    if text.isascii() and "\0" not in text:
        return text
    return _UNSAFE_CHARACTER.sub("\ufffd", text)


def _checked(value: Any, depth_left: int, replace: bool) -> Any:
    if isinstance(value, str):
        if not replace and _UNSAFE_CHARACTER.search(value):
            raise JsonError("it holds a NUL or half a surrogate pair")
        return safe_text(value)
    if not isinstance(value, dict | list):
        return value
    if depth_left == 0:
        raise JsonError(TOO_DEEP)
    if isinstance(value, list):
        return [_checked(element, depth_left - 1, replace) for element in value]
    return _object(
        [(_checked(k, 0, replace), _checked(v, depth_left - 1, replace)) for k, v in value.items()]
    )


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise JsonError("it repeats a key in one object")
    return members


def _number(text: str) -> float | Decimal:
    number = float(text)
    if not math.isfinite(number):
        _not_finite(text)
    return Decimal(text) if number.is_integer() or _is_too_fine(text) else number


def _is_too_fine(text: str) -> bool:
    """Whether a number has more digits than any spelling of a double needs."""
    if len(text) <= _DOUBLE_DIGITS:
        return False
    return len(text.lower().partition("e")[0].replace(".", "").strip("-0")) > _DOUBLE_DIGITS


def _not_finite(_text: str) -> NoReturn:
    raise JsonError("it holds a number that is not finite")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=_number, parse_constant=_not_finite
)
