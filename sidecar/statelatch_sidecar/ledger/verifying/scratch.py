"""What a check of the ledger remembers, kept on disk so that its memory does not grow."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger.sqlite.queries import STARTING
from statelatch_sidecar.ledger.store import Posting, Row, SharedWrite

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA secure_delete = OFF;
PRAGMA cache_size = -4096;
CREATE TABLE state (chain, sequence, owner, part, value, due_us, PRIMARY KEY (owner, part))
    WITHOUT ROWID;
CREATE TABLE shared_writes (chain, sequence, owner, PRIMARY KEY (owner, chain, sequence))
    WITHOUT ROWID;
CREATE TABLE postings (term, time_us, chain, sequence, PRIMARY KEY (term, time_us, chain, sequence))
    WITHOUT ROWID;
CREATE TABLE residues (chain, sequence, digest, PRIMARY KEY (chain, sequence)) WITHOUT ROWID;
"""
_ROW = "state WHERE owner = ? AND part = ?"


class Scratch:
    """A private SQLite database in the system's temporary folder.

    SQLite unlinks the file as soon as it has made it, so nothing stays after a crash. A failure
    here says nothing about the ledger, and raises `CallError`.
    """

    def __init__(self) -> None:
        self._database = sqlite3.Connection("")
        self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    # The rows that the records add up to

    def put_rows(self, rows: Collection[Row]) -> None:
        kept = [row for row in rows if row.value is not None]
        self._run("REPLACE INTO state VALUES (?, ?, ?, ?, ?, ?)", kept)
        self._run(f"DELETE FROM {_ROW}", [row[2:4] for row in rows if row.value is None])

    async def rows(self, owners: Collection[str]) -> list[Row]:
        return self._rows("state WHERE owner = ?", [(owner,) for owner in set(owners)])

    async def rows_at(self, names: Collection[tuple[str, str]]) -> list[Row]:
        return self._rows(_ROW, set(names))

    async def rows_starting(self, owner: str, prefix: str) -> list[Row]:
        return self._rows(f"state WHERE {STARTING}", [(owner, prefix)])

    def take_row(self, owner: str, part: str) -> Row | None:
        """Remove a row, and return it."""
        found = self._rows(_ROW, [(owner, part)])
        self._run(f"DELETE FROM {_ROW}", [(owner, part)])
        return found[0] if found else None

    def remaining_rows(self) -> Iterator[Row]:
        return map(Row._make, self._fetch("SELECT * FROM state"))

    def values_of_part(self, part: str) -> Iterator[bytes]:
        return (value for (value,) in self._fetch("SELECT value FROM state WHERE part = ?", [part]))

    # The postings that the records give

    def put_postings(self, postings: Iterable[Posting]) -> None:
        self._run("REPLACE INTO postings VALUES (?, ?, ?, ?)", postings)

    def take_posting(self, posting: Posting) -> bool:
        """Remove a posting, and return whether it was there."""
        wanted = "(term, time_us, chain, sequence) = (?, ?, ?, ?)"
        return self._run(f"DELETE FROM postings WHERE {wanted}", [posting]) > 0

    def remaining_postings(self) -> Iterator[Posting]:
        return self._fetch("SELECT * FROM postings")

    # The index of shared writes that the records give

    def put_shared_writes(self, writes: Iterable[SharedWrite]) -> None:
        self._run("REPLACE INTO shared_writes VALUES (?, ?, ?)", writes)

    def take_shared_write(self, write: SharedWrite) -> bool:
        """Remove a write, and return whether it was there."""
        wanted = "chain = ? AND sequence = ? AND owner = ?"
        return self._run(f"DELETE FROM shared_writes WHERE {wanted}", [write]) > 0

    def remaining_shared_writes(self) -> Iterator[SharedWrite]:
        return map(SharedWrite._make, self._fetch("SELECT * FROM shared_writes"))

    # The residues that no erasure has accounted for yet

    def put_residue(self, at: Position, digest: str) -> None:
        self._run("REPLACE INTO residues VALUES (?, ?, ?)", [(*at, digest)])

    def take_residues(self, residues: Iterable[tuple[Position, str]]) -> None:
        statement = "DELETE FROM residues WHERE chain = ? AND sequence = ? AND digest = ?"
        self._run(statement, ((*at, digest) for at, digest in residues))

    def remaining_residues(self) -> Iterator[Position]:
        return map(Position._make, self._fetch("SELECT chain, sequence FROM residues"))

    def _rows(self, source: str, keys: Iterable[Sequence[object]]) -> list[Row]:
        return [Row(*row) for key in keys for row in self._fetch(f"SELECT * FROM {source}", key)]

    def _fetch(self, query: str, values: Sequence[object] = ()) -> Iterator[Any]:
        try:
            yield from self._database.execute(query, values)
        except sqlite3.OperationalError as error:
            raise _failure(error) from None

    def _run(self, statement: str, values: Iterable[Sequence[object]]) -> int:
        try:
            return self._database.executemany(statement, values).rowcount
        except sqlite3.OperationalError as error:
            raise _failure(error) from None


def _failure(error: sqlite3.Error) -> CallError:
    problem = f"verifying needs a temporary file, and cannot use one ({error})"
    return CallError(Cause.STORE_FAILED, f"{problem}; set TMPDIR to a folder that has room")
