"""Where a ledger is. The PostgreSQL driver is imported only for a ledger that is there."""

from pathlib import Path
from typing import NamedTuple

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger.bookmarks import Bookmark, FileBookmark
from statelatch_sidecar.ledger.sqlite.reader import FILE_NAME, SqliteReader
from statelatch_sidecar.ledger.sqlite.store import SqliteStore
from statelatch_sidecar.ledger.store import Reader, Store

# In a data folder whose ledger `statelatch copy` has moved to PostgreSQL. It names the database.
COPIED_NAME = f"{FILE_NAME}-copied"


class Location(NamedTuple):
    """The data folder and, in a fleet, the database's URL."""

    folder: Path
    # With this, the ledger is in PostgreSQL and not in the folder.
    url: str = ""

    def __str__(self) -> str:
        if not self.url:
            return str(self.folder)
        from statelatch_sidecar.ledger.postgres.connection import Address

        return Address(self.url).name

    async def open_store(self) -> Store:
        """Open the ledger for writing, and bring its format up to date. Raises `StartError`."""
        if not self.url:
            if (copied := self.folder / COPIED_NAME).exists():
                target = copied.read_text(encoding="utf-8", errors="replace").strip()
                problem = f"the ledger in {self.folder} was copied to {target}"
                advice = f"serve that with --store, or delete {copied} to give up the copy"
                raise StartError(f"{problem}, and both would grant the same limits; {advice}")
            return await SqliteStore.open(self.folder)
        from statelatch_sidecar.ledger.postgres.store import PostgresStore

        store = await PostgresStore.open(self.url)
        if (self.folder / FILE_NAME).exists() and not await store.own.tips():
            await store.close()
            problem = f"{store.name} is empty, and would forget the ledger in {self.folder}"
            raise StartError(f"{problem}; run `statelatch copy`, or choose another --data")
        return store

    async def open_reader(self) -> Reader:
        """Open the ledger without changing it. Raises `StartError` or `StoreError`."""
        if not self.url:
            return await SqliteReader.open(self.folder)
        from statelatch_sidecar.ledger.postgres.connection import Address
        from statelatch_sidecar.ledger.postgres.reader import PostgresReader

        return await PostgresReader.open(Address(self.url))

    def bookmark(self, store: Store, name: str) -> Bookmark:
        if not self.url:
            return FileBookmark(self.folder / f"{name}.cursor")
        from statelatch_sidecar.ledger.postgres.bookmarks import SharedBookmark
        from statelatch_sidecar.ledger.postgres.reader import PostgresReader

        assert isinstance(store.reader, PostgresReader)
        return SharedBookmark(store.reader, name)
