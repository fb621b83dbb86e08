"""What a call costs, beside the least that a gRPC call and a synced write can."""

import os
import time
from functools import partial
from pathlib import Path

from benchmarks.servers import sidecar, started
from benchmarks.speed import echo
from benchmarks.speed.client import Pace, Timing
from benchmarks.speed.rounds import Setting, compare, judge
from benchmarks.speed.shop import ALONE, BATCHED, MANY, Shop

_ALONE_CALLS = 500


def calls(setting: Setting) -> None:
    with sidecar() as server, started(echo.__name__) as bare:
        shop = Shop(setting.client, [server], setting.calls)

        def echoed(pace: Pace, count: int | None = None) -> Timing:
            requests = [request.SerializeToString() for request in shop.proposals(count)]
            return setting.client.send([bare], echo.METHOD, requests, pace)

        found = compare(
            setting,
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
    judge("unary rate, of echo's", unary.rate / bare_call.rate, least=0.6)
    judge("echo's CPU, of unary's", bare_call.cpu_us / unary.cpu_us, least=0.6)
    judge("batched rate, of echo's", found["Propose in Batch"].rate / bare_call.rate, least=4)
    lone_us = found["Propose, 1 in flight"].p50_us
    judge("latency, of echo's and a synced write's", lone_us / floor_us, most=1.5)


def arrivals(setting: Setting) -> None:
    """Latency runs from when a call was due, so a queue shows in it. Each rate lasts a second."""
    with sidecar() as server:
        shop = Shop(setting.client, [server], 2000)
        paces = {n: Pace(per_second=n, may_fail=True) for n in (100, 250, 500, 1000, 2000)}
        found = compare(
            setting,
            {f"Propose, {n:,} a second": partial(shop.propose, paces[n], n) for n in paces},
        )
    judge("p99 ms at 2,000 a second", found["Propose, 2,000 a second"].p99_us / 1000, most=15)


def _synced_writes(path: Path) -> Timing:
    """One page, in place and then `fsync`: the cheapest that a commit could be."""
    descriptor, latencies_s = os.open(path, os.O_WRONLY | os.O_CREAT), []
    for _ in range(_ALONE_CALLS):
        start = time.perf_counter()
        os.pwrite(descriptor, os.urandom(4096), 0)
        os.fsync(descriptor)
        latencies_s.append(time.perf_counter() - start)
    os.close(descriptor)
    return Timing(sum(latencies_s), latencies_s, count=_ALONE_CALLS)
