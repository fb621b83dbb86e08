"""Noticing damage that SQLite passes over.

It keeps no checksum of a page, so a changed digit reads as another number. And it ends a
write-ahead log at the first damaged frame, as after a crash, which forgets the commits behind it.
"""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from statelatch_sidecar.ledger.store import Damaged, Row, StoreError, damaged_row

_MARKER_NAME = "ledger.db-committed"
_MARKER_DIGITS = 20


def store_error(path: Path, error: sqlite3.Error) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "no such table" in str(error):
        return Damaged(f"{path} is damaged ({error})")
    # Python's own words for this quote the text.
    if str(error).startswith("Could not decode"):
        return Damaged(f"{path} is damaged (it holds text that is not UTF-8)")
    return StoreError(f"{path}: {error}")


def checksums(rows: Iterable[Row]) -> list[bytes]:
    """Return the CRC-32 of each row."""
    return [
        crc32(value or b"", crc32(f"{sequence} {owner} {part} {due_us}".encode())).to_bytes(4)
        for _, sequence, owner, part, value, due_us in rows
    ]


def sound_rows(found: Sequence[Sequence[Any]]) -> list[Row]:
    """Make rows of stored columns that end in a checksum. Raises `Damaged`."""
    rows = [Row(*columns[:-1]) for columns in found]
    for row, checksum, columns in zip(rows, checksums(rows), found, strict=True):
        if checksum != columns[-1]:
            raise damaged_row(row)
    return rows


def row_as_found(columns: Sequence[Any]) -> Row:
    """Make a row for a check that must go on. A damaged row gets a value that no record gives."""
    row = Row._make(columns[:-1])
    return row if checksums([row]) == [columns[-1]] else row._replace(value=b"")


class CommitMarker:
    """The sequence of the last record that was committed, kept outside the database.

    It is written after the commit and never synced, so it may be behind but is never ahead.
    """

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder / _MARKER_NAME, os.O_WRONLY | os.O_CREAT, 0o600)

    def move(self, sequence: int) -> None:
        # The commit stands whether or not this does.
        with suppress(OSError):
            os.pwrite(self._descriptor, b"%0*d\n" % (_MARKER_DIGITS, sequence), 0)

    def close(self) -> None:
        os.close(self._descriptor)


def last_committed(folder: Path) -> int:
    """Return the sequence in a folder's `CommitMarker`, or 0 where it has none, as in a backup."""
    try:
        return int((folder / _MARKER_NAME).read_bytes())
    except (OSError, ValueError):
        return 0


def lost_commits(last: int, committed: int) -> str | None:
    """Describe the loss, if the ledger's last record comes before the last that was committed."""
    if last >= committed:
        return None
    return f"it ends at record {last}, and {_MARKER_NAME} shows that {committed} were committed"
