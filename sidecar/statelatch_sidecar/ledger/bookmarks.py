"""Where a follower inside the sidecar keeps its cursor."""

import asyncio
from pathlib import Path
from typing import Protocol

from statelatch_sidecar.ledger.detached import Detached
from statelatch_sidecar.ledger.disk import sync, write_whole


class Bookmark(Protocol):
    """Each method may raise `StoreError` or `OSError`."""

    name: str

    async def start(self, cursor: str) -> None:
        """Set it, unless it is set."""

    async def take(self) -> str | None:
        """The cursor, or None while another sidecar does the work. Call it every few seconds."""

    async def save(self, cursor: str) -> None: ...

    async def release(self) -> None: ...


class FileBookmark:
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
        """A cancelled save goes on in its thread, and must not land on a later sidecar's."""
        await self._saves.finish()
