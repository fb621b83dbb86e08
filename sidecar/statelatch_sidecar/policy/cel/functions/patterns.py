"""Regular expressions. They are RE2's, so a match takes time in proportion to the text."""

from functools import lru_cache
from typing import Any

import re2

from statelatch_sidecar.policy.cel.errors import ArgumentError
from statelatch_sidecar.policy.cel.values import Overloads


@lru_cache(maxsize=256)
def regex(pattern: str) -> Any:
    """Compile a pattern, or raise `ArgumentError`."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise ArgumentError("the pattern is not valid RE2") from None


def written_regex(pattern: str) -> Any:
    """Compile a policy's pattern. One that lost its word boundary would silently never match."""
    if "\b" in pattern:
        advice = "keep `\\b` out of YAML's double quotes, and in an expression use a raw string"
        raise ArgumentError(f"the pattern holds a backspace; {advice}")
    return regex(pattern)


def _extract(text: str, pattern: str) -> str:
    compiled = regex(pattern)
    match = compiled.search(text.encode())
    return ((match and match.group(1 if compiled.groups else 0)) or b"").decode()


OVERLOADS: Overloads = [
    ("extract", [str, str], _extract),
    # RE2 works on bytes, and would spend time on turning offsets back into characters.
    ("matches", [str, str], lambda text, pattern: bool(regex(pattern).search(text.encode()))),
]
