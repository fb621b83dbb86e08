"""Writing a SQLite ledger.

Only one connection ever writes or checkpoints, because SQLite before 3.51.3 can corrupt a
write-ahead log when several do. A lock on the folder keeps other sidecars out, so a transaction
waits for nothing.
"""

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.ledger import index
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.disk import sync
from statelatch_sidecar.ledger.formats import require_writable, steps_from
from statelatch_sidecar.ledger.sqlite.damage import (
    CommitMarker,
    last_committed,
    lost_commits,
    store_error,
)
from statelatch_sidecar.ledger.sqlite.queries import CHAIN, Queries
from statelatch_sidecar.ledger.sqlite.reader import FILE_NAME, SqliteReader
from statelatch_sidecar.ledger.sqlite.repacking import repack
from statelatch_sidecar.ledger.sqlite.schema import PAGE_BYTES, STEPS
from statelatch_sidecar.ledger.sqlite.wiping import WIPE_FLAG, LogInUse, Wipe
from statelatch_sidecar.ledger.sqlite.writing import Statement, statements_of
from statelatch_sidecar.ledger.store import GENESIS, Damaged, Lease, StoreError, Tip, Writes

_CHECKPOINT_PAGES = 8 * MIB // PAGE_BYTES
_SETTINGS = f"""
PRAGMA page_size = {PAGE_BYTES};
PRAGMA journal_mode = WAL;
PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES};
PRAGMA cache_size = {8 * MIB // PAGE_BYTES};
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = ON;
PRAGMA journal_size_limit = {16 * MIB};
"""
# How long a wipe waits for a reader to end its snapshot, and how often it looks.
READER_WAIT_S, _READER_POLL_S = 120.0, 0.5

Result = TypeVar("Result")


class _OwnReader(Queries):
    """Reads on the writer's connection, between its commits and on the event loop.

    A decision's lookups take microseconds, and going to a thread and back takes a hundred.
    """

    def __init__(self, path: Path, store: "SqliteStore") -> None:
        super().__init__(path)
        self._store = store

    async def fetch(self, query: str, parameters: Any = ()) -> list[Any]:
        try:
            return self._store.writer.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise store_error(self._path, error) from None

    def snapshot(self) -> AbstractAsyncContextManager[SqliteReader]:
        return self._store.reader.snapshot()

    async def close(self) -> None:
        pass


class SqliteStore:
    """A `Store` in a data folder. It commits on a thread of its own."""

    shared = False
    reader: SqliteReader

    def __init__(
        self, folder: Path, writer: sqlite3.Connection, marker: CommitMarker, descriptor: int
    ) -> None:
        self.name, self.writer = str(folder), writer
        self._folder, self._marker, self._descriptor = folder, marker, descriptor
        self.own = _OwnReader(folder / FILE_NAME, self)
        self._thread = ThreadPoolExecutor(1, "commit")
        self._held = AsyncExitStack()
        # None after a failure, when only the file knows.
        self._tip: Tip | None = None

    @classmethod
    async def open(cls, folder: Path) -> "SqliteStore":
        path = folder / FILE_NAME
        async with AsyncExitStack() as held:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                held.callback(os.close, _lock(folder))
                # Closing this releases SQLite's locks on the file, so it outlasts the connections.
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                held.callback(os.close, descriptor)
                writer = sqlite3.connect(
                    path,
                    isolation_level="IMMEDIATE",
                    check_same_thread=False,
                    cached_statements=512,
                )
                held.callback(writer.close)
                marker = CommitMarker(folder)
                held.callback(marker.close)
                store = cls(folder, writer, marker, descriptor)
                held.callback(store._thread.shutdown)
                version = await store.own.format()
                steps = steps_from(version, STEPS, str(path))
                if len(steps) < len(STEPS):
                    require_writable(await store._engine_revision(), str(path))
                writer.executescript(_SETTINGS)
                if steps:
                    await store._migrate(version, steps)
                repack(writer, path)
                writer.executescript(_SETTINGS)
                store.reader = await SqliteReader.open(folder)
            except (OSError, sqlite3.Error, StoreError) as error:
                raise StartError(f"cannot use the data folder {folder}: {error}") from None
            held.push_async_callback(store.reader.close)
            store._held = held.pop_all()
            return store

    async def begin(self, owners: Collection[str] | None) -> Lease:
        if self._tip is None:
            # `own` shares the writer's transaction, so until that ends it sees what is not durable.
            await self._on_thread(self.writer.rollback)
            tip = (await self.own.tips()).get(CHAIN, GENESIS)
            if lost := lost_commits(tip.sequence, last_committed(self._folder)):
                raise Damaged(f"{self._folder / FILE_NAME} is damaged ({lost})")
            self._tip = tip
        return Lease(CHAIN, self._tip)

    async def commit(self, writes: Writes) -> None:
        if writes.entries:
            await self._on_thread(self._commit, list(statements_of(writes)), bool(writes.erased))
            self._tip = writes.entries[-1].tip
            self._marker.move(self._tip.sequence)

    async def abandon(self) -> None:
        self._tip = None

    @property
    def needs_wipe(self) -> bool:
        return (self._folder / WIPE_FLAG).exists()

    async def wipe(self, between_commits: asyncio.Lock) -> None:
        wipe = Wipe(self.writer, self._folder / FILE_NAME, self._descriptor)
        loop = asyncio.get_running_loop()

        async def run(work: Callable[..., Result], *arguments: object) -> Result:
            async with between_commits:
                return await self._on_thread(work, *arguments)

        await run(self._checkpoint_every, 0)
        try:
            is_done, stepped_s = False, loop.time()
            while not is_done:
                try:
                    is_done, stepped_s = await run(wipe.step), loop.time()
                except LogInUse:
                    if loop.time() - stepped_s > READER_WAIT_S:
                        problem = f"`verify` or another program keeps reading {self.name}"
                        raise StoreError(problem) from None
                    await asyncio.sleep(_READER_POLL_S)
        finally:
            await run(self._checkpoint_every, _CHECKPOINT_PAGES)
        (self._folder / WIPE_FLAG).unlink(missing_ok=True)

    async def close(self) -> None:
        await self._held.aclose()

    async def _migrate(self, version: int, steps: Sequence[str]) -> None:
        """Bring the tables up to date, in one transaction."""
        self.writer.executescript(
            ";".join(["BEGIN", *steps, f"PRAGMA user_version = {len(STEPS)}"])
        )
        if 0 < version < index.FIRST_FORMAT:
            async for postings in index.rebuilt_postings(self.own):
                for statement in statements_of(Writes(postings=postings)):
                    self.writer.execute(*statement)
        self.writer.commit()

    async def _engine_revision(self) -> int:
        """Return the last record's revision. Damage is left for whatever needs that record."""
        last = (await self.own.tips()).get(CHAIN, GENESIS).sequence
        with suppress(Damaged):
            if entry := await self.own.entry_numbered(last):
                return unseal(entry).header.engine_revision
        return 0

    def _commit(self, statements: list[Statement], erases: bool) -> None:
        if erases:
            (self._folder / WIPE_FLAG).touch(mode=0o600)
            sync(self._folder)
        for statement in statements:
            self.writer.execute(*statement)
        self.writer.commit()

    def _checkpoint_every(self, page_count: int) -> None:
        self.writer.execute(f"PRAGMA wal_autocheckpoint = {page_count}").fetchall()

    async def _on_thread(self, work: Callable[..., Result], *arguments: object) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
        except OSError as error:
            raise StoreError(str(error)) from None
        except sqlite3.Error as error:
            raise store_error(self._folder / FILE_NAME, error) from None


def _lock(folder: Path) -> int:
    """Lock the data folder. The system releases the lock when the process ends, however it ends."""
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        message = f"another sidecar is using the data folder {folder}"
        raise StartError(f"{message}; stop it, or choose another with --data") from None
    return descriptor
