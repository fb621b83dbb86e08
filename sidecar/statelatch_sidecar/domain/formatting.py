"""Numbers and values as text for a person."""

import json
import re
import unicodedata

_UNSEEN_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
# Letters, marks and spaces that are drawn as nothing, or next to nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2006\u2009\u200a\u2065\u2800\u3164"
    "\ufe00-\ufe0f\uffa0\ufff0-\ufff8\U000e0000-\U000e0fff]"
)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: int) -> str:
    hours, minutes = divmod(seconds // 60, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min" if minutes else f"{seconds} s"


def literal(value: object) -> str:
    """Return a value as readable JSON. The caller must still escape it for a terminal or a page."""
    return json.dumps(value, ensure_ascii=False)


def is_unseen(character: str) -> bool:
    """Whether a character is drawn as nothing, or changes how the text around it is drawn."""
    return unicodedata.category(character) in _UNSEEN_CATEGORIES or bool(_BLANK.match(character))


def visible(line: str) -> str:
    """Return a line with JSON's escape for each character that is unseen or not printable."""
    return "".join(
        each if each.isprintable() and not is_unseen(each) else json.dumps(each)[1:-1]
        for each in line
    )
