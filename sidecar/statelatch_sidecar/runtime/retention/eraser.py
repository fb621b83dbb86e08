"""An erasure from end to end: the ledger's transaction, then the archives and the store's files.

An erasure succeeds only once every file is clean. What a crash or a failure leaves undone is
finished in the background, and so is an erasure that another sidecar of a fleet committed.
"""

import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.ledger.detached import Detached
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.runtime.backups import Backups
from statelatch_sidecar.runtime.faults import as_call_error, log
from statelatch_sidecar.runtime.retention.archive_erasure import ArchiveFolder
from statelatch_sidecar.runtime.retention.erasure import (
    ArchivedTraces,
    Erasure,
    ErasureRequest,
    erase,
    has_traces,
)
from statelatch_sidecar.runtime.runtime import Runtime

POLL_S = 1.0
_RETRY_POLLS = 60


class ErasureReport(NamedTuple):
    erasure: Erasure
    archived_count: int
    # The backups that still hold what was erased.
    backups: list[Path]


class Eraser:
    """Runs erasures one at a time, and never beside the making of an archive or a backup."""

    def __init__(self, runtime: Runtime, archives: Iterable[Path], backups: Backups | None) -> None:
        self._runtime, self._backups = runtime, backups
        self._paths = sorted({path.resolve() for path in archives})
        self._detached = Detached()

    def start(self) -> None:
        self._task = asyncio.create_task(self._catch_up())

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, self._detached.finish(), return_exceptions=True)

    async def erase(self, request: ErasureRequest) -> ErasureReport:
        """Erase a subject or a session, even if the caller gives up. Raises `CallError`."""
        return await self._detached.run(self._erase(request))

    @property
    def _folders(self) -> list[ArchiveFolder]:
        return [ArchiveFolder(path, self._runtime.ledger_id) for path in self._paths]

    async def _erase(self, request: ErasureRequest) -> ErasureReport:
        async with self._runtime.files_lock:
            archived = ArchivedTraces()
            try:
                for folder in self._folders:
                    await asyncio.to_thread(folder.find, request, archived)
            except (OSError, StoreError) as error:
                raise CallError(Cause.STORE_FAILED, f"nothing was erased: {error}") from None
            erasure = await self._runtime.run_exclusive(lambda b: erase(b, request, archived))
            try:
                archived_count = await self._follow_in_archives()
                await self._wipe_store()
                holds = partial(has_traces, request=request, erasure=erasure)
                backups = await self._backups.select(holds) if self._backups else []
            except (OSError, StoreError) as error:
                message = f"the erasure is recorded, but its bytes may still be on disk: {error}"
                raise CallError(Cause.STORE_FAILED, f"{message}; erase again") from None
            return ErasureReport(erasure, archived_count, backups)

    async def _follow_in_archives(self) -> int:
        return sum([await folder.follow(self._runtime.store.reader) for folder in self._folders])

    async def _wipe_store(self) -> None:
        await self._runtime.store.wipe(self._runtime.transactions.lock)

    async def _catch_up(self) -> None:
        while True:
            try:
                if await self._is_behind():
                    await self._detached.run(self._finish())
            except Exception as error:
                why = error if isinstance(error, OSError | StoreError) else as_call_error(error)
                log.error("erased bytes may still be on disk: %s", why)
                await asyncio.sleep(_RETRY_POLLS * POLL_S)
            await asyncio.sleep(POLL_S)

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
