"""An erasure from end to end: the ledger's transaction, then the archives and the store's files.

An erasure succeeds only once every file is clean. What a crash or a failure leaves undone is
finished in the background, and so is an erasure that another sidecar of a fleet committed.
"""

import asyncio
from pathlib import Path
from typing import NamedTuple

from statelatch_sidecar.domain.errors import CallError, StartError
from statelatch_sidecar.ledger.sqlite.reader import FILE_NAME, SqliteReader
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.runtime.background import BackgroundJob
from statelatch_sidecar.runtime.backups import Backups
from statelatch_sidecar.runtime.faults import cause_of, log
from statelatch_sidecar.runtime.retention.archive_erasure import ArchiveFolder
from statelatch_sidecar.runtime.retention.erasure import (
    ArchivedTraces,
    Erasure,
    ErasureRequest,
    erase,
    has_traces,
)
from statelatch_sidecar.runtime.retention.schedule import ARCHIVES
from statelatch_sidecar.runtime.runtime import Runtime


class ErasureReport(NamedTuple):
    """What an erasure removed, and where copies remain."""

    erasure: Erasure
    archived_count: int
    # The backups that still hold what was erased.
    backups: list[Path]


class Eraser(BackgroundJob):
    """Runs erasures one at a time, and never beside the making of an archive or a backup."""

    on_failure = "erased bytes may still be on disk"

    def __init__(
        self, runtime: Runtime, data: Path, archives: Path | None, backups: Backups | None
    ) -> None:
        super().__init__()
        self._runtime, self._data, self._backups = runtime, data, backups
        # The default folder may have archives from before `--archives` named another.
        self._paths = sorted({path.resolve() for path in (data / ARCHIVES, archives) if path})

    async def erase(self, request: ErasureRequest) -> ErasureReport:
        """Erase a subject or a session, even if the caller gives up. Raises `CallError`."""
        return await self._detached.run(self._erase(request))

    @property
    def _folders(self) -> list[ArchiveFolder]:
        return [ArchiveFolder(path, self._runtime.file_prefix) for path in self._paths]

    async def _erase(self, request: ErasureRequest) -> ErasureReport:
        async with self._runtime.files_lock:
            archived = ArchivedTraces()
            try:
                for folder in self._folders:
                    await asyncio.to_thread(folder.find, request, archived)
            except (OSError, StoreError) as error:
                raise CallError(cause_of(error), f"nothing was erased: {error}") from None
            erasure = await self._runtime.run_exclusive(lambda b: erase(b, request, archived))
            try:
                archived_count = await self._follow_in_archives()
                await self._wipe_store()
                copies = await asyncio.to_thread(self._copies)
                backups = [path for path in copies if await _may_hold(path, request, erasure)]
            except (OSError, StoreError) as error:
                message = f"the erasure is recorded, but its bytes may still be on disk: {error}"
                raise CallError(cause_of(error), f"{message}; erase again") from None
            return ErasureReport(erasure, archived_count, backups)

    def _copies(self) -> list[Path]:
        """Return the folders of the backups, and of the ledger that a fleet's was copied from."""
        folders = self._backups.folders() if self._backups else []
        if self._runtime.store.shared and (self._data / FILE_NAME).exists():
            folders.append(self._data)
        return [folder.absolute() for folder in folders]

    async def _follow_in_archives(self) -> int:
        return sum([await folder.follow(self._runtime.store.reader) for folder in self._folders])

    async def _wipe_store(self) -> None:
        await self._runtime.store.wipe(self._runtime.transactions.lock)

    async def _poll(self) -> None:
        if await self._is_behind():
            await self._detached.run(self._finish())

    async def _is_behind(self) -> bool:
        store = self._runtime.store
        if self._runtime.transactions.unavailable_error:
            return False
        return store.needs_wipe or any([await f.is_behind(store.reader) for f in self._folders])

    async def _finish(self) -> None:
        async with self._runtime.files_lock:
            # The erasure may have been running, and have finished its own work by now.
            if await self._is_behind():
                await self._follow_in_archives()
                if self._runtime.store.needs_wipe:
                    await self._wipe_store()
                log.info("an erasure has been finished in the files")


async def _may_hold(folder: Path, request: ErasureRequest, erasure: Erasure) -> bool:
    """Whether the ledger in a folder has anything that was erased, or cannot be read."""
    try:
        async with SqliteReader.opened(folder) as reader:
            return await has_traces(reader, request, erasure)
    except (StoreError, StartError):
        return True
