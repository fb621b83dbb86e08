"""How fast a round of retention goes, and how long it makes a decision wait.

Run `python -m benchmarks.retention`, with the URL of an empty PostgreSQL database or without.
"""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from benchmarks.servers import POLICY, scratch
from statelatch_sidecar.domain.commands import Close, Command, Open, Propose, Report, SendEvent
from statelatch_sidecar.engine import Result
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.verifying.verify import verify
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime.retention.schedule import RetentionSchedule, RetentionSettings
from statelatch_sidecar.runtime.runtime import Runtime

SESSIONS, PURCHASES = 4348, 10
_PRICES = '{"prices_cents": {"100300": 3500}, "last_order_id": ""}'
_BUY = '{"product_id": "100300", "quantity": 1}'
_RECEIPT = '{"order_id": "A-1", "total_cents": 3500}'


def _conversation(name: str) -> list[Command]:
    commands: list[Command] = [
        Open(name, os.urandom(16), name),
        SendEvent(name, f"{name}-prices", "prices_shown", data_json=_PRICES),
    ]
    for decision_id in (f"{name}-{number}" for number in range(PURCHASES)):
        commands.append(Propose(name, decision_id, action="buy", params_json=_BUY))
        commands.append(Report(decision_id, _RECEIPT))
    return [*commands, Close(name)]


async def _fill(runtime: Runtime) -> None:
    for start in range(0, SESSIONS, 20):
        names = (f"s{number}" for number in range(start, min(start + 20, SESSIONS)))
        commands = [command for name in names for command in _conversation(name)]
        answers = await runtime.submit(commands, "host")
        assert len(answers) == len(commands)
        failed = [answer for answer in answers if not isinstance(answer, Result)]
        assert not failed, failed[0]


async def _beside_decisions(name: str, work: Coroutine[Any, Any, None], runtime: Runtime) -> None:
    start_s, task, waits_ms = time.monotonic(), asyncio.create_task(work), []
    while not task.done():
        # From when it is due, so that a busy event loop counts too.
        due_s = time.monotonic() + 0.02
        await asyncio.sleep(0.02)
        await runtime.run(SendEvent("live", f"{due_s}", "prices_shown", data_json=_PRICES), "host")
        waits_ms.append((time.monotonic() - due_s) * 1000)
    await task
    waits = f"{statistics.median(waits_ms):.0f} ms at the median, {max(waits_ms):.0f} ms at most"
    print(f"{name}: {time.monotonic() - start_s:.1f} s; a decision took {waits}", flush=True)


async def main(folder: Path, url: str) -> None:
    store = await Location(folder, url).open_store()
    runtime = Runtime(store, load_policy(POLICY, {}))
    await runtime.start()
    try:
        await _fill(runtime)
        print(f"{sum(tip.sequence for tip in (await store.reader.tips()).values()):,} records")
        await runtime.run(Open("live", os.urandom(16), "live"), "host")
        await _beside_decisions("no round", asyncio.sleep(2), runtime)
        archives, never_us = folder / "archives", 1 << 60
        for name, retention in {
            "archive": RetentionSettings(archives, 1, None),
            "drop": RetentionSettings(archives, never_us, 1),
            "expire": RetentionSettings(archives, never_us, None, 1),
        }.items():
            await _beside_decisions(name, RetentionSchedule(runtime, retention).run(), runtime)
        print(f"archives: {sum(path.stat().st_size for path in archives.iterdir()):,} bytes")
        assert not (await verify(store.reader)).problems
    finally:
        await runtime.stop()
        await store.close()


if __name__ == "__main__":
    with scratch() as folder:
        asyncio.run(main(folder, "".join(sys.argv[1:])))
