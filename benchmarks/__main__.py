"""Every case runs once in each round, so that a noisy minute falls on all of them alike."""

import argparse
import asyncio
import itertools
import json
import os
import platform
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import echo
from benchmarks.load import Server, Timing, started
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import OUTCOME_SUCCEEDED, VERDICT_ALLOW
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE
from statelatch_sidecar.cli.text import table

AGENT = "/statelatch.v1.AgentService/"
POLICY = Path(__file__).with_name("policy.yaml")
BATCH_CALLS = 64
PRICES = {"prices_cents": {str(100_000 + n): 500 for n in range(20)}, "last_order_id": ""}
BUY = pb.Call(action="buy", params_json='{"product_id": "100007", "quantity": 2}')


class Benchmark:
    def __init__(self, sidecar: Server, bare: Server, session_count: int) -> None:
        self._sidecar, self._bare = sidecar, bare
        self._sessions = [f"session-{number}" for number in range(session_count)]
        self._request_ids = map(str, itertools.count())
        # By case and calls in flight.
        self.timings: dict[tuple[str, int], list[Timing]] = defaultdict(list)

    async def open_sessions(self) -> None:
        opens = [pb.OpenSessionRequest(session_id=id_, subject=id_) for id_ in self._sessions]
        events = [
            pb.SendEventRequest(
                session_id=id_,
                request_id="prices",
                event="prices_shown",
                data_json=json.dumps(PRICES),
            )
            for id_ in self._sessions
        ]
        await self._send("OpenSession", "open_session", opens, 1, batched=True)
        await self._send("SendEvent", "send_event", events, 1, batched=True)

    async def round(self) -> None:
        for in_flight in (1, 64):
            timing = await self._bare.time(echo.METHOD, self._proposals(), in_flight)
            self.timings["echo", in_flight].append(timing)
            await self._step(in_flight, batched=False)
        await self._step(4, batched=True)

    async def _step(self, in_flight: int, *, batched: bool) -> None:
        """Each session gets a prompt, proposes and reports. Every answer is checked."""
        suffix = f", {BATCH_CALLS} a Batch" if batched else ""
        asks = [pb.GetPromptRequest(session_id=id_) for id_ in self._sessions]
        timing, answers = await self._send("GetPrompt", "get_prompt", asks, in_flight, batched)
        if any(answer.prompt.actions != ["buy"] for answer in answers):
            raise SystemExit("a prompt did not offer the action")
        self.timings[f"GetPrompt{suffix}", in_flight].append(timing)

        timing, answers = await self._send(
            "Propose", "propose", self._proposals(), in_flight, batched
        )
        if any(a.decision.verdict != VERDICT_ALLOW or a.decision.duplicate for a in answers):
            raise SystemExit("a proposal was not given a new grant")
        self.timings[f"Propose{suffix}", in_flight].append(timing)

        reports = [
            pb.ReportRequest(
                decision_id=answer.decision.decision_id,
                result_text=json.dumps(
                    {"order_id": answer.decision.decision_id, "total_cents": 1000}
                ),
                entity_view=ENTITY_VIEW_NONE,
            )
            for answer in answers
        ]
        timing, answers = await self._send("Report", "report", reports, in_flight, batched)
        if any(answer.outcome != OUTCOME_SUCCEEDED or answer.findings for answer in answers):
            raise SystemExit("a report was not applied")
        self.timings[f"Report{suffix}", in_flight].append(timing)

    def _proposals(self) -> list[pb.ProposeRequest]:
        return [
            pb.ProposeRequest(session_id=id_, request_id=request_id, call=BUY, confidence=0.9)
            for id_, request_id in zip(self._sessions, self._request_ids, strict=False)
        ]

    async def _send(
        self, rpc: str, member: str, requests: Sequence[Any], in_flight: int, batched: bool
    ) -> tuple[Timing, list[Any]]:
        if not batched:
            timing = await self._sidecar.time(AGENT + rpc, requests, in_flight)
            return timing, list(map(getattr(pb, f"{rpc}Response").FromString, timing.responses))
        calls = [pb.BatchCall(**{member: request}) for request in requests]
        starts = range(0, len(calls), BATCH_CALLS)
        batches = [pb.BatchRequest(calls=calls[start : start + BATCH_CALLS]) for start in starts]
        timing = await self._sidecar.time(AGENT + "Batch", batches, in_flight)
        results = (
            r for data in timing.responses for r in pb.BatchResponse.FromString(data).results
        )
        return timing, [getattr(result, member) for result in results]


def report(timings: dict[tuple[str, int], list[Timing]], calls: int) -> str:
    def rates(case: tuple[str, int]) -> list[float]:
        return [calls / timing.elapsed_s for timing in timings[case]]

    rows: list[Sequence[str | int]] = [
        ("call", "in flight", "a second", "range", "of echo", "p50 µs", "p99 µs", "server CPU µs")
    ]
    for case, runs in timings.items():
        rate, echo_rate = map(
            statistics.median, (rates(case), rates(("echo", 64 if case[1] > 1 else 1)))
        )
        latencies_s = sorted(latency for run in runs for latency in run.latencies_s)
        p50, p99 = (
            round(latencies_s[int(len(latencies_s) * share)] * 1e6) for share in (0.5, 0.99)
        )
        cpu_us = round(sum(run.server_cpu_s for run in runs) / len(runs) / calls * 1e6)
        spread = f"{min(rates(case)):,.0f} to {max(rates(case)):,.0f}"
        rows.append((*case, round(rate), spread, f"{rate / echo_rate:.2f}", p50, p99, cpu_us))
    return table(rows)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2048, help="calls of each case in a round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    # Here, and not in the system's temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(prefix="statelatch-data-", dir=".") as data:
        serve = ("serve", str(POLICY), "--data", data, "--listen", "127.0.0.1:0")
        async with started("statelatch_sidecar", *serve) as sidecar, started(echo.__name__) as bare:
            benchmark = Benchmark(sidecar, bare, options.calls)
            await benchmark.open_sessions()
            for _ in range(options.rounds):
                await benchmark.round()
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"{options.rounds} rounds of {options.calls:,} calls, each synced to disk; {machine}\n")
    print(report(benchmark.timings, options.calls))


asyncio.run(main())
