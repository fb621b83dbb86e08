"""One run: a seed in, a history out, and what the checker makes of it."""

import asyncio
import gc
import hashlib
import itertools
import json
import logging
import multiprocessing
import os
import random
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from statelatch_sidecar.domain import limits
from statelatch_sidecar.ledger import cache
from statelatch_sidecar.ledger.verifying import derivation
from statelatch_sidecar.runtime import commit_batch, runtime
from tests.simulation import staff
from tests.simulation.bugs import BUGS
from tests.simulation.checker.promises import Breach
from tests.simulation.hosts import Host
from tests.simulation.loop import VirtualLoop
from tests.simulation.network import Network
from tests.simulation.sidecar import Sidecar, policies
from tests.simulation.subscribers import Subscriber
from tests.simulation.world import World

# Every commit is synced, which in memory costs nothing.
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
_REST_S = 5


class Result(NamedTuple):
    seed: int
    operations: int
    digest: str
    seen: Counter
    # The number of the promise that was broken first. None for any other failure, such as a hang.
    promise: int | None
    # Empty when all is well.
    failure: str


@contextmanager
def workers(count):
    """Runs belong in these, since the order of a set of strings decides what the cache forgets."""
    context = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, PYTHONHASHSEED="0"), ProcessPoolExecutor(count, context) as pool:
        yield pool


def run(seed, operations, bug=None, history_path=None):
    world, promise, failure = World(seed, operations), None, ""
    try:
        _simulate(world, bug)
    except Exception as error:
        world.fail(error)
    if isinstance(world.failure, Breach):
        promise, failure = world.failure.promise, f"{world.failure}. {world.failure.__notes__[0]}"
    elif world.failure:
        failure = "".join(traceback.format_exception(world.failure))
    lines = "".join(json.dumps(event, sort_keys=True) + "\n" for event in world.history).encode()
    if history_path:
        history_path.write_bytes(lines)
    digest = hashlib.sha256(lines).hexdigest()[:16]
    return Result(seed, world.operations, digest, world.seen, promise, failure)


def _simulate(world, bug):
    with ExitStack() as stack:
        # When the collector closes an abandoned generator would depend on the runs before.
        gc.collect()
        gc.disable()
        stack.callback(gc.enable)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory("-soak", dir=_IN_MEMORY)))
        sidecar, loop = Sidecar(folder, world), VirtualLoop(world.rng)
        for seam in _seams(world, sidecar.disk, loop):
            stack.enter_context(seam)
        if bug:
            stack.enter_context(BUGS[bug].plant())
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(_play(world, sidecar))


async def _play(world, sidecar):
    network = Network(world, sidecar)
    subscribers = [
        # Subscribers at one place share a page.
        Subscriber("prompt", world, sidecar, rest_s=0.02),
        Subscriber("twin", world, sidecar, rest_s=0.02),
        Subscriber("choosy", world, sidecar, kinds=("hold", "claim", "policy"), rest_s=0.5),
        Subscriber("stalling", world, sidecar, rest_s=4),
    ]
    # A run that hangs would otherwise turn its timers for ever.
    async with asyncio.timeout(600 + world.wanted), asyncio.TaskGroup() as background:
        background.create_task(sidecar.supervise())
        watching = [background.create_task(subscriber.run()) for subscriber in subscribers]
        await asyncio.gather(
            *(Host(f"host{n}", world, network).run() for n in range(world.rng.choice([6, 16, 40]))),
            *(staff.review(name, world, network) for name in ("finance0", "finance1", "clerk")),
            *(staff.release(f"supervisor{n}", world, network) for n in range(2)),
            staff.correct("admin", world, network),
            staff.audit("auditor", world, network),
            staff.meddle(world, sidecar),
        )
        await network.drain()
        # Past every deadline, however far back the clock has stepped.
        world.clock_offset_s += 86_400
        await asyncio.sleep(_REST_S)
        at_rest = sidecar.disk.record_count
        await asyncio.sleep(2 * _REST_S)
        world.note("rest", record_count=at_rest)
        await staff.verify("auditor", network)
        for task in watching:
            task.cancel()
        sidecar.stop(for_good=True)
    sidecar.disk.note_what_is_kept()


def _seams(world, disk, loop):
    """All that the sidecar takes from outside, bar its clock, which is an argument."""
    numbers = itertools.count()

    class Event(asyncio.Event):
        """Waiters are kept in a set, where their addresses would decide who wakes first."""

        def __init__(self):
            super().__init__()
            self._number = next(numbers)

        def __hash__(self):
            return self._number

    def compiled(text):
        """Compiling it again after each crash would take most of a run's time."""
        return next(policy for policy in policies() if policy.text == text)

    return [
        patch("asyncio.Event", Event),
        patch("os.urandom", random.Random(world.rng.random()).randbytes),
        patch("sqlite3.connect", disk.connect_writer),
        patch("aiosqlite.connect", disk.connect_reader),
        # One release writes and verifies, so even the wording must come out the same.
        patch.object(derivation, "WORDING", frozenset()),
        patch.object(runtime, "time", SimpleNamespace(monotonic=loop.time)),
        patch.object(cache, "BUDGET_BYTES", world.rng.choice([0, 20_000, 100_000, 1_000_000])),
        patch.object(limits, "COMMIT_BYTES", world.rng.choice([0, 10_000, limits.COMMIT_BYTES])),
        patch.object(logging.getLogger("statelatch"), "handle", _faults_only(world)),
        *(patch.object(m, "load_stored_policy", compiled) for m in (commit_batch, derivation)),
    ]


def _faults_only(world):
    def handle(record):
        if record.msg.startswith("unexpected"):
            world.fail(RuntimeError(f"the sidecar logged: {record.getMessage()}"))

    return handle
