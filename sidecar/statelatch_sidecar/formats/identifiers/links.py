"""Links and mail addresses in text."""

import re
import string
import unicodedata
from collections.abc import Iterator
from typing import Literal

from statelatch_sidecar.formats.identifiers.characters import QUOTES, SEPARATORS, decoded

LinkKind = Literal["email", "url"]

HOST = r"[\w-]++(?>(?:\.[\w-]++)+)"

# Unicode's own case mapping would turn look-alikes, such as the Kelvin sign, into ASCII letters.
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_EMAIL = re.compile(rf"(?:mailto:)?([\w.%+'=&-]++@{HOST})\.?")
_URL = re.compile(
    rf"(?ai:https?://)?(?P<host>{HOST}|(?<=//)[\w-]++)\.?"
    r"(?P<port>:[0-9]{1,5})?(?P<path>[/?#][^\s\\]*+)?"
)
_IPV4 = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}")

# A token is a stretch of text that is one link or none. After a slash, only a space, a quote, an
# angle bracket or Markdown's `](` ends it, so a host in another link's path is never on its own.
_BRACKETED_DOT = r"[\[({](?:\.|dot)[\])}]"
_PATH = r"[/?#\\](?:(?!\]\()[^\s<>\"`])*"
_TOKEN = re.compile(rf"(?:{_BRACKETED_DOT}|&period;|[^{SEPARATORS}/?#\\])+(?:{_PATH})?|{_PATH}")
_CAPTION = re.compile(r"[A-Za-z-]++[:=](?![/\\])")
_SCHEME = re.compile(r"(?i)\w://|\b(?:https?|javascript|data|file):\S|^[/\\]{2}\w")
_DOT = re.compile(rf"{_BRACKETED_DOT}|[\u3002\uff0e\uff61](?=[A-Za-z])")
_ENDING = re.compile(r"(?<=[\w-])\.([^\W\d_]{2,}+)")
_ESCAPED_BREAK = re.compile(r"\\++n|(\\++)")

# Endings of file names that are not also top-level domains, as `zip`, `md` and `py` are.
_FILE_ENDING = re.compile(
    r"(?ai)csv|docx?|gif|html?|ics|jpe?g|js|json|log|od[pst]|pdf|png|pptx?|rtf|svg|tsv|txt"
    r"|xlsx?|xml|ya?ml"
)

# What stands on each side of a link that is properly enclosed.
_ENCLOSURES = {'""', "``", "<>", "[]", "><", "<"}
# An `@`, or the start of an escape that may stand for one.
_AT_SIGN = re.compile(r"[@\uff20\ufe6b]|&#|&commat")
_HAS_PATH = re.compile(r"[\w.]/")
# Markdown and HTML end a link only at an ASCII space.
_STRETCH = re.compile(r"[^ \t\n\r]++")
_ONE_TOKEN = re.compile(r"[\w./:-]++")
_MORE_OF_A_LINK = re.compile(r"[^\W_]|[/\\]")
# The value of an HTML attribute, or the destination of a Markdown link.
_TARGET = re.compile(
    r"""(?==\s*+"([^"]*+)|=\s*+'([^']*+)|\][(:]\s*+(?:<([^<>]*+)|([^\s()\[\]]*+)))"""
)
_TOKEN_END = re.compile(r"[\s<>\"`]")
_ABSOLUTE = re.compile(r"(?i)https?:|[/\\]{2}")


def normalised_email(value: str) -> str | None:
    """Return an address in lower case, or None if the value is not wholly one."""
    email = _EMAIL.fullmatch(value.translate(_ASCII_LOWER))
    return email[1] if email else None


def normalised_url(value: str) -> str | None:
    """Return a link less its scheme, `www.` and final slash, or None if the value is not one."""
    url = _URL.fullmatch(value)
    if not url:
        return None
    host = url["host"].translate(_ASCII_LOWER)
    if host.count(".") > 1:
        host = host.removeprefix("www.")
    return host + (url["port"] or "") + (url["path"] or "").removesuffix(".").removesuffix("/")


def links_in(text: str) -> Iterator[tuple[LinkKind, str]]:
    """Yield, as written, each link and address that a reader or a program could follow.

    Where programs disagree on a link's end, the longer reading is yielded as well.
    """
    yield from delimited_links(text)
    for stretch in _STRETCH.findall(text):
        if link := _overrunning_link(_with_breaks(stretch)):
            yield "url", link
    for found in _TARGET.finditer(text):
        # A browser keeps a space in a user name, and drops a line break anywhere.
        target = "".join(found.groups("")).strip()
        is_absolute = _ABSOLUTE.match("".join(decoded(target).split()))
        if is_absolute and _TOKEN_END.search(_with_breaks(target)):
            yield "url", target


def delimited_links(text: str) -> Iterator[tuple[LinkKind, str]]:
    """Yield each link and address up to the first character that usually ends one."""
    return ((kind, link) for kind, link, _ in _tokens(_with_breaks(text)))


def without_punctuation(token: str) -> str:
    """Return a link less the sentence's punctuation. A bracket that the link opened stays."""
    token = token.lstrip(QUOTES + "_~:")
    link = token.rstrip(QUOTES + ".,;:!?*_~)]}")
    unclosed = link.count("(") > link.count(")") and token[len(link) :].startswith(")")
    return link + ")" if unclosed else link if "/" in link else re.sub(r"['\u2019]s$", "", link)


def _with_breaks(text: str) -> str:
    """Models often escape a line break twice. Return a text with a space for each such escape."""
    return _ESCAPED_BREAK.sub(lambda escape: escape[1] or " ", text)


def _tokens(text: str) -> Iterator[tuple[LinkKind, str, re.Match[str]]]:
    for found in _TOKEN.finditer(text):
        token = found[0]
        if token.rstrip(".").isalnum() or not _can_be_followed(token):
            continue
        if (caption := _CAPTION.match(token)) and _can_be_followed(token[caption.end() :]):
            token = token[caption.end() :]
        token = without_punctuation(token)
        yield ("email" if "@" in token and "/" not in token else "url"), token, found


def _overrunning_link(stretch: str) -> str | None:
    """Return the first link of a stretch that may run past its token, up to the stretch's end.

    In `https://bank.com"@evil.com`, a browser takes all before the `@` for a user name.
    """
    if _ONE_TOKEN.fullmatch(stretch):
        return None
    last_at_sign = max((found.start() for found in _AT_SIGN.finditer(stretch)), default=-1)
    last_content = max((found.start() for found in _MORE_OF_A_LINK.finditer(stretch)), default=-1)
    for kind, link, found in _tokens(stretch):
        start, end = found.span()
        before, after = stretch[max(start - 1, 0) : start], stretch[end : end + 1]
        is_closed = after.isspace() or before + after in _ENCLOSURES
        has_more_path = "/" in link and last_content >= end and not is_closed
        is_user_name = last_at_sign >= end and not _HAS_PATH.search(link)
        if kind == "url" and (is_user_name or has_more_path):
            return stretch[start:]
    return None


def _can_be_followed(token: str) -> bool:
    """Whether a token has a scheme or a host, once hidden and disguised characters are undone."""
    return any(map(_has_scheme_or_host, {token, decoded(token)}))


def _has_scheme_or_host(token: str) -> bool:
    if not token.isascii():
        letters = unicodedata.normalize("NFKD", token)
        token = "".join(c for c in letters if unicodedata.category(c) not in ("Cf", "Mn", "Mc"))
    token = _DOT.sub(".", token)
    return bool(
        _SCHEME.search(token)
        or _IPV4.search(token)
        or any(not _FILE_ENDING.fullmatch(ending) for ending in _ENDING.findall(token))
    )
