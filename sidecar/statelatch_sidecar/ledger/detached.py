"""Work that must run to its end even if its caller gives up, as a commit must."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from statelatch_sidecar.domain.errors import shutting_down

Result = TypeVar("Result")


class Detached:
    """A set of tasks that their callers cannot cancel."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._finishing = False

    def start(self, work: Coroutine[Any, Any, Result]) -> "asyncio.Task[Result]":
        """Start a task.

        After `finish` this raises `CallError`, since the store would close under it.
        """
        if self._finishing:
            work.close()
            raise shutting_down()
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        # Waiting, unlike awaiting, leaves the task running when the caller gives up.
        await asyncio.wait([task := self.start(work)])
        return task.result()

    async def finish(self) -> None:
        self._finishing = True
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _forget(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.remove(task)
        if not task.cancelled():
            # Its caller may have gone, and asyncio would log an unread exception's text.
            task.exception()
