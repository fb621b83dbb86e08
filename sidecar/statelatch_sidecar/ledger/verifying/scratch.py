"""What a check of the ledger remembers, kept on disk so that its memory does not grow."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.ledger.sqlite.queries import STARTING
from statelatch_sidecar.ledger.store import Posting, Row

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA secure_delete = OFF;
PRAGMA cache_size = -4096;
CREATE TABLE state (chain, sequence, owner, part, value, due_us, PRIMARY KEY (owner, part))
    WITHOUT ROWID;
"""
_ROW = "state WHERE owner = ? AND part = ?"

# A record's chain and sequence, and a text that goes with the record.
_Placed = tuple[int, int, str]
Member = TypeVar("Member", bound=tuple[Any, ...])


class Scratch:
    """The rows that the records add up to, in a private database in the temporary folder.

    SQLite unlinks the file as soon as it has made it, so nothing stays after a crash. A failure
    here says nothing about the ledger, and raises `CallError`.
    """

    def __init__(self) -> None:
        self._database = database = sqlite3.Connection("")
        database.executescript(_SCHEMA)
        # What the records so far put into each of the ledger's two indexes.
        self.postings = TupleSet[Posting](database, "postings", "term, time_us, chain, sequence")
        self.shared_writes = TupleSet[_Placed](database, "writes", "chain, sequence, owner")
        # The residues that no erasure has accounted for yet.
        self.residues = TupleSet[_Placed](database, "residues", "chain, sequence, digest")

    def close(self) -> None:
        self._database.close()

    def put_rows(self, rows: Collection[Row]) -> None:
        kept = [row for row in rows if row.value is not None]
        _run(self._database, "REPLACE INTO state VALUES (?, ?, ?, ?, ?, ?)", kept)
        _run(self._database, f"DELETE FROM {_ROW}", [row[2:4] for row in rows if row.value is None])

    async def rows(self, owners: Collection[str]) -> list[Row]:
        return self._rows("state WHERE owner = ?", [(owner,) for owner in set(owners)])

    async def rows_at(self, names: Collection[tuple[str, str]]) -> list[Row]:
        return self._rows(_ROW, set(names))

    async def rows_starting(self, owner: str, prefix: str) -> list[Row]:
        return self._rows(f"state WHERE {STARTING}", [(owner, prefix)])

    def take_row(self, owner: str, part: str) -> Row | None:
        """Remove a row, and return it."""
        found = self._rows(_ROW, [(owner, part)])
        _run(self._database, f"DELETE FROM {_ROW}", [(owner, part)])
        return found[0] if found else None

    def remaining_rows(self) -> Iterator[Row]:
        return map(Row._make, _fetch(self._database, "SELECT * FROM state"))

    def values_of_part(self, part: str) -> Iterator[bytes]:
        found = _fetch(self._database, "SELECT value FROM state WHERE part = ?", [part])
        return (value for (value,) in found)

    def _rows(self, source: str, keys: Iterable[Sequence[object]]) -> list[Row]:
        query = f"SELECT * FROM {source}"
        return [Row(*row) for key in keys for row in _fetch(self._database, query, key)]


class TupleSet(Generic[Member]):
    """A set of tuples, kept in a table of the scratch."""

    def __init__(self, database: sqlite3.Connection, table: str, columns: str) -> None:
        database.execute(f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({columns})) WITHOUT ROWID")
        self._database, self._table, self._columns = database, table, columns
        self._places = ", ".join("?" for _ in columns.split(","))

    def add(self, members: Iterable[Member]) -> None:
        _run(self._database, f"REPLACE INTO {self._table} VALUES ({self._places})", members)

    def remove(self, members: Iterable[Member]) -> int:
        """Remove members, and return how many of them were there."""
        statement = f"DELETE FROM {self._table} WHERE ({self._columns}) = ({self._places})"
        return _run(self._database, statement, members)

    def __iter__(self) -> Iterator[Member]:
        return _fetch(self._database, f"SELECT * FROM {self._table}")


def _fetch(
    database: sqlite3.Connection, query: str, values: Sequence[object] = ()
) -> Iterator[Any]:
    try:
        yield from database.execute(query, values)
    except sqlite3.OperationalError as error:
        raise _failure(error) from None


def _run(database: sqlite3.Connection, statement: str, values: Iterable[Sequence[object]]) -> int:
    try:
        return database.executemany(statement, values).rowcount
    except sqlite3.OperationalError as error:
        raise _failure(error) from None


def _failure(error: sqlite3.Error) -> CallError:
    problem = f"verifying needs a temporary file, and cannot use one ({error})"
    return CallError(Cause.STORE_FAILED, f"{problem}; set TMPDIR to a folder that has room")
