"""The entries of a JSON or JSON Lines file, one at a time.

A recording is read as it was written, flaws included: a repeated key or half a surrogate pair in
a call's params is the engine's to deny, so it must survive the way from the file to `as_written`.
"""

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any, BinaryIO

# The C backend turns half a surrogate pair into "?", which would repair a bad call.
from ijson.backends.python import basic_parse
from ijson.common import IncompleteJSONError, JSONError

from statelatch_sidecar.formats.transcripts.conversation import BadEntry

_CHUNK_BYTES = 64 * 1024
_SAMPLE_LINES = 100
_UNREADABLE = (JSONError, ValueError, ArithmeticError, RecursionError)

_Event = tuple[str, Any]


@dataclass(frozen=True, slots=True)
class JsonEntry:
    """One line of JSON Lines, or one element or top-level value of a JSON document."""

    unit: str
    number: int
    value: Any

    @property
    def place(self) -> str:
        return f"{self.unit} {self.number}"


class _Object(dict[str, Any]):
    """An object that remembers its members as written, repeated keys included."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def read_entries(stream: BinaryIO) -> Iterator[JsonEntry | BadEntry]:
    """Each line of JSON Lines, each element of a JSON list, or each top-level object."""
    stream.seek(0)
    head = stream.read(4)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head:
        yield BadEntry("line 1", "the file is UTF-16 or binary; save it as UTF-8")
        return
    start = stream.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
    edges = list(islice(_line_edges(stream), _SAMPLE_LINES))
    stream.seek(start)
    if _is_json_lines(edges):
        yield from _lines(stream)
    elif edges:
        yield from _document(stream, is_list=edges[0].startswith(b"["))


def parse_leniently(text: str) -> Any:
    """Parse JSON, keeping every digit and repeated key for `as_written`."""
    return json.loads(text, object_pairs_hook=_Object, parse_float=Decimal)


def as_written(value: Any) -> str:
    """An entry's value, or a part of it, as JSON again, with every digit and repeated key."""
    if isinstance(value, dict):
        pairs = value.pairs if isinstance(value, _Object) else value.items()
        members = [f"{as_written(key)}:{as_written(member)}" for key, member in pairs]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join([as_written(element) for element in value]) + "]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def object_at(holder: dict[str, Any], key: str) -> dict[str, Any]:
    """The object under a key, or an empty one if the key holds anything else."""
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def _line_edges(stream: BinaryIO) -> Iterator[bytes]:
    """The first and last byte of each line that is not blank. A line may be the whole file."""
    first = last = b""
    while chunk := stream.readline(_CHUNK_BYTES):
        if text := chunk.strip():
            first, last = first or text[:1], text[-1:]
        if first and chunk.endswith(b"\n"):
            yield first + last
            first = b""
    if first:
        yield first + last


def _is_json_lines(edges: list[bytes]) -> bool:
    """Whether some line looks whole and stands where one document would need a comma.

    Any line will do, so a damaged first line does not decide how the rest is read.
    """
    if len(edges) == 2 and edges[0] in (b"{,", b"{:") and edges[1] == b"{}":
        return True  # A line cut at a separator, and only one line after it to tell by.
    for index, line in enumerate(edges):
        continues = index == 0 or edges[index - 1][-1] in b"[,:"
        is_continued = index == len(edges) - 1 or edges[index + 1][0] in b",]}"
        if line in (b"{}", b"[]") and not (continues and is_continued):
            return True
    return False


def _lines(stream: BinaryIO) -> Iterator[JsonEntry | BadEntry]:
    for number, line in enumerate(stream, start=1):
        try:
            # Files that were joined end to end have a byte-order mark on a later line.
            if text := line.decode("utf-8-sig").rstrip():
                yield JsonEntry("line", number, parse_leniently(text))
        except _UNREADABLE as error:
            column = f" at column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
            yield BadEntry(f"line {number}", _problem(error) + column)


def _document(stream: BinaryIO, *, is_list: bool) -> Iterator[JsonEntry | BadEntry]:
    events = basic_parse(stream, buf_size=_CHUNK_BYTES, multiple_values=not is_list)
    number = 1
    try:
        if is_list:
            next(events)
        for value in _values(events):
            yield JsonEntry("entry", number, value)
            number += 1
        next(events, None)  # Raises if anything follows the list.
    except _UNREADABLE as error:
        yield BadEntry(f"entry {number}", f"{_problem(error)}; the file is read no further")


def _values(events: Iterator[_Event]) -> Iterator[Any]:
    """The values up to the end of the open list or object. An object's keys count as values."""
    for kind, scalar in events:
        if kind == "start_array":
            yield list(_values(events))
        elif kind == "start_map":
            keys_and_values = _values(events)
            yield _Object(list(zip(keys_and_values, keys_and_values, strict=True)))
        elif kind in ("end_array", "end_map"):
            return
        else:
            yield scalar


def _problem(error: Exception) -> str:
    """What is wrong, without the parser's own words, which quote the file."""
    match error:
        case UnicodeDecodeError() | JSONError(args=[UnicodeDecodeError()]):
            return "it is not UTF-8, or is cut off inside a character"
        case IncompleteJSONError():
            return "it is cut off"
        case RecursionError():
            return "it nests too deeply"
        case JSONError() | json.JSONDecodeError():
            return "it is not valid JSON"
    return "it holds a number that is out of range"
