"""Overwriting the copies of deleted rows that SQLite leaves in a ledger's files.

`secure_delete` zeroes a row where it is deleted. Two kinds of copy outlast that: old pages in the
write-ahead log, and what a row left behind when it moved between pages. The second kind lies in the
unallocated region of a b-tree page (https://sqlite.org/fileformat2.html#b_tree_pages), which SQLite
never reads. `VACUUM` clears it, but needs twice the file's room and stops every decision until it
ends. So a wipe zeroes those regions itself, a slice of the file at a time, between commits.
"""

import os
import sqlite3
import struct
from pathlib import Path

from statelatch_sidecar.domain.limits import MIB

SLICE_BYTES = 16 * MIB
# This file exists from before an erasure's commit until the ledger is wiped.
WIPE_FLAG = "ledger.db-erasing"

# By the first byte of a b-tree page, the size of its header.
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
# Any other page starts with a page number or with zeros. Below this, that first byte is 0 or 1.
_MAX_PAGES = 1 << 25
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
_READER_WAIT_MS = 50


class LogInUse(Exception):
    """A reader needs the write-ahead log, so the log cannot be emptied yet."""


class Wipe:
    """One pass over a file. Its methods block, and need the writer to be idle."""

    def __init__(self, writer: sqlite3.Connection, path: Path, descriptor: int) -> None:
        self._writer, self._descriptor = writer, descriptor
        self._log = path.with_name(f"{path.name}-wal")
        self._next_page = 1
        # A commit may give a page that is not yet wiped the number of a page that is.
        self._written: set[int] = set()

    def step(self) -> bool:
        """Wipe the next slice, and the pages written since the last. Return whether it is done.

        Raises `LogInUse`. The caller must keep SQLite from checkpointing between two steps.
        """
        self._writer.rollback()
        page_bytes, page_count = self._pragma("page_size"), self._pragma("page_count")
        self._written.update(self._logged_pages(page_bytes))
        self._empty_log()
        if page_count >= _MAX_PAGES or self._pragma("auto_vacuum"):
            # A page's first byte does not tell its kind here.
            self._writer.execute("VACUUM")
            self._empty_log()
            return True
        end = min(self._next_page + SLICE_BYTES // page_bytes, page_count + 1)
        for number in sorted(self._written.union(range(self._next_page, end))):
            if number <= page_count:
                self._wipe_page((number - 1) * page_bytes, page_bytes)
        self._next_page, self._written = end, set()
        # A cached page would be written back as it was.
        self._writer.execute("PRAGMA shrink_memory")
        os.fsync(self._descriptor)
        return end > page_count

    def _pragma(self, name: str) -> int:
        return int(self._writer.execute(f"PRAGMA {name}").fetchall()[0][0])

    def _logged_pages(self, page_bytes: int) -> list[int]:
        with self._log.open("rb") as log:
            size_bytes = os.fstat(log.fileno()).st_size
            frames = range(_LOG_HEADER_BYTES, size_bytes, _FRAME_HEADER_BYTES + page_bytes)
            numbers = (int.from_bytes(os.pread(log.fileno(), 4, start)) for start in frames)
            return list(filter(None, numbers))

    def _empty_log(self) -> None:
        wait_ms = self._pragma("busy_timeout")
        self._pragma(f"busy_timeout = {_READER_WAIT_MS}")
        try:
            if self._pragma("wal_checkpoint(TRUNCATE)"):
                raise LogInUse
        finally:
            self._pragma(f"busy_timeout = {wait_ms}")

    def _wipe_page(self, offset: int, page_bytes: int) -> None:
        page = os.pread(self._descriptor, page_bytes, offset)
        if header_bytes := _HEADER_BYTES.get(page[0]):
            cell_count, cells_start = struct.unpack_from(">HH", page, 3)
            start = header_bytes + 2 * cell_count
            unallocated = page[start : cells_start or page_bytes]
            if unallocated != (zeros := bytes(len(unallocated))):
                os.pwrite(self._descriptor, zeros, offset + start)
