"""The characters that delimit values in text, and the escapes that can hide them."""

import html
import re
from urllib.parse import unquote

QUOTES = "\"'`\u2018\u2019\u201c\u201d\u00ab\u00bb"
SEPARATORS = r"\s,;()\[\]{}<>|*\"`\u201c\u201d\u00ab\u00bb\u2013\u2014\u2026"
"""The inside of a regular expression's character class."""

# `html.unescape` raises an error on a number of thousands of digits.
_ENTITY = re.compile(r"&#0*+([0-9]{1,7});?|&#[xX][0-9A-Fa-f]++;?|&[A-Za-z]{2,32};")


def decoded(text: str) -> str:
    """Return a text with one layer of HTML's entities and of percent-encoding undone."""
    if "&" not in text and "%" not in text:
        return text
    return unquote(_ENTITY.sub(lambda e: html.unescape(f"&#{e[1]};" if e[1] else e[0]), text))
