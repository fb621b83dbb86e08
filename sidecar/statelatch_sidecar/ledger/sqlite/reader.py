"""Reading a SQLite ledger on a thread, beside whoever writes it."""

import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiosqlite

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger.formats import require_readable
from statelatch_sidecar.ledger.sqlite.damage import (
    last_committed,
    lost_commits,
    row_as_found,
    store_error,
)
from statelatch_sidecar.ledger.sqlite.queries import CHAIN, ROWS, Queries
from statelatch_sidecar.ledger.sqlite.schema import STEPS
from statelatch_sidecar.ledger.store import GENESIS, Posting, Row, SharedWrite

FILE_NAME = "ledger.db"


class SqliteReader(Queries):
    """A `Reader`, and a `Snapshot`, on a read-only connection of its own."""

    def __init__(self, path: Path, connection: aiosqlite.Connection) -> None:
        super().__init__(path)
        self._connection = connection
        # Before anything is read, so that no snapshot is older than it.
        self._committed = last_committed(path.parent)

    @classmethod
    async def open(cls, folder: Path) -> "SqliteReader":
        """Open a folder's ledger read-only, which is safe beside a running sidecar."""
        path = folder / FILE_NAME
        if not path.is_file():
            raise StartError(
                f"{folder} holds no ledger; name the data folder of `statelatch serve`"
            )
        try:
            connection = await aiosqlite.connect(
                read_only_uri(path), uri=True, isolation_level=None
            )
        except sqlite3.Error as error:
            raise store_error(path, error) from None
        connection.text_factory = lambda data: data.decode(errors="replace")
        reader = cls(path, connection)
        try:
            require_readable(await reader.format(), STEPS, str(path))
        except BaseException:
            await reader.close()
            raise
        return reader

    @classmethod
    @asynccontextmanager
    async def opened(cls, folder: Path) -> AsyncIterator["SqliteReader"]:
        """Open a folder's ledger for the length of a block."""
        reader = await cls.open(folder)
        try:
            yield reader
        finally:
            await reader.close()

    async def fetch(self, query: str, parameters: Any = ()) -> list[Any]:
        try:
            return list(await self._connection.execute_fetchall(query, parameters))
        except sqlite3.Error as error:
            raise store_error(self._path, error) from None

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator["SqliteReader"]:
        # Coroutines that share a connection share its transaction, so this has its own.
        async with self.opened(self._path.parent) as snapshot:
            await snapshot.fetch("BEGIN")
            yield snapshot

    def all_rows(self, prefix: str = "") -> AsyncIterator[Row]:
        within = "WHERE owner >= ?1 AND owner < ?1 || char(1114111)" if prefix else "WHERE ?1 = ''"
        return self._scan(f"{ROWS} {within} ORDER BY owner, part", row_as_found, prefix)

    def all_shared_writes(self) -> AsyncIterator[SharedWrite]:
        return self._scan(f"SELECT {CHAIN}, sequence, owner FROM shared_writes", SharedWrite._make)

    def all_postings(self) -> AsyncIterator[Posting]:
        return self._scan("SELECT term, time_us, chain, sequence FROM postings", tuple)

    async def strays(self) -> list[Position]:
        return [entry.position for entry in await self._entries("sequence < 1")]

    async def damage(self) -> list[str]:
        found = [text for (text,) in await self.fetch("PRAGMA integrity_check(10)") if text != "ok"]
        lost = lost_commits((await self.tips()).get(CHAIN, GENESIS).sequence, self._committed)
        return [*found, lost] if lost else found

    async def close(self) -> None:
        await self._connection.close()

    async def _scan(self, query: str, make: Any, *parameters: object) -> AsyncIterator[Any]:
        try:
            # A scan that is given up ends with its connection, and could not be closed after it.
            cursor = await self._connection.execute(query, parameters)
            while page := await cursor.fetchmany(100):
                for values in page:
                    yield make(values)
        except sqlite3.Error as error:
            raise store_error(self._path, error) from None


def read_only_uri(path: Path) -> str:
    # Reading a write-ahead log needs a writable folder. A copy on read-only media has neither.
    at_rest = not os.access(path.parent, os.W_OK) and not path.with_suffix(".db-wal").exists()
    return f"{path.resolve().as_uri()}?mode=ro&immutable={at_rest:d}"
