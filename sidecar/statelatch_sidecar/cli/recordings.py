"""Reading files of recorded conversations, with progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.formats.transcripts import (
    BadEntry,
    Conversation,
    RecordedCall,
    read_conversations,
)

_PROGRESS_INTERVAL_S = 0.1
_LOGGED_PROGRESS_INTERVAL_S = 5.0


@dataclass
class Unjudged:
    """What the recordings hold that a replay does not judge."""

    # The entries, and parts of entries, that could not be read.
    unread: int = 0
    built_in_calls: int = 0
    has_no_calls: bool = False

    @property
    def is_finding(self) -> bool:
        """Whether the replay may have missed calls that a sidecar would decide."""
        return bool(self.unread or self.has_no_calls)

    def lines(self) -> Iterator[str]:
        if self.unread:
            yield f"{self.unread:,} could not be read or judged; each is named on standard error."
        if self.built_in_calls:
            calls = count(self.built_in_calls, "call")
            yield f"Not judged: {calls} to tools that the model's vendor runs."
        if self.has_no_calls:
            yield "Nothing was judged: no tool call was found in the recordings."


def print_each(
    paths: list[Path],
    lines_of: Callable[[Conversation], Iterable[str]],
    verb: str = "replayed",
    progress: "Progress | None" = None,
) -> Unjudged:
    """Print the lines of each conversation, and name on standard error what cannot be read."""
    for path in paths:
        if not path.is_file():
            advice = "; a pipe cannot be read twice, so save it first" if path.is_fifo() else ""
            raise Stop(f"{path} is not a file{advice}")
    unjudged, progress = Unjudged(has_no_calls=True), progress or Progress(sys.stderr)
    for path in paths:
        for entry in _read(path, progress, verb):
            if isinstance(entry, BadEntry):
                unjudged.unread += 1
                progress.clear()
                print(printable(f"{path}: {entry.place}: {entry.problem}"), file=sys.stderr)
                continue
            unjudged.built_in_calls += entry.built_in_calls
            if any(isinstance(step, RecordedCall) for step in entry.steps):
                unjudged.has_no_calls = False
            try:
                progress.print(list(lines_of(entry)))
            except CallError as error:
                raise Stop(f"{error}, using --attribute NAME=VALUE") from None
    progress.clear()
    return unjudged


def _read(path: Path, progress: "Progress", verb: str) -> Iterator[Conversation | BadEntry]:
    size_bytes = max(path.stat().st_size, 1)
    with path.open("rb") as stream:

        def show_share_read() -> None:
            progress.show(f"{path.name}: {stream.tell() / size_bytes:.0%} read")

        for number, entry in enumerate(read_conversations(stream, path.name, show_share_read), 1):
            yield entry
            progress.show(f"{path.name}: {number:,} {verb}")


class Progress:
    """A line that rewrites itself on a terminal, and an occasional one in a log."""

    def __init__(self, stream: TextIO, *, in_logs: bool = True) -> None:
        self._stream = stream
        self._live = stream.isatty()
        self._shows = self._live or in_logs
        self._interval_s = _PROGRESS_INTERVAL_S if self._live else _LOGGED_PROGRESS_INTERVAL_S
        self._next_time = time.monotonic() + (0 if self._live else self._interval_s)

    def show(self, text: str) -> None:
        if self._shows and time.monotonic() >= self._next_time:
            self._next_time = time.monotonic() + self._interval_s
            self.clear()
            print(printable(text), end="" if self._live else "\n", file=self._stream, flush=True)

    def print(self, lines: list[str]) -> None:
        """Print on standard output, after clearing the progress line."""
        if lines:
            self.clear()
            print(*lines, sep="\n", flush=True)

    def clear(self) -> None:
        if self._live:
            print("\r\x1b[K", end="", file=self._stream, flush=True)
