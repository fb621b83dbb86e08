"""Noticing damage that SQLite passes over.

It keeps no checksum of a page, so a changed digit reads as another number. And it ends a
write-ahead log at the first damaged frame, as after a crash, which forgets the commits behind it.
"""

import os
import sqlite3
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from statelatch_sidecar.ledger.store import Damaged, Row, StoreError, damaged_row

MARK_NAME = "ledger.db-committed"
_MARK_DIGITS = 20


def store_error(path: Path, error: sqlite3.Error) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "no such table" in str(error):
        return Damaged(f"{path} is damaged ({error})")
    # Python's own words for this quote the text.
    if str(error).startswith("Could not decode"):
        return Damaged(f"{path} is damaged (it holds text that is not UTF-8)")
    return StoreError(f"{path}: {error}")


def checksum(row: Row) -> bytes:
    name = f"{row.sequence} {row.owner} {row.part} {row.due_us}"
    return zlib.crc32(row.value or b"", zlib.crc32(name.encode())).to_bytes(4)


def sound_row(columns: Sequence[Any]) -> Row:
    """Of a row's columns and its checksum."""
    row = Row._make(columns[:-1])
    if checksum(row) != columns[-1]:
        raise damaged_row(row)
    return row


def row_as_found(columns: Sequence[Any]) -> Row:
    """For a check of all rows, which must go on. A damaged one has a value that no record gives."""
    row = Row._make(columns[:-1])
    return row if checksum(row) == columns[-1] else row._replace(value=b"")


class CommitMarker:
    """The sequence of the last record that was committed, kept outside the database.

    It is written after the commit and never synced, so it may be behind but is never ahead.
    """

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder / MARK_NAME, os.O_WRONLY | os.O_CREAT, 0o600)

    def move(self, sequence: int) -> None:
        # The commit stands whether or not this does.
        with suppress(OSError):
            os.pwrite(self._descriptor, b"%0*d\n" % (_MARK_DIGITS, sequence), 0)

    def close(self) -> None:
        os.close(self._descriptor)


def marked(folder: Path) -> int:
    """0 where there is no mark, as in a backup."""
    try:
        return int((folder / MARK_NAME).read_bytes())
    except (OSError, ValueError):
        return 0


def lost_commits(last: int, committed: int) -> str | None:
    if last >= committed:
        return None
    return f"it ends at record {last}, and {MARK_NAME} shows that {committed} were committed"
