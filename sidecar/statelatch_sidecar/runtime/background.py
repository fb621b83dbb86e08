"""Jobs that a sidecar does by itself, such as backups and retention."""

import asyncio
from abc import ABC, abstractmethod

from statelatch_sidecar.ledger.detached import Detached
from statelatch_sidecar.runtime.faults import describe, log

_POLLS_AFTER_FAILURE = 60


class BackgroundJob(ABC):
    """A job that looks for work at short intervals, from `start` until `stop`, whatever fails."""

    poll_s = 1.0
    # What the log says when a poll fails, before the reason.
    on_failure: str

    def __init__(self) -> None:
        # For work that `stop` must wait for and not cancel.
        self._detached = Detached()
        self._polling: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._polling = asyncio.create_task(self._keep_polling())

    async def stop(self) -> None:
        if self._polling:
            self._polling.cancel()
            await asyncio.wait([self._polling])
        await self._detached.finish()

    @abstractmethod
    async def _poll(self) -> None:
        """Do the work that is due, if there is any."""

    async def _keep_polling(self) -> None:
        while True:
            try:
                await self._poll()
            except Exception as error:
                log.error("%s: %s", self.on_failure, describe(error))
                await asyncio.sleep(_POLLS_AFTER_FAILURE * self.poll_s)
            await asyncio.sleep(self.poll_s)
