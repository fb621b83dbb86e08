"""Text that looks like other text, with which a model could have something else approved."""

import re
import unicodedata

_UNSEEN_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
# Letters, marks and spaces that are drawn as nothing, or next to nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2006\u2009\u200a\u2065\u2800\u3164"
    "\ufe00-\ufe0f\uffa0\ufff0-\ufff8\U000e0000-\U000e0fff]"
)
# Persian, the Indic scripts and emoji need these, but never after ASCII, nor in a long run.
_SHAPING = "\u200c\u200d\ufe0e\ufe0f"
_PIECE = re.compile(f"([^\x00-\x7f{_SHAPING}])([{_SHAPING}]{{1,2}})|[^\n\t -~]")
_GREEK_OR_CYRILLIC = re.compile("[\u0370-\u052f]")


def visible(text: str) -> str:
    """With the code of each character that hides or reverses text."""
    return _PIECE.sub(lambda piece: _seen(piece[0][0]) + (piece[2] or ""), text)


def mixes_alphabets(text: str) -> bool:
    """Whether one word has Latin letters beside those of an alphabet that has their twins."""
    return any(
        _GREEK_OR_CYRILLIC.search(word) and re.search("[A-Za-z]", word) for word in text.split()
    )


def _seen(character: str) -> str:
    unseen = unicodedata.category(character) in _UNSEEN_CATEGORIES or _BLANK.match(character)
    return f"\\u{{{ord(character):x}}}" if unseen else character
