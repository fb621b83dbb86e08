"""The words of a text, and where among them a name can start and end."""

import re
import unicodedata
from collections.abc import Iterator

from statelatch_sidecar.formats.identifiers.characters import QUOTES, SEPARATORS

BREAK = ""
"""Stands between two words that no name may span."""

# These two endings are words of their own, so "Ann's" also holds "Ann", and "Inc." holds "Inc".
_POSSESSIVE, _DOT = "'s", "."

_WORD = re.compile(rf"[^{SEPARATORS}]++")
_AROUND_WORDS = QUOTES + ".:!?-"
_SENTENCE_END = re.compile(r"[.!?;\n]")
_ABBREVIATION = re.compile(r"[A-Z][a-z]?|Mrs")
_NAME_SUFFIX = re.compile(r"(?ai)bros|co|corp|inc|jr|llc|ltd|plc|sr")
_PRONOUN = re.compile(r"I(?:'\w+)?")
# Words whose capital, at the start of a sentence, does not make them part of the name that follows.
# Any other word might be. Verbs that are also first names, such as "mark" and "bill", are left out.
_OPENER = re.compile(
    r"(?ai)add|allow|also|and|answer|approve|ask|assign|at|block|book|but|buy|call|can|cancel|cc"
    r"|change|charge|check|choose|compare|confirm|contact|copy|could|create|dear|delete|did|dm|does"
    r"|e-?mail|find|for|forward|from|get|give|has|have|hello|help|hey|hi|if|in|include|inform"
    r"|introduce|invite|is|it|join|let|mail|make|meet|message|move|notify|now|offer|ok|open|order"
    r"|pay|phone|pick|ping|please|put|read|refund|reimburse|remind|remove|rent|repay|reply|reserve"
    r"|schedule|search|see|select|send|set|share|show|take|tell|text|thanks?|that|then|to|transfer"
    r"|try|update|use|visit|warn|when|wire|with|write|yes"
)


def words(text: str) -> list[str]:
    """Return the words of prose in lower case, with `BREAK` between its sentences and lines."""
    return [_lower(word) for word, _ in _spaced_words(text)]


def value_words(value: str) -> list[str]:
    """Return the words of a value that is taken whole. Nothing but letter case is lost.

    A part that `words` would alter is kept in square brackets, which no word of prose has. A value
    with such a part therefore equals only the same value. No word is empty or holds a space.
    """
    parts, found = value.split(" "), []
    for index, part in enumerate(parts):
        stem, is_last = part.removesuffix(_DOT), index == len(parts) - 1
        is_abbreviation = _NAME_SUFFIX.fullmatch(stem) if is_last else _ABBREVIATION.fullmatch(stem)
        if stem != part and len(parts) > 1 and is_abbreviation:
            found += [_lower(stem), _DOT]
        elif (own := words(part)) and "".join(own) == _lower(part):
            found += own
        else:
            found.append(f"[{_lower(part)}]")
    return found


def barred_ends(text: str) -> set[int]:
    """Return the indexes in `words(text)` before which a name may not end.

    They are those of capitalised words that directly follow another, and of a dot between the two.
    """
    return {index for _, joined in _joints(list(_spaced_words(text))) for index in joined}


def barred_starts(text: str) -> set[int]:
    """Return the indexes in `words(text)` at which a name may not start.

    They are those of `barred_ends`, less a word that follows a sentence's opener: "Add Charlie".
    """
    spaced = list(_spaced_words(text))
    openers, is_opening = set(), True
    for index, (word, gap) in enumerate(spaced):
        is_opening = is_opening or word == BREAK or ":" in gap
        if is_opening and _OPENER.fullmatch(word):
            openers.add(index)
        elif word != _POSSESSIVE and any(map(str.isalpha, word)):
            is_opening = False
    return {index for first, joined in _joints(spaced) if first not in openers for index in joined}


def literals(text: str) -> list[str]:
    """Return the tokens of prose as written, less the quotes and punctuation around them.

    What stands inside quotes is kept whole. So is a final `!`, which ends many passwords.
    """
    tokens = (token.lstrip("(").rstrip(".,;:?)") for token in text.split())
    unquoted = (re.sub(rf"^[{QUOTES}]|[{QUOTES}]!?$", "", token) for token in tokens)
    return [token for token in unquoted if token]


def _lower(word: str) -> str:
    """Return a word in lower case. A look-alike capital, such as the Kelvin sign, stays."""
    if word.isascii():
        return word.lower()
    return "".join(c.lower() if c.lower().upper() == c else c for c in word)


def _spaced_words(text: str) -> Iterator[tuple[str, str]]:
    """Yield each word as written, or `BREAK`, with the text between it and the word before."""
    text = unicodedata.normalize("NFC", text).replace("\u2019", "'")
    previous, end = "", 0
    for found in _WORD.finditer(text):
        word = found[0].strip(_AROUND_WORDS)
        if not word:
            continue
        start = found.end() - len(found[0].lstrip(_AROUND_WORDS))
        gap = text[end:start]
        if gap == ". " and _ABBREVIATION.fullmatch(previous):
            gap = " "
            if not _NAME_SUFFIX.fullmatch(previous):
                yield _DOT, ""
        if previous and _SENTENCE_END.search(gap):
            yield BREAK, ""
        yield word.removesuffix(_POSSESSIVE), gap
        previous, end = word, start + len(word)
        if word.endswith(_POSSESSIVE):
            yield _POSSESSIVE, ""
        elif text.startswith(_DOT, end) and _NAME_SUFFIX.fullmatch(word):
            yield _DOT, ""


def _joints(spaced: list[tuple[str, str]]) -> Iterator[tuple[int, list[int]]]:
    """For two capitalised words in a row, yield the first's index and the indexes that go on."""
    for index, (word, gap) in enumerate(spaced):
        if index and gap.isspace() and _is_capitalised(word):
            between = spaced[index - 1][0]
            first = index - 2 if between in (_DOT, _POSSESSIVE) else index - 1
            if _is_capitalised(spaced[first][0]):
                yield first, [index - 1, index] if between == _DOT else [index]


def _is_capitalised(word: str) -> bool:
    return word[:1].isupper() and not _PRONOUN.fullmatch(word)
