"""A sidecar that is started again whenever it ends: all of the real one but gRPC and tokens."""

import asyncio
import contextvars
import functools
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from statelatch_sidecar.domain.errors import CallError, StartError
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.ledger.sqlite.store import SqliteStore
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime.retention.schedule import RetentionSchedule, RetentionSettings
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.admin import AdminService
from statelatch_sidecar.server.agent.hints import Hints
from statelatch_sidecar.server.agent.service import AgentService
from statelatch_sidecar.server.audit.service import AuditService
from statelatch_sidecar.server.review.service import ReviewService
from tests.simulation.disk import Disk
from tests.simulation.loop import PROCESS_TASKS


@functools.cache
def policies():
    path = Path(__file__).with_name("policy.yaml")
    return [
        load_policy(path, {"credit_cents": credit, "fee_cents": fee})
        for credit, fee in (("400", "0"), ("250", "0"), ("400", "7"))
    ]


class Sidecar:
    def __init__(self, folder, world):
        self._folder, self._world = folder, world
        self.disk = Disk(folder, world, self.kill)
        # The one in its files, which a start reads.
        self.policy = policies()[0]
        # Empty while it is down.
        self._services = []
        self._tasks = {}
        self._stop = asyncio.Event()
        self._for_good = False

    @property
    def is_up(self):
        return bool(self._services)

    def method(self, rpc):
        return next(getattr(service, rpc) for service in self._services if hasattr(service, rpc))

    def spawn(self, coroutine):
        """A task that dies with the process."""
        context = contextvars.Context()
        context.run(PROCESS_TASKS.set, self._tasks)
        return asyncio.create_task(coroutine, context=context)

    def kill(self):
        self._services = []
        self.disk.crash()
        self._cancel()

    def stop(self, *, for_good=False):
        self._for_good = for_good
        self._stop.set()

    async def reload(self, policy):
        self.policy = policy
        with suppress(StoreError, CallError):
            await self._runtime.adopt(policy, "operator")

    async def supervise(self):
        while not self._for_good:
            self._stop.clear()
            life = self.spawn(self._live())
            await asyncio.wait([life])
            if not life.cancelled():
                life.result()
            self._services = []
            while self._tasks:
                self._cancel()
                await asyncio.sleep(0.001)
            self.disk.recover()
            await self._world.pause(0.05)

    async def _live(self):
        archives = self._folder / "archives"
        retention = RetentionSettings(archives, 2 * SECOND_US, 4 * SECOND_US, 6 * SECOND_US)
        async with AsyncExitStack() as running:
            try:
                store = await SqliteStore.open(self._folder)
                running.push_async_callback(store.close)
                runtime = self._runtime = Runtime(store, self.policy, self._world.clock)
                await runtime.start()
            except (StartError, StoreError):
                self._world.seen["failed start"] += 1
                return
            schedule = RetentionSchedule(runtime, retention)
            schedule.start()
            self._services = [
                AgentService(runtime, None, Hints()),
                ReviewService(runtime),
                AdminService(runtime, None, None, None),
                AuditService(store.reader, runtime.notifier),
            ]
            await self._stop.wait()
            await schedule.stop()
            await runtime.stop()
            self._services = []
            # As gRPC does, it gives the calls under way a moment, and then cuts them.
            await asyncio.sleep(0.05)
            self._cancel(but=asyncio.current_task())

    def _cancel(self, but=None):
        for task in self._tasks:
            if task is not but:
                task.cancel()
