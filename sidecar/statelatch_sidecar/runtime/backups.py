"""Backups of a running sidecar's ledger, on demand and on a schedule."""

import asyncio
import hashlib
import shutil
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from statelatch_sidecar.domain.errors import CallError, Cause, StartError
from statelatch_sidecar.domain.times import SECOND_US, to_datetime
from statelatch_sidecar.ledger.sqlite.copying import continues, copy_ledger
from statelatch_sidecar.ledger.sqlite.queries import CHAIN
from statelatch_sidecar.ledger.sqlite.reader import FILE_NAME, SqliteReader
from statelatch_sidecar.ledger.store import StoreError, Tip
from statelatch_sidecar.runtime.background import BackgroundJob
from statelatch_sidecar.runtime.faults import log
from statelatch_sidecar.runtime.runtime import Runtime

_RETRY_US = 600 * SECOND_US


class BackupSchedule(NamedTuple):
    """Where backups go, how often one is made, and how many are kept."""

    folder: Path
    every_us: int
    keep: int


class Backup(NamedTuple):
    """A data folder named `LEDGER-NUMBER-TIME-REQUEST`. Numbers keep the order if clocks do not."""

    number: int
    time_us: int
    request: str
    path: Path

    @classmethod
    def at(cls, path: Path) -> "Backup":
        _, number, time, request = path.name.split("-")
        time_s = int(datetime.fromisoformat(time).timestamp())
        return cls(int(number), time_s * SECOND_US, request, path)


class Backups(BackgroundJob):
    """Makes a SQLite ledger's backups, and removes the ones that newer backups replace."""

    on_failure = "no backup was made"

    def __init__(self, runtime: Runtime, data: Path, schedule: BackupSchedule) -> None:
        super().__init__()
        self._runtime, self._data, self._schedule = runtime, data, schedule
        self._due_us: int | None = None

    def start(self) -> None:
        try:
            self._schedule.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StartError(f"cannot keep backups in {error.filename}: {error.strerror}") from None
        super().start()

    async def create(self, request_id: str) -> tuple[Path, Tip]:
        """Make a backup, even if the caller gives up. Return its folder and its last record."""
        return await self._detached.run(self._create(request_id))

    def folders(self) -> list[Path]:
        """Return the backups, oldest first, and remove any half-made one. Hold the `files_lock`."""
        self._remove_unfinished()
        return [backup.path for backup in self._listed()]

    async def _create(self, request_id: str) -> tuple[Path, Tip]:
        request = hashlib.sha256(request_id.encode()).hexdigest()[:12]
        async with self._runtime.files_lock:
            try:
                path = await asyncio.to_thread(self._write, request, self._runtime.clock())
                async with SqliteReader.opened(path) as reader:
                    return path, (await reader.tips())[CHAIN]
            except (OSError, StoreError, StartError) as error:
                raise CallError(Cause.BACKUP_FAILED, f"no backup was made: {error}") from None

    def _write(self, request: str, now_us: int) -> Path:
        earlier = self._listed()
        if same := [backup for backup in earlier if backup.request == request]:
            return same[0].path
        number = earlier[-1].number + 1 if earlier else 1
        time = f"{to_datetime(now_us):%Y%m%dT%H%M%SZ}"
        path = self._schedule.folder / f"{self._runtime.file_prefix}-{number:08}-{time}-{request}"
        try:
            copy_ledger(self._data, path)
        finally:
            self._remove_unfinished()
        log.info("backup in %s", path)
        self._prune(earlier, path)
        return path

    def _remove_unfinished(self) -> None:
        """Remove what a failed attempt or a crash left half made."""
        for folder in list(self._schedule.folder.glob(self._pattern)):
            if not (folder / FILE_NAME).exists():
                shutil.rmtree(folder, ignore_errors=True)

    def _prune(self, earlier: list[Backup], newest: Path) -> None:
        """Remove the oldest backups that the newest continues.

        After a restore, it does not continue them all.
        """
        replaced = []
        for backup in reversed(earlier):
            if continues(newest, backup.path):
                replaced.append(backup.path)
            else:
                log.warning("%s stays: it is damaged, or holds another history", backup.path)
        for stale in replaced[self._schedule.keep - 1 :]:
            shutil.rmtree(stale, ignore_errors=True)

    def _listed(self) -> list[Backup]:
        files = self._schedule.folder.glob(f"{self._pattern}/{FILE_NAME}")
        return sorted(Backup.at(file.parent) for file in files)

    @property
    def _pattern(self) -> str:
        number, time = "[0-9]" * 8, f"{'[0-9]' * 8}T{'[0-9]' * 6}Z"
        return "-".join([self._runtime.file_prefix, number, time, "[0-9a-f]" * 12])

    async def _poll(self) -> None:
        clock, every_us = self._runtime.clock, self._schedule.every_us
        if self._due_us is None:
            earlier = await asyncio.to_thread(self._listed)
            self._due_us = min(earlier[-1].time_us, clock()) + every_us if earlier else 0
        if (now_us := clock()) < self._due_us:
            return
        try:
            await self.create(f"scheduled at {now_us}")
            self._due_us = now_us + every_us
        except CallError as error:
            self._due_us = now_us + min(every_us, _RETRY_US)
            log.error("%s", error)
            await self._runtime.alert(f"On schedule, {error}.")
