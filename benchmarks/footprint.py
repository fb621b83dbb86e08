"""The memory and CPU time of one sidecar, from which the Kubernetes manifests take their requests.

The sidecar inherits the environment, so STATELATCH_STORE measures it on PostgreSQL.
"""

import asyncio
import itertools
import re
import time
from collections.abc import Awaitable
from pathlib import Path

import psutil

from benchmarks.servers import POLICY, scratch, started
from statelatch import AsyncClient, Grant
from statelatch_sidecar.cli.text import table

PRICES = {"prices_cents": {str(100_000 + n): 500 for n in range(20)}, "last_order_id": ""}
PHASE_S = 30
PACE = 5
# More than the sidecar's cache holds.
FLOOD_SESSIONS = 20_000
FLOOD_IN_FLIGHT = 64

_session_ids = map("session-{}".format, itertools.count())


async def converse(client: AsyncClient) -> None:
    """Four calls: a new session, an event, a proposal and its report."""

    def buy(grant: Grant) -> dict[str, object]:
        return {"order_id": grant.decision_id, "total_cents": 1000}

    session_id = next(_session_ids)
    session = await client.open_session(session_id, subject=session_id)
    await session.send_event("prices_shown", PRICES)
    result = await session.run("buy", {"product_id": "100007", "quantity": 2}, buy)
    if result.outcome != "succeeded":
        raise SystemExit(f"a purchase did not succeed: {result.message}")


async def steady(client: AsyncClient) -> None:
    for _ in range(PHASE_S * PACE):
        await asyncio.gather(converse(client), asyncio.sleep(1 / PACE))


async def flood(client: AsyncClient) -> None:
    waiting = iter(range(FLOOD_SESSIONS))

    async def work() -> None:
        for _ in waiting:
            await converse(client)

    await asyncio.gather(*(work() for _ in range(FLOOD_IN_FLIGHT)))


def cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def row(name: str, process: psutil.Process, elapsed_s: float, used_s: float) -> tuple[str, ...]:
    [peak_kib] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    cores = used_s / elapsed_s
    return name, f"{elapsed_s:.1f}", f"{used_s:.2f}", f"{cores:.3f}", f"{int(peak_kib) / 1024:.0f}"


async def measured(name: str, process: psutil.Process, work: Awaitable[None]) -> tuple[str, ...]:
    start, before_s = time.perf_counter(), cpu_s(process)
    await work
    return row(name, process, time.perf_counter() - start, cpu_s(process) - before_s)


async def main() -> None:
    with scratch() as data:
        address = f"unix:{data}/agent.sock"
        serve = ("serve", POLICY, "--data", data, "--listen", address)
        with started("statelatch_sidecar", *serve, "--metrics-listen", "127.0.0.1:0") as server:
            async with AsyncClient(address) as client:
                process = server.process
                rows = [
                    ("phase", "seconds", "CPU seconds", "cores", "peak MiB"),
                    row("start", process, server.start_s, cpu_s(process)),
                    await measured("idle", process, asyncio.sleep(PHASE_S)),
                    await measured(f"{PACE} sessions a second", process, steady(client)),
                    await measured(f"{FLOOD_SESSIONS:,} sessions, unpaced", process, flood(client)),
                ]
    print(table(rows))


asyncio.run(main())
