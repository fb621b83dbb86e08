"""Where a follower inside the sidecar keeps its cursor."""

import asyncio
from pathlib import Path
from typing import Protocol

from statelatch_sidecar.ledger.detached import Detached
from statelatch_sidecar.ledger.disk import sync, write_whole


class Bookmark(Protocol):
    """A stored cursor. Each method may raise `StoreError` or `OSError`."""

    name: str

    async def start(self, cursor: str) -> None:
        """Set the cursor, unless it is set."""

    async def take(self) -> str | None:
        """Return the cursor, or None while another sidecar does the work.

        Call it every few seconds.
        """

    async def save(self, cursor: str) -> None: ...

    async def release(self) -> None: ...


class FileBookmark:
    """A cursor in a file of the data folder."""

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self._saves = Detached()

    async def start(self, cursor: str) -> None:
        if not self._path.exists():
            await self.save(cursor)
            # Were this file lost in a crash, the next start would pass over records.
            sync(self._path.parent)

    async def take(self) -> str:
        return self._path.read_text(encoding="ascii", errors="replace")

    async def save(self, cursor: str) -> None:
        await self._saves.run(asyncio.to_thread(write_whole, self._path, cursor.encode()))

    async def release(self) -> None:
        """Wait for any cancelled save, whose thread must not overwrite a later sidecar's cursor."""
        await self._saves.finish()
