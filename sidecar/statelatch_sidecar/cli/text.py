"""Text for a terminal."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum


class Colour(IntEnum):
    BOLD = 1
    DIM = 2
    RED = 31
    GREEN = 32
    YELLOW = 33


def printable(text: str) -> str:
    """Return one line, in which a model's or a user's text cannot act on the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def coloured(text: str, colour: Colour | None) -> str:
    if colour is None or not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{colour}m{text}\x1b[0m"


def heading(title: str) -> str:
    return coloured(printable(title), Colour.BOLD)


def labelled(**values: str | Iterable[str]) -> Iterator[str]:
    """Yield an aligned line for each value that is not empty. A label may have several values."""
    rows = [
        ("" if index else label.replace("_", " "), line)
        for label, value in values.items()
        for index, line in enumerate([value] if isinstance(value, str) else value)
        if line
    ]
    width = max((len(label) for label, _ in rows), default=0)
    return (f"  {label:{width}}  {printable(line)}" for label, line in rows)


def section(title: str, lines: Iterable[str]) -> list[str]:
    """Return the lines under their heading, or nothing if there are no lines."""
    body = list(lines)
    return ["", heading(title), *body] if body else []


def table(rows: Sequence[Sequence[str | int]]) -> str:
    """Return rows as a table. The first row names the columns, and numbers align to the right."""
    cells = [[f"{c:,}" if isinstance(c, int) else printable(c) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [str.rjust if isinstance(cell, int) else str.ljust for cell in rows[-1]]
    lines = ([aligns[i](cell, widths[i]) for i, cell in enumerate(row)] for row in cells)
    return "\n".join("  ".join(line).rstrip() for line in lines)
