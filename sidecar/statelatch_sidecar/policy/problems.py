"""What is wrong with a policy, and where."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class Problem(NamedTuple):
    file: str
    line: int
    column: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}"


class PolicyError(Exception):
    """Everything that is wrong with a policy, in the order of its files."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


def closest(word: str, known: Iterable[str]) -> str | None:
    by_folded = {name.casefold(): name for name in sorted(known)}
    matches = difflib.get_close_matches(word[:100].casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the likely one, or else the choices."""
    names = list(known)
    if match := closest(word, names):
        return f"did you mean `{match}`?"
    return f"expected {listing(names, 'or')}" if names else "none is declared"


def listing(names: Iterable[str], last: str = "and", *, most: int = 20) -> str:
    """Names in backticks, joined as in a sentence."""
    quoted = [f"`{name}`" for name in names]
    if len(quoted) > most:
        quoted[most:] = [f"{len(quoted) - most} more"]
    return f" {last} ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))
