"""Text that looks like other text, with which a model could have something else approved."""

import re

from statelatch_sidecar.domain.formatting import is_unseen

# Persian, the Indic scripts and emoji need these, but never after ASCII, nor in a long run.
_SHAPING = "\u200c\u200d\ufe0e\ufe0f"
_PIECE = re.compile(f"([^\x00-\x7f{_SHAPING}])([{_SHAPING}]{{1,2}})|[^\n\t -~]")
_GREEK_OR_CYRILLIC = re.compile("[\u0370-\u052f]")
# The letters of those alphabets that are drawn like Latin ones.
_LATIN_TWINS = frozenset(
    "\u0391\u0392\u0395\u0396\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a5\u03a7\u03b1"
    "\u03b9\u03bd\u03bf\u03c1\u03c5\u03f2\u03f3\u03f9\u0405\u0406\u0408\u0410\u0412\u0415\u041a"
    "\u041c\u041d\u041e\u0420\u0421\u0422\u0423\u0425\u0430\u0435\u043e\u0440\u0441\u0443\u0445"
    "\u0455\u0456\u0458\u04ae\u04bb\u04c0\u04cf\u0501\u051a\u051b\u051c\u051d"
)


def visible(text: str) -> str:
    """Return the text, with a code in place of each character that hides or reverses text."""
    return _PIECE.sub(lambda piece: _seen(piece[0][0]) + (piece[2] or ""), text)


def passes_for_latin(text: str) -> bool:
    """Return whether the text has Greek or Cyrillic letters that a reader would take for Latin.

    That is so if a word mixes them with Latin letters. It is also so if a word has only twins of
    Latin letters, unless the rest of the text shows that it is written in that alphabet.
    """
    words = [word for word in text.split() if _GREEK_OR_CYRILLIC.search(word)]
    if any(re.search("[A-Za-z]", word) for word in words):
        return True
    return bool(words) and _LATIN_TWINS.issuperset(_GREEK_OR_CYRILLIC.findall(text))


def _seen(character: str) -> str:
    return f"\\u{{{ord(character):x}}}" if is_unseen(character) else character
