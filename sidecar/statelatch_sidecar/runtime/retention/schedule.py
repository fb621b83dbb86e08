"""The schedule of retention: archive what is new, drop what is old, expire what has finished."""

import asyncio
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from statelatch_sidecar.domain.record import SIDECAR, Kind, Retention
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.engine import Policies
from statelatch_sidecar.ledger.cache import Cache
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.loading import load_retention, sessions_of
from statelatch_sidecar.ledger.rows import opened_before
from statelatch_sidecar.ledger.store import extent_of
from statelatch_sidecar.runtime.background import BackgroundJob
from statelatch_sidecar.runtime.commit_batch import CommitBatch
from statelatch_sidecar.runtime.faults import describe, log
from statelatch_sidecar.runtime.retention import progress
from statelatch_sidecar.runtime.retention.archives import write_archive
from statelatch_sidecar.runtime.retention.dropping import drop_bodies, old_entries
from statelatch_sidecar.runtime.retention.expiry import expire_sessions, expired
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.runtime.transactions import Work

# In the data folder, unless another place is named.
ARCHIVES = "archives"
DAY_US = 86_400 * SECOND_US
_RETRY_US = 600 * SECOND_US


class RetentionSettings(NamedTuple):
    """Where archives go, how often a round runs, and how long bodies and finished sessions stay."""

    # None drops bodies without archiving them.
    archives: Path | None
    every_us: int = DAY_US
    # None is for ever.
    bodies_us: int | None = 30 * DAY_US
    finished_us: int | None = None


class RetentionSchedule(BackgroundJob):
    """Runs the rounds of retention in the background."""

    on_failure = "retention must wait"

    def __init__(self, runtime: Runtime, settings: RetentionSettings) -> None:
        super().__init__()
        self._runtime, self._settings, self._reader = runtime, settings, runtime.store.reader
        self._due_us = 0

    async def run(self) -> None:
        """Run one round. Decisions go on between its transactions, and any may be its last."""
        now_us, settings = self._runtime.clock(), self._settings
        retention = await load_retention(self._reader)
        if now_us >= await self._last_us(retention) + settings.every_us:
            await self._archive(retention, now_us)
        if settings.bodies_us is not None:
            await self._drop(now_us - settings.bodies_us)
        if settings.finished_us is not None:
            await self._expire(now_us - settings.finished_us)

    async def _poll(self) -> None:
        """Run a round if it is due. The ledger has the last one's time, so a restart moves none."""
        clock, every_us = self._runtime.clock, self._settings.every_us
        if clock() < self._due_us or self._runtime.transactions.unavailable_error:
            return
        try:
            await self.run()
            last_us = await self._last_us(await load_retention(self._reader))
            self._due_us = min(last_us, clock()) + every_us
        except Exception as error:
            self._due_us = clock() + min(every_us, _RETRY_US)
            why = describe(error)
            log.error("%s: %s", self.on_failure, why)
            await self._runtime.alert(f"Retention must wait: {why}.")

    async def _last_us(self, retention: Retention) -> int:
        """Return the time of the last round or, before the first, of the ledger's start."""
        if retention.archived_us:
            return retention.archived_us
        return unseal((await self._reader.policy_entries())[0]).header.time_us

    async def _archive(self, before: Retention, now_us: int) -> None:
        runtime, folder = self._runtime, self._settings.archives
        until, message = extent_of(await self._reader.tips()), "No archive is kept."
        if folder:
            async with runtime.files_lock:
                path = await write_archive(
                    self._reader, before.archived, until, folder, runtime.file_prefix, now_us
                )
            message = f"The records since the last archive are in {path.name}."
            log.info("archive in %s", path)

        async def note(batch: CommitBatch) -> None:
            retention = await progress.current(batch)
            # Otherwise another sidecar was first, and this archive repeats some of its records.
            if retention.archived == before.archived:
                retention = replace(retention, archived=until, archived_us=now_us)
                progress.add_record(
                    batch, Kind.RETENTION, SIDECAR, retention=retention, message=message
                )

        await runtime.run_exclusive(note)

    async def _drop(self, before_us: int) -> None:
        while await old_entries(self._reader, await load_retention(self._reader), before_us):
            await self._between_decisions(partial(drop_bodies, before_us=before_us))

    async def _expire(self, before_us: int) -> None:
        runtime, place = self._runtime, opened_before(before_us)
        while page := await sessions_of(self._reader, "", place, 100):
            place, ids = page[-1][0], [id_ for _, id_ in page]
            # A look outside any transaction, since most pages have nothing to remove.
            look = CommitBatch(self._reader, Cache(), Policies(runtime.policy, {}), runtime.clock)
            if await expired(look, ids, before_us):
                work = partial(expire_sessions, ids=ids, before_us=before_us)
                await self._between_decisions(work)

    async def _between_decisions(self, work: Work[None]) -> None:
        """Run a transaction, then rest as long again, so decisions keep half of the time."""
        loop = asyncio.get_running_loop()
        start_s = loop.time()
        await self._runtime.run_exclusive(work)
        await asyncio.sleep(loop.time() - start_s)
