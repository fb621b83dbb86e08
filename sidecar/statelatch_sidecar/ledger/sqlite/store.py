"""Writing a SQLite ledger.

Only one connection ever writes or checkpoints, because SQLite before 3.51.3 can corrupt a
write-ahead log when several do. A lock on the folder keeps other sidecars out, so a transaction
waits for nothing.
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
from statelatch_sidecar.ledger.formats import steps_from
from statelatch_sidecar.ledger.sqlite.reader import CHAIN, FILE_NAME, SqliteReader
from statelatch_sidecar.ledger.sqlite.schema import STEPS
from statelatch_sidecar.ledger.store import GENESIS, Lease, StoreError, Tip, Writes

_SETTINGS = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = ON;
PRAGMA journal_size_limit = {16 * MIB};
"""
_ROWS_A_STATEMENT = 256


class SqliteStore:
    shared = False

    def __init__(
        self,
        name: str,
        writer: aiosqlite.Connection,
        own: SqliteReader,
        reader: SqliteReader,
        held: AsyncExitStack,
    ) -> None:
        self.name = name
        self.own = own
        self.reader = reader
        self._writer = writer
        self._held = held
        # None after a failure, when only the file knows.
        self._tip: Tip | None = None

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
                steps = steps_from(await own.format(), STEPS, str(path))
                await writer.executescript(_SETTINGS)
                if steps:
                    version = f"PRAGMA user_version = {len(STEPS)}"
                    await writer.executescript(";".join(["BEGIN", *steps, version, "COMMIT"]))
                reader = await SqliteReader.open(folder)
            except (OSError, sqlite3.Error, StoreError) as error:
                raise StartError(f"cannot use the data folder {folder}: {error}") from None
            held.push_async_callback(reader.close)
            return cls(str(folder), writer, own, reader, held.pop_all())

    async def connect(self) -> None:
        await self.begin(())

    async def begin(self, owners: Collection[str] | None) -> Lease:
        if self._tip is None:
            # `own` shares the writer's transaction, so until that ends it sees what is not durable.
            try:
                await self._writer.rollback()
            except sqlite3.Error as error:
                raise StoreError(str(error)) from None
            self._tip = (await self.own.tips()).get(CHAIN, GENESIS)
        return Lease(CHAIN, self._tip)

    async def lock(self, owners: Collection[str]) -> None:
        pass

    async def commit(self, writes: Writes) -> None:
        if not writes.entries:
            return
        try:
            await self._write(writes)
            await self._writer.commit()
            if writes.erased:
                await self._writer.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error as error:
            raise StoreError(str(error)) from None
        self._tip = writes.entries[-1].tip

    async def abandon(self) -> None:
        self._tip = None

    async def check(self) -> None:
        await self.connect()

    async def close(self) -> None:
        await self._held.aclose()

    async def _write(self, writes: Writes) -> None:
        """There is one chain, in which a record's number is its sequence, so neither is stored."""
        rows = writes.rows.values()
        await self._insert("INSERT INTO records", [entry[1:-1] for entry in writes.entries])
        await self._insert("REPLACE INTO state", [r[1:] for r in rows if r.value is not None])
        await self._insert("INSERT INTO shared_writes", [w[1:] for w in writes.shared_writes])
        if gone := [(row.owner, row.part) for row in rows if row.value is None]:
            await self._writer.executemany("DELETE FROM state WHERE owner = ? AND part = ?", gone)
        if drops := [(residue, at.sequence) for at, residue in writes.drops.items()]:
            statement = "UPDATE records SET salt = NULL, body = ? WHERE sequence = ?"
            await self._writer.executemany(statement, drops)
        if erased := [(owner,) for owner in writes.erased]:
            await self._writer.executemany("DELETE FROM shared_writes WHERE owner = ?", erased)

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
