"""Load from the Python client, which gathers concurrent calls into batches by itself."""

import asyncio
import json
import time
from collections.abc import Sequence

from benchmarks.load import Pace, Timing
from benchmarks.servers import Server
from statelatch import AsyncClient
from statelatch.v1.agent_service_pb2 import ProposeRequest


async def propose(
    server: Server, proposals: Sequence[ProposeRequest], pace: Pace
) -> tuple[Timing, list[str]]:
    """Send proposals that must be allowed, and return their timing and decision ids."""
    latencies_s, ids = list[float](), list[str]()

    async def send(index: int, since_s: float) -> None:
        call, confidence = proposals[index].call, proposals[index].confidence
        params = json.loads(call.params_json)
        decision = await sessions[index].propose(call.action, params, confidence=confidence)
        latencies_s.append(time.perf_counter() - since_s)
        if not decision.grant:
            raise SystemExit(f"a proposal was not given a grant: {decision.message}")
        ids.append(decision.decision_id)

    async def keep_sending() -> None:
        for index in unsent:
            await send(index, time.perf_counter())

    async with AsyncClient(server.address) as client:
        # A session's subject is its id, so this takes up the sessions that are open.
        sessions = [
            await client.open_session(p.session_id, subject=p.session_id) for p in proposals
        ]
        unsent = iter(range(len(proposals)))
        before_s, start_s = server.cpu_s, time.perf_counter()
        async with asyncio.TaskGroup() as tasks:
            if pace.per_second:
                for index in unsent:
                    # A call is timed from when it was due, so that a late client hides nothing.
                    due_s = start_s + index / pace.per_second
                    if (early_s := due_s - time.perf_counter()) > 0:
                        await asyncio.sleep(early_s)
                    tasks.create_task(send(index, due_s))
            else:
                for _ in range(pace.in_flight):
                    tasks.create_task(keep_sending())
        elapsed_s, cpu_s = time.perf_counter() - start_s, server.cpu_s - before_s
    return Timing(elapsed_s, latencies_s, server_cpu_s=cpu_s, count=len(ids)), ids
