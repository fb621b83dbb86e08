"""Regular expressions. They are RE2's, so a match takes time in proportion to the text."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import re2

from statelatch_sidecar.policy.cel.errors import ArgumentError, EvaluationError
from statelatch_sidecar.policy.cel.values import Overloads

_MATCH_LIMIT = 10_000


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


def single_group(compiled: Any) -> Any:
    """Return a compiled pattern, unless it has several groups."""
    if compiled.groups > 1:
        raise ArgumentError("the pattern has more than one group; write the others as `(?:…)`")
    return compiled


def _matches(text: str, compiled: Any) -> Iterator[Any]:
    """Each match in turn. As in Go, an empty match right after another does not count."""
    end = -1
    for count, match in enumerate(compiled.finditer(text)):
        if count == _MATCH_LIMIT:
            raise EvaluationError(f"a pattern may match {_MATCH_LIMIT:,} times")
        if match.end() != end:
            yield match
        end = match.end()


def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    matches = islice(_matches(text, regex(pattern)), limit if limit >= 0 else None)
    return [match.group() for match in matches]


def _extract_all(text: str, pattern: str) -> list[str]:
    compiled = single_group(regex(pattern))
    found = [match.group(compiled.groups) for match in _matches(text, compiled)]
    return list(filter(None, found)) if compiled.groups else found


def _extract(text: str, pattern: str) -> str:
    compiled = regex(pattern)
    match = compiled.search(text.encode())
    return ((match and match.group(1 if compiled.groups else 0)) or b"").decode()


OVERLOADS: Overloads = [
    ("extract", [str, str], _extract),
    ("find", [str, str], lambda text, pattern: "".join(_find_all(text, pattern, 1))),
    ("findAll", [str, str], _find_all),
    ("findAll", [str, str, int], _find_all),
    ("regex.extractAll", [str, str], _extract_all),
    # RE2 works on bytes, and would spend time on turning offsets back into characters.
    ("matches", [str, str], lambda text, pattern: bool(regex(pattern).search(text.encode()))),
]
