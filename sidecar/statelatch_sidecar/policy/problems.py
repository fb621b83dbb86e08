"""What is wrong with a policy, and where."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class Problem(NamedTuple):
    """One error in a policy, at a line and a column that both count from 1."""

    file: str
    line: int
    column: int
    message: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class PolicyError(Exception):
    """Everything that is wrong with a policy, in the order of its files."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


class SettingError(Exception):
    """A `--set` that does not fit the policy."""


def closest(word: str, known: Iterable[str]) -> str | None:
    """Return the known name that the word is most likely a misspelling of, or None."""
    by_folded = {name.casefold(): name for name in sorted(known)}
    matches = difflib.get_close_matches(word[:100].casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown word: the likely name, or else the choices."""
    names = list(known)
    if match := closest(word, names):
        return f"did you mean `{match}`?"
    return f"expected {listing(names, 'or')}" if names else "none is declared"


def listing(names: Iterable[str], last: str = "and", *, limit: int = 20) -> str:
    """Return the names in backticks, joined as in a sentence. Past `limit` they are counted."""
    quoted = [f"`{name}`" for name in names]
    if len(quoted) > limit:
        quoted[limit:] = [f"{len(quoted) - limit} more"]
    return f" {last} ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))
