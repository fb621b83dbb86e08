"""The memory and CPU time of one sidecar, from which the Kubernetes manifests take their requests.

The sidecar inherits the environment, so STATELATCH_STORE measures it on PostgreSQL.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable

from benchmarks.servers import POLICY, STATELATCH, Server, scratch, started
from benchmarks.speed.shop import prices
from statelatch import AsyncClient, Grant
from statelatch_sidecar.cli.text import table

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
    await session.send_event("prices_shown", prices())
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


def row(name: str, server: Server, elapsed_s: float, used_s: float) -> tuple[str, ...]:
    cores = used_s / elapsed_s
    return name, f"{elapsed_s:.1f}", f"{used_s:.2f}", f"{cores:.3f}", str(server.peak_mib)


async def measured(name: str, server: Server, work: Awaitable[None]) -> tuple[str, ...]:
    start, before_s = time.perf_counter(), server.cpu_s
    await work
    return row(name, server, time.perf_counter() - start, server.cpu_s - before_s)


async def main() -> None:
    with scratch() as data:
        address = f"unix:{data}/agent.sock"
        serve = ("serve", POLICY, "--data", data, "--listen", address)
        with started(STATELATCH, *serve, "--metrics-listen", "127.0.0.1:0") as server:
            async with AsyncClient(address) as client:
                rows = [
                    ("phase", "seconds", "CPU seconds", "cores", "peak MiB"),
                    row("start", server, server.start_s, server.cpu_s),
                    await measured("idle", server, asyncio.sleep(PHASE_S)),
                    await measured(f"{PACE} sessions a second", server, steady(client)),
                    await measured(f"{FLOOD_SESSIONS:,} sessions, unpaced", server, flood(client)),
                ]
    print(table(rows))


asyncio.run(main())
