"""Doing once what several subscribers ask for at about the same time."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")

KEPT_S = 1
KEPT_RESULTS = 8


class SingleFlight(Generic[Result]):
    """Shares the work on a key among all who ask for that key while the work runs.

    A result that `worth_keeping` accepts is shared for a second longer.
    """

    def __init__(self, worth_keeping: Callable[[Result], bool]) -> None:
        self._worth_keeping = worth_keeping
        self._tasks: dict[Hashable, asyncio.Task[Result]] = {}
        self._kept: dict[Hashable, asyncio.TimerHandle] = {}

    async def get(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
            self._tasks[key].add_done_callback(partial(self._done, key))
        # Waiting, unlike awaiting, always lets `_done` run, and leaves the task to the others.
        await asyncio.wait([task := self._tasks[key]])
        return task.result()

    def _done(self, key: Hashable, task: "asyncio.Task[Result]") -> None:
        if task.cancelled() or task.exception() or not self._worth_keeping(task.result()):
            del self._tasks[key]
            return
        self._kept[key] = task.get_loop().call_later(KEPT_S, self._forget, key)
        if len(self._kept) > KEPT_RESULTS:
            self._forget(next(iter(self._kept)))

    def _forget(self, key: Hashable) -> None:
        self._kept.pop(key).cancel()
        del self._tasks[key]
