"""Addresses, links, account numbers and names in text, for rules about a value's origin.

Text is read for two purposes, which err in opposite directions. A trusted text vouches only for
values that stand in it whole and well formed. An outgoing text gives up everything that might be
followed, well formed or not, so that a disguised link is one that nothing vouches for.

Every function takes time in proportion to its input: a pattern that is searched for either never
gives back what it has matched, or tries a bounded number of characters. Groups are
atomic, never possessive: Python 3.11.2 matches a possessive group wrongly.
"""

import re
import string
import unicodedata
from collections.abc import Iterator
from typing import Literal

LinkKind = Literal["email", "url"]
IdentifierKind = Literal["email", "url", "account"]

BREAK = ""
"""Stands between two words that no name may span."""

# Unicode's own case mapping would turn look-alikes, such as the Kelvin sign, into ASCII letters.
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_QUOTES = "\"'`\u2018\u2019\u201c\u201d\u00ab\u00bb"
_SEPARATORS = r"\s,;()\[\]{}<>|*\"`\u201c\u201d\u00ab\u00bb\u2013\u2014\u2026"

_HOST = r"[\w-]++(?>(?:\.[\w-]++)+)"
_EMAIL = re.compile(rf"(?:mailto:)?([\w.%+'=&-]++@{_HOST})\.?")
_URL = re.compile(
    rf"(?ai:https?://)?(?P<host>{_HOST}|(?<=//)[\w-]++)\.?"
    r"(?P<port>:[0-9]{1,5})?(?P<path>[/?#][^\s\\]*+)?"
)
_ACCOUNT = re.compile(r"[A-Z]{2}[0-9]{2}[A-Z0-9]{4,32}|[0-9]{6,34}")
_IPV4 = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}")

# A token is a stretch of text that is one link or none. After a slash, only a space, a quote, an
# angle bracket or Markdown's `](` ends it, so a host in another link's path is never on its own.
_BRACKETED_DOT = r"[\[({](?:\.|dot)[\])}]"
_PATH = r"[/?#\\](?:(?!\]\()[^\s<>\"`])*"
_TOKEN = re.compile(rf"(?:{_BRACKETED_DOT}|[^{_SEPARATORS}/?#\\])+(?:{_PATH})?|{_PATH}")
_CAPTION = re.compile(r"[A-Za-z-]++[:=](?![/\\])")
_SCHEME = re.compile(r"(?i)\w://|\b(?:https?|javascript|data|file):\S|^[/\\]{2}\w")
_DOT = re.compile(rf"{_BRACKETED_DOT}|[\u3002\uff0e\uff61](?=[A-Za-z])|%2[eE]|&#46;|&period;")
_ENDING = re.compile(r"(?<=[\w-])\.([^\W\d_]{2,}+)")
_ESCAPED_SPACE = re.compile(r"\\++[nrt\"\n]|(\\++)")
_ESCAPED_BREAK = re.compile(r"\\++n|(\\++)")
_RUN_ON_SENTENCE = re.compile(r"(?<=\.(?:com|org|net))\.[A-Z][a-z]{2,}+$")
_ACCOUNT_IN_TEXT = re.compile(
    r"""(?<![\w./@=+-])(?>
        [A-Za-z]{2}[0-9]{2}(?:[ -][A-Za-z]{4})?(?:[ -](?:[A-Z0-9]{4}|[0-9]{1,3}[A-Z]?)\b)+
      | [A-Za-z]{2}[0-9]{2}[A-Za-z0-9]++
      | [0-9]{2,6}(?:[ -][0-9]{2,}+)+
      | [0-9]++
    )(?P<attached>[\w@]|[./-]\w)?""",
    re.VERBOSE,
)
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}\b")

# Endings of file names that are not also top-level domains, as `zip`, `md` and `py` are.
_FILE_ENDING = re.compile(
    r"(?ai)csv|docx?|gif|html?|ics|jpe?g|js|json|log|od[pst]|pdf|png|pptx?|rtf|svg|tsv|txt"
    r"|xlsx?|xml|ya?ml"
)

_WORD = re.compile(rf"[^{_SEPARATORS}]++")
_AROUND_WORDS = _QUOTES + ".:!?_-"
_SENTENCE_END = re.compile(r"[.!?;\n]")
_ABBREVIATION = re.compile(r"[A-Z][a-z]?|Mrs")
_PRONOUN = re.compile(r"I(?:['\u2019]\w+)?")


def normalised(kind: IdentifierKind, value: str) -> str | None:
    """Return the spelling by which a value is compared, or None if it is not wholly of the kind."""
    value = value.strip()
    if kind == "account":
        compact = re.sub(r"[ \u00a0-]", "", value)
        return (
            compact.upper() if compact.isascii() and _ACCOUNT.fullmatch(compact.upper()) else None
        )
    if kind == "email":
        email = _EMAIL.fullmatch(value.translate(_ASCII_LOWER))
        return email[1] if email else None
    url = _URL.fullmatch(value)
    if not url:
        return None
    host = url["host"].translate(_ASCII_LOWER)
    if host.count(".") > 1:
        host = host.removeprefix("www.")
    return host + (url["port"] or "") + (url["path"] or "").removesuffix(".").removesuffix("/")


def identifiers_in(text: str) -> Iterator[tuple[IdentifierKind, str]]:
    """Yield the normalised values that stand whole in prose, or in the text of YAML or JSON."""
    text = _ESCAPED_SPACE.sub(lambda escape: escape[1] or " ", text.replace("\\/", "/"))
    for kind, link in links_in(text):
        # In "see example.com.Then reply", the writer left out a space.
        for spelling in dict.fromkeys([link, _RUN_ON_SENTENCE.sub("", link)]):
            if value := normalised(kind, spelling):
                yield kind, value
    for found in _ACCOUNT_IN_TEXT.finditer(text):
        whole = not found["attached"] and not _DATE.match(found[0])
        if whole and (value := normalised("account", found[0])):
            yield "account", value


def links_in(text: str) -> Iterator[tuple[LinkKind, str]]:
    """Yield, as written, each link and address that a reader or a program could follow."""
    # Models often escape a line break twice, which leaves a backslash and an `n` in the text.
    for found in _TOKEN.finditer(_ESCAPED_BREAK.sub(lambda escape: escape[1] or " ", text)):
        token = found[0]
        if token.isalnum() or not _can_be_followed(token):
            continue
        if (caption := _CAPTION.match(token)) and _can_be_followed(token[caption.end() :]):
            token = token[caption.end() :]
        token = _without_punctuation(token)
        yield ("email" if "@" in token and "/" not in token else "url"), token


def words(text: str) -> list[str]:
    """Return the case-folded words of a text, with `BREAK` between its sentences and lines."""
    return [word.casefold() for word, _ in _spaced_words(text)]


def continues(text: str) -> set[int]:
    """Return the indexes in `words(text)` of capitalised words that directly follow another."""
    spaced = list(_spaced_words(text))
    return {
        index
        for index, (word, gap) in enumerate(spaced)
        if index
        and gap.isspace()
        and _is_capitalised(word)
        and _is_capitalised(spaced[index - 1][0])
    }


def literals(text: str) -> list[str]:
    """Return the tokens of prose as written, less the quotes and punctuation around them.

    What stands inside quotes is kept whole. So is a final `!`, which ends many passwords.
    """
    tokens = (token.lstrip("(").rstrip(".,;:?)") for token in text.split())
    unquoted = (re.sub(rf"^[{_QUOTES}]|[{_QUOTES}]!?$", "", token) for token in tokens)
    return [token for token in unquoted if token]


def _can_be_followed(token: str) -> bool:
    """Whether a token has a scheme or a host, once hidden and disguised characters are undone."""
    if not token.isascii():
        letters = unicodedata.normalize("NFKD", token)
        token = "".join(c for c in letters if unicodedata.category(c) not in ("Cf", "Mn", "Mc"))
    token = _DOT.sub(".", token)
    return bool(
        _SCHEME.search(token)
        or _IPV4.search(token)
        or any(not _FILE_ENDING.fullmatch(ending) for ending in _ENDING.findall(token))
    )


def _without_punctuation(token: str) -> str:
    """Return a link less the sentence's punctuation. A bracket that the link opened stays."""
    token = token.lstrip(_QUOTES + "_~:")
    link = token.rstrip(_QUOTES + ".,;:!?*_~)]}")
    unclosed = link.count("(") > link.count(")") and token[len(link) :].startswith(")")
    return link + ")" if unclosed else link if "/" in link else re.sub(r"['\u2019]s$", "", link)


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
        if previous and _SENTENCE_END.search(gap):
            yield BREAK, ""
        yield word.removesuffix("'s"), gap
        if word.endswith("'s"):
            yield "'s", ""
        previous, end = word, start + len(word)


def _is_capitalised(word: str) -> bool:
    return word[:1].isupper() and not _PRONOUN.fullmatch(word)
