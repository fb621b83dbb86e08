"""The default store: one SQLite file, one sidecar, one chain.

Only one connection ever writes or checkpoints, because SQLite before 3.51.3 can corrupt a
write-ahead log when several do.
"""

import fcntl
import itertools
import os
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import aiosqlite

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.ledger.sqlite_reader import APPLICATION_ID, FILE_NAME, SqliteReader
from statelatch_sidecar.ledger.store import FORMAT_VERSION, Entry, Row, SharedWrite, StoreError, Tip

_SCHEMA = f"""
BEGIN;
CREATE TABLE records (
    sequence INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    session_id TEXT,
    decision_id TEXT,
    header BLOB NOT NULL,
    hash BLOB NOT NULL,
    salt BLOB NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX records_by_session ON records (session_id) WHERE session_id IS NOT NULL;
CREATE INDEX records_by_decision ON records (decision_id) WHERE decision_id IS NOT NULL;
CREATE INDEX policy_records ON records (kind) WHERE kind = 'policy';

CREATE TABLE state (
    owner TEXT NOT NULL,
    part TEXT NOT NULL,
    value BLOB NOT NULL,
    sequence INTEGER NOT NULL,
    due_us INTEGER,
    PRIMARY KEY (owner, part)
) WITHOUT ROWID;
CREATE INDEX state_by_due_time ON state (due_us) WHERE due_us IS NOT NULL;

CREATE TABLE shared_writes (
    owner TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    PRIMARY KEY (owner, sequence)
) WITHOUT ROWID;

PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_SETTINGS = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA journal_size_limit = {16 * MIB};
"""
_ROWS_A_STATEMENT = 256


class SqliteStore:
    def __init__(
        self,
        writer: aiosqlite.Connection,
        own: SqliteReader,
        reader: SqliteReader,
        held: AsyncExitStack,
    ) -> None:
        self.own = own
        self.reader = reader
        self._writer = writer
        self._held = held

    @classmethod
    async def open(cls, folder: Path) -> "SqliteStore":
        path = folder / FILE_NAME
        async with AsyncExitStack() as held:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                held.callback(os.close, _lock(folder))
                if not path.exists():
                    path.touch(mode=0o600)
                writer = await held.enter_async_context(
                    aiosqlite.connect(path, isolation_level="IMMEDIATE", cached_statements=512)
                )
                own = SqliteReader(path, writer)
                is_new = not await own.fetch("SELECT 1 FROM sqlite_master")
                if not is_new:
                    await own.check_format()
                await writer.executescript(_SETTINGS + (_SCHEMA if is_new else ""))
                reader = await SqliteReader.open(folder)
            except (OSError, sqlite3.Error, StoreError) as error:
                raise StartError(f"cannot use the data folder {folder}: {error}") from None
            held.push_async_callback(reader.close)
            return cls(writer, own, reader, held.pop_all())

    async def commit(
        self, entries: Sequence[Entry], rows: Collection[Row], writes: Sequence[SharedWrite]
    ) -> None:
        try:
            await self._insert("INSERT INTO records", entries)
            await self._insert("REPLACE INTO state", [row for row in rows if row.value is not None])
            await self._insert("INSERT INTO shared_writes", writes)
            if gone := [(row.owner, row.part) for row in rows if row.value is None]:
                await self._writer.executemany(
                    "DELETE FROM state WHERE owner = ? AND part = ?", gone
                )
            await self._writer.commit()
        except sqlite3.Error as error:
            raise StoreError(str(error)) from None

    async def recover(self) -> Tip:
        # `own` shares the writer's transaction, so until this succeeds it sees what is not durable.
        try:
            await self._writer.rollback()
        except sqlite3.Error as error:
            raise StoreError(str(error)) from None
        return await self.own.tip()

    async def close(self) -> None:
        await self._held.aclose()

    async def _insert(self, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
        # `executemany` would take the interpreter's lock again for every row.
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            chunk = rows[start : start + _ROWS_A_STATEMENT]
            places = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
            values = list(itertools.chain.from_iterable(chunk))
            await self._writer.execute_fetchall(f"{statement} VALUES {places}", values)


def _lock(folder: Path) -> int:
    """The system releases the lock when the process ends, however it ends."""
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        message = f"another sidecar is using the data folder {folder}"
        raise StartError(f"{message}; stop it, or choose another with --data") from None
    return descriptor
