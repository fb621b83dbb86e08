"""An event loop with no threads and no real time, whose every delay comes from the seed."""

import asyncio
import selectors
from contextvars import ContextVar

# The tasks of the process in whose context a task starts. Actors belong to none.
PROCESS_TASKS = ContextVar("process_tasks", default=None)


class Killed(BaseException):
    """The process ended at this line, so no handler of its own may see it."""


class _Skipping(selectors.SelectSelector):
    """Where a selector would wait for a timer, this moves the time on."""

    now_s = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is left"
        self.now_s += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, rng):
        self._rng, self._skipping = rng, _Skipping()
        super().__init__(self._skipping)

    def time(self):
        return self._skipping.now_s

    def create_task(self, coro, **options):
        task = super().create_task(coro, **options)
        context = options.get("context")
        tasks = PROCESS_TASKS.get() if context is None else context.get(PROCESS_TASKS)
        if tasks is not None:
            tasks[task] = None
            task.add_done_callback(tasks.pop)
        return task

    def run_in_executor(self, executor, func, *args):
        """Other tasks run both before the work, and between the work and its result."""
        future = self.create_future()

        def finish(setter, value):
            if not future.done():
                setter(value)

        def work():
            if future.cancelled():
                return
            try:
                ending = future.set_result, func(*args)
            except Killed:
                return
            except Exception as error:
                ending = future.set_exception, error
            self.call_later(self._hop_s(), finish, *ending)

        self.call_later(self._hop_s(), work)
        return future

    def _hop_s(self):
        return self._rng.expovariate(1 / 0.002)
