"""What a call costs, beside the least that a gRPC call and a synced write can."""

import os
import time
from functools import partial
from pathlib import Path

from benchmarks.load import Pace, Timing
from benchmarks.servers import sidecar, started
from benchmarks.speed import echo
from benchmarks.speed.agent import ALONE, BATCHED, MANY
from benchmarks.speed.rounds import Run, compare, show
from benchmarks.speed.shop import Shop

_ALONE_CALLS = 500


def calls(run: Run) -> None:
    with sidecar() as server, started(echo.__name__) as bare:
        shop = Shop(run.load, [server], run.calls)

        def echoed(pace: Pace, count: int | None = None) -> Timing:
            requests = [request.SerializeToString() for request in shop.proposals(count)]
            return run.load.send([bare], echo.METHOD, requests, pace)

        found = compare(
            run,
            {
                "a synced write": partial(_synced_writes, server.data / "synced"),
                "echo, 1 in flight": partial(echoed, ALONE, _ALONE_CALLS),
                "Propose, 1 in flight": partial(shop.propose, ALONE, _ALONE_CALLS),
                "echo, 64": partial(echoed, MANY),
                "GetPrompt, 64": partial(shop.prompt, MANY),
                "Propose, 64": partial(shop.propose, MANY),
                "Report, 64": partial(shop.report, MANY),
                "Propose in Batch": partial(shop.propose, BATCHED),
                "Report in Batch": partial(shop.report, BATCHED),
            },
        )
    bare_call, unary = found["echo, 64"], found["Propose, 64"]
    floor_us = found["echo, 1 in flight"].p50_us + found["a synced write"].p50_us
    show("unary rate, of echo's", unary.rate / bare_call.rate)
    show("echo's CPU, of unary's", bare_call.cpu_us / unary.cpu_us)
    show("batched rate, of echo's", found["Propose in Batch"].rate / bare_call.rate)
    lone_us = found["Propose, 1 in flight"].p50_us
    show("latency, of echo's and a synced write's", lone_us / floor_us)


def arrivals(run: Run) -> None:
    """Time calls at fixed rates, each for a second. Latency runs from when a call was due."""
    with sidecar() as server:
        shop = Shop(run.load, [server], 2000)
        paces = {n: Pace(per_second=n, may_fail=True) for n in (100, 250, 500, 1000, 2000)}
        cases = {
            f"{name}, {rate:,} a second": partial(send, pace, rate)
            for name, send in (("Propose", shop.propose), ("AsyncClient", shop.propose_gathered))
            for rate, pace in paces.items()
        }
        compare(run, cases)


def _synced_writes(path: Path) -> Timing:
    """Time one page's write and `fsync`, the cheapest that a commit could be."""
    descriptor, latencies_s = os.open(path, os.O_WRONLY | os.O_CREAT), []
    for _ in range(_ALONE_CALLS):
        start = time.perf_counter()
        os.pwrite(descriptor, os.urandom(4096), 0)
        os.fsync(descriptor)
        latencies_s.append(time.perf_counter() - start)
    os.close(descriptor)
    return Timing(sum(latencies_s), latencies_s, count=_ALONE_CALLS)
