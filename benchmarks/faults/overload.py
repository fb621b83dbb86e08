"""Send a sidecar more than it can take, on loopback, and print what it answered and how fast."""

import argparse
import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from benchmarks.load import LoadGenerator, Pace, Timing, load_generator
from benchmarks.servers import Server, scratch, sidecar
from benchmarks.speed.agent import AGENT
from statelatch.v1.agent_service_pb2 import ClaimGrantRequest
from statelatch_sidecar.cli.text import table
from statelatch_sidecar.domain.limits import KIB
from tests.server.calls import PROTO, YAML, batch, opening, proposal, report, watching
from tests.support.policies import write_policy
from tests.support.sidecars import Served

_PROBE_INTERVAL_S = 0.1
_WAIT_S = 5
_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}

Flood = Callable[[LoadGenerator, Server, Any], Timing]


def _unary(load: LoadGenerator, server: Server, _: Any, *, per_second: int) -> Timing:
    calls = [proposal("absent", session_id=f"s{n % 100}") for n in range(5 * per_second)]
    return _send(load, server, "Propose", calls, Pace(per_second=per_second, may_fail=True))


def _large(load: LoadGenerator, server: Server, _: Any) -> Timing:
    call = batch(*[proposal("look", {"text": "x" * 255 * KIB}, validate_only=True)] * 16)
    return _send(load, server, "Batch", [call], Pace(500, again=999, may_fail=True))


def _batches(load: LoadGenerator, server: Server, _: Any) -> Timing:
    call = batch(*[proposal("pay", {"amount": 1}, validate_only=True)] * 1000)
    return _send(load, server, "Batch", [call], Pace(per_second=200, again=999, may_fail=True))


def _claims(load: LoadGenerator, server: Server, stubs: Any) -> Timing:
    review = stubs.agent.Propose(proposal("ask")).decision
    call = ClaimGrantRequest(decision_id=review.decision_id)
    call.wait.FromSeconds(4 * _WAIT_S)
    pace = Pace(per_second=1000, again=14_999, may_fail=True)
    return _send(load, server, "ClaimGrant", [call], pace)


def _streams(_: LoadGenerator, __: Server, stubs: Any) -> Timing:
    """Open streams and keep them open. Each is timed to its first response."""
    timing, streams = Timing(0, []), []
    for _number in range(2000):
        start_s, code = time.monotonic(), 0
        streams.append(stubs.audit.WatchRecords(watching(from_now=True), metadata=stubs.admin))
        try:
            next(streams[-1])
        except grpc.RpcError as error:
            code = error.code().value[0]
        timing.latencies_s.append(time.monotonic() - start_s)
        timing.codes.append(code)
    time.sleep(_WAIT_S)
    for stream in streams:
        stream.cancel()
    return timing


FLOODS: dict[str, Flood] = {
    "5,000 proposals a second": partial(_unary, per_second=5000),
    "10,000 proposals a second": partial(_unary, per_second=10_000),
    "4 MiB batches, 500 at once": _large,
    "200 full batches a second": _batches,
    "15,000 waiting claims": _claims,
    "2,000 streams": _streams,
}


def _send(load: LoadGenerator, server: Server, rpc: str, calls: list[Any], pace: Pace) -> Timing:
    return load.send([server], AGENT + rpc, [call.SerializeToString() for call in calls], pace)


def _probe(call: Callable[[], object], done: threading.Event) -> Timing:
    """Time small calls during a flood, on a connection other than the flood's."""
    timing = Timing(0, [])
    while not done.wait(_PROBE_INTERVAL_S):
        start_s, code = time.monotonic(), 0
        try:
            call()
        except grpc.RpcError as error:
            code = error.code().value[0]
        timing.latencies_s.append(time.monotonic() - start_s)
        timing.codes.append(code)
    return timing


def _rows(name: str, timing: Timing) -> Iterator[tuple[str, ...]]:
    by_code = defaultdict(list)
    for code, latency_s in zip(timing.codes, timing.latencies_s, strict=True):
        by_code[code].append(latency_s)
    for code, times_s in sorted(by_code.items()):
        shown = (f"{sorted(times_s)[int(len(times_s) * q)] * 1000:,.0f}" for q in (0.5, 0.99))
        yield (f"  {name}", _NAMES[code], f"{len(times_s):,}", *shown)


def _measure(name: str, load: LoadGenerator, policy: Path) -> Iterator[tuple[str, ...]]:
    with (
        sidecar(policy=policy) as server,
        grpc.insecure_channel(server.address) as channel,
        ThreadPoolExecutor() as threads,
    ):
        stubs, done = Served(server.address, server.data, channel), threading.Event()
        stubs.agent.Batch(batch(*(opening(f"s{n}") for n in range(101))))
        lookups = stubs.agent.Batch(batch(*(proposal(session_id="s100") for _ in range(250))))
        grants = [result.propose.decision for result in lookups.results]

        def settle() -> None:
            grants.append(grants.pop(0))
            stubs.agent.Report(report(grants[0], json.dumps({})))

        health_stub: Any = HealthStub(channel)
        health = partial(health_stub.Check, HealthCheckRequest())
        probes = [threads.submit(_probe, call, done) for call in (health, settle)]
        try:
            flood = FLOODS[name](load, server, stubs)
        finally:
            done.set()
        yield (f"{name}: {server.peak_mib} MiB", "", "", "", "")
        yield from _rows("the flood", flood)
        for probed, probe in zip(("health", "Report"), probes, strict=True):
            yield from _rows(probed, probe.result())
        # It must work again at once.
        stubs.agent.OpenSession(opening("after"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="floods with this in their name")
    only = parser.parse_args().only
    rows: list[tuple[str, ...]] = [("flood: peak memory", "status", "calls", "p50 ms", "p99 ms")]
    with load_generator() as load, scratch() as folder:
        policy = write_policy(folder, YAML, PROTO)
        for name in filter(lambda name: only in name, FLOODS):
            rows += _measure(name, load, policy)
    print(table(rows))


if __name__ == "__main__":
    main()
