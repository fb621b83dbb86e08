"""CEL's functions on strings, with those of its strings extension. Positions count code points."""

import operator
from string import ascii_lowercase, ascii_uppercase

from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.values import Overloads, Value

_LENGTH_LIMIT = 16 << 20

_TO_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
_TO_UPPER = str.maketrans(ascii_lowercase, ascii_uppercase)
_ESCAPES = str.maketrans(
    {raw: f"\\{letter}" for raw, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}
)
# Unicode's White_Space. Python's `strip()` would also take the separators from U+001C to U+001F.
_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def _position(text: str, index: int) -> int:
    if not 0 <= index <= len(text):
        raise EvaluationError("index out of range")
    return index


def _substring(text: str, start: int, end: int) -> str:
    if _position(text, start) > _position(text, end):
        raise EvaluationError("a substring ends before it starts")
    return text[start:end]


def _last_index(text: str, part: str, start: int) -> int:
    return text.rfind(part, 0, _position(text, start) + len(part))


def _split(text: str, separator: str, limit: int = -1) -> list[str]:
    """At most `limit` parts, unless that is negative. An empty separator parts the characters."""
    if limit == 0:
        return []
    if separator:
        return text.split(separator, limit - 1 if limit > 0 else -1)
    last = max(min(limit, len(text)) if limit > 0 else len(text), 1) - 1
    return [*text[:last], text[last:]]


def _join(parts: list[Value], separator: str = "") -> str:
    if not set(map(type, parts)) <= {str}:
        raise EvaluationError("`join` needs a list of strings")
    _limit_length(sum(map(len, parts)) + len(separator) * (len(parts) - 1))
    return separator.join(parts)


def _replace(text: str, old: str, new: str, limit: int = -1) -> str:
    count = text.count(old) if limit < 0 else min(text.count(old), limit)
    _limit_length(len(text) + count * (len(new) - len(old)))
    return text.replace(old, new, count)


def _limit_length(length: int) -> None:
    """`join` and `replace` multiply the lengths of their arguments, which a model may choose."""
    if length > _LENGTH_LIMIT:
        raise EvaluationError(f"the result would be longer than {_LENGTH_LIMIT:,} characters")


OVERLOADS: Overloads = [
    ("charAt", [str, int], lambda text, index: text[_position(text, index) : index + 1]),
    ("contains", [str, str], operator.contains),
    ("endsWith", [str, str], str.endswith),
    ("indexOf", [str, str], str.find),
    ("indexOf", [str, str, int], lambda text, part, start: text.find(part, _position(text, start))),
    ("join", [list], _join),
    ("join", [list, str], _join),
    ("lastIndexOf", [str, str], str.rfind),
    ("lastIndexOf", [str, str, int], _last_index),
    ("lowerAscii", [str], lambda text: text.translate(_TO_LOWER)),
    ("replace", [str, str, str], _replace),
    ("replace", [str, str, str, int], _replace),
    ("reverse", [str], lambda text: text[::-1]),
    ("split", [str, str], _split),
    ("split", [str, str, int], _split),
    ("startsWith", [str, str], str.startswith),
    ("strings.quote", [str], lambda text: f'"{text.translate(_ESCAPES)}"'),
    ("substring", [str, int], lambda text, start: _substring(text, start, len(text))),
    ("substring", [str, int, int], _substring),
    ("trim", [str], lambda text: text.strip(_SPACE)),
    ("upperAscii", [str], lambda text: text.translate(_TO_UPPER)),
]
