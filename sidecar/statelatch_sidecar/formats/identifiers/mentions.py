"""The addresses, links and accounts that a tool might take from a param, whole or not."""

import re
import unicodedata
from collections.abc import Callable, Container, Iterator
from decimal import Decimal

from statelatch_sidecar.formats.identifiers.accounts import IBAN_LENGTHS, is_iban, with_plain_gaps
from statelatch_sidecar.formats.identifiers.characters import decoded
from statelatch_sidecar.formats.identifiers.links import HOST, without_punctuation
from statelatch_sidecar.formats.identifiers.whole import IdentifierKind, identifiers_in, normalised

# How many encodings are undone, and how many links are followed into one another's paths.
_DEPTH = 3
_PLAIN_WORDS = re.compile(r"[A-Za-z_ ]*+")
_MAY_HIDE = re.compile(r"[&%\\\x80-\U0010ffff]")
_UNICODE_ESCAPE = re.compile(r"\\u([0-9A-Fa-f]{4})")
# Where a tool might cut a param into values, from few places to many.
_CUTS = [re.compile(cut) for cut in (r"[&]", r"[&+,;|#'()\[\]{}]", r"[^\w.@-]")]
_URL = re.compile(
    rf"(?<![\w-])(?:(?:(?ai:https?://))?{HOST}|(?ai:https?://)[\w-]++)"
    r"(?::[0-9]{1,5})?(?P<path>[/?#][^\s\\<>\"`]*+)?"
)
_DOMAIN = re.compile(rf"@{HOST}")
_LONGEST_MAILBOX = 64
_MAILBOX_START = re.compile(r"(?<![\w.-])[\w.%+'=&-]|(?<=[_.-])(?<![^\W_].)\w")
_ACCOUNTS = [
    re.compile(pattern)
    for pattern in (
        r"[0-9]++",
        r"[0-9](?>(?:[ .-]*+[0-9])*)",
        r"[A-Za-z]{2}[0-9]{2}[A-Za-z0-9]*+",
    )
]
_IBAN_START = re.compile(r"(?=([A-Za-z]{2}[0-9]{2}[A-Za-z0-9]{11,30}))")
_EXPONENTIAL = re.compile(r"(?<![0-9])[0-9]{1,34}(?:\.[0-9]{1,34})?[eE]\+?[0-9]{1,2}")


def mentioned_in(
    text: str, kinds: Container[str] = ("email", "url", "account")
) -> set[tuple[IdentifierKind, str]]:
    """Return the values of `identifiers_in`, and all that a tool might cut out or decode.

    The output is at most in proportion to the text. It is never cut short, since padding could
    then hide a value.
    """
    if _PLAIN_WORDS.fullmatch(text):
        return set()
    layers = _layers(text)
    found = {key for layer in layers for key in identifiers_in(layer) if key[0] in kinds}
    readings = layers | {cut.sub(" ", layer) for layer in layers for cut in _CUTS}
    for kind, find in _FINDERS.items():
        if kind in kinds:
            spellings = readings.union(*map(find, readings))
            found.update((kind, value) for each in spellings if (value := normalised(kind, each)))
    return found


def _layers(text: str) -> set[str]:
    """Return a text as written and at each depth of decoding."""
    # A query is cut before it is decoded, so an encoded `&` stays inside its value.
    layers = [text, text.replace("&", " ")]
    for _ in range(_DEPTH if _MAY_HIDE.search(text) else 0):
        layers += [_unescaped(layer) for layer in layers[-2:]]
    return set(layers)


def _unescaped(text: str) -> str:
    text = _UNICODE_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text.replace("\\/", "/"))
    return unicodedata.normalize("NFKC", decoded(text))


def _emails(text: str) -> Iterator[str]:
    """Yield each domain with every mailbox that could stand before it, as in `to=ann@bank.com`."""
    previous_end = 0
    for domain in _DOMAIN.finditer(text):
        earliest = max(previous_end, domain.start() - _LONGEST_MAILBOX)
        for start in _MAILBOX_START.finditer(text, earliest, domain.start()):
            yield text[start.start() : domain.end()]
        previous_end = domain.start() + 1


def _urls(text: str, depth: int = _DEPTH) -> Iterator[str]:
    for url in _URL.finditer(text):
        yield from (url[0], without_punctuation(url[0]))
        if depth and url["path"]:
            yield from _urls(url["path"], depth - 1)


def _accounts(text: str) -> Iterator[str]:
    text = with_plain_gaps(text)
    for pattern in _ACCOUNTS:
        for account in pattern.findall(text):
            # A tool that stores a number drops its leading zeros.
            yield from (account.replace(".", ""), account.lstrip("0"))
    for number in _EXPONENTIAL.findall(text):
        yield str(int(Decimal(number)))
    for longest in dict.fromkeys(_IBAN_START.findall(re.sub(r"[\s.+-]", "", text))):
        yield from filter(is_iban, (longest[:length] for length in IBAN_LENGTHS))


_FINDERS: dict[IdentifierKind, Callable[[str], Iterator[str]]] = {
    "email": _emails,
    "url": _urls,
    "account": _accounts,
}
