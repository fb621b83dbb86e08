"""The addresses, links and accounts that a tool might take from a param, whole or not."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

from statelatch_sidecar.formats.identifiers.accounts import IBAN_LENGTHS, is_iban, with_plain_gaps
from statelatch_sidecar.formats.identifiers.characters import decoded
from statelatch_sidecar.formats.identifiers.links import HOST, without_punctuation
from statelatch_sidecar.formats.identifiers.whole import IdentifierKind, identifiers_in, normalised

# How many encodings are undone, and how many links are followed into one another's paths.
_DEPTH = 3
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


def mentioned_in(text: str) -> Iterator[tuple[IdentifierKind, str]]:
    """Yield, once each, the values of `identifiers_in` and all that a tool might cut out or decode.

    The output is at most in proportion to the text. It is never cut short, since padding could
    then hide a value.
    """
    seen = set()
    for reading in _readings(text):
        for key in _mentions(reading):
            if key not in seen:
                seen.add(key)
                yield key


def _readings(text: str) -> list[str]:
    """Return a text as written and at each depth of decoding, both whole and cut into values."""
    # A query is cut before it is decoded, so an encoded `&` stays inside its value.
    layers = [text, text.replace("&", " ")]
    for _ in range(_DEPTH):
        layers += [_unescaped(layer) for layer in layers[-2:]]
    pieces = [cut.sub(" ", layer) for layer in dict.fromkeys(layers) for cut in _CUTS]
    return list(dict.fromkeys(layers + pieces))


def _unescaped(text: str) -> str:
    text = _UNICODE_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text.replace("\\/", "/"))
    return unicodedata.normalize("NFKC", decoded(text))


def _mentions(text: str) -> Iterator[tuple[IdentifierKind, str]]:
    yield from identifiers_in(text)
    candidates: dict[IdentifierKind, Iterator[str]] = {
        "email": _emails(text),
        "url": _urls(text, _DEPTH),
        "account": _accounts(with_plain_gaps(text)),
    }
    for kind, spellings in candidates.items():
        for spelling in dict.fromkeys([text, *spellings]):
            if value := normalised(kind, spelling):
                yield kind, value


def _emails(text: str) -> Iterator[str]:
    """Yield each domain with every mailbox that could stand before it, as in `to=ann@bank.com`."""
    previous_end = 0
    for domain in _DOMAIN.finditer(text):
        earliest = max(previous_end, domain.start() - _LONGEST_MAILBOX)
        for start in _MAILBOX_START.finditer(text, earliest, domain.start()):
            yield text[start.start() : domain.end()]
        previous_end = domain.start() + 1


def _urls(text: str, depth: int) -> Iterator[str]:
    for url in _URL.finditer(text):
        yield from (url[0], without_punctuation(url[0]))
        if depth and url["path"]:
            yield from _urls(url["path"], depth - 1)


def _accounts(text: str) -> Iterator[str]:
    for pattern in _ACCOUNTS:
        for account in pattern.findall(text):
            # A tool that stores a number drops its leading zeros.
            yield from (account.replace(".", ""), account.lstrip("0"))
    for number in _EXPONENTIAL.findall(text):
        yield str(int(Decimal(number)))
    for longest in dict.fromkeys(_IBAN_START.findall(re.sub(r"[\s.+-]", "", text))):
        yield from filter(is_iban, (longest[:length] for length in IBAN_LENGTHS))
