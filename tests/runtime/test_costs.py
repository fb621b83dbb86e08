"""Costs that are counted and not timed, so that no noise can disturb them."""

import sys
import tracemalloc
from collections import Counter
from pathlib import Path

from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.domain.commands import Open, Propose, Report
from statelatch_sidecar.ledger.store import Selection, extent_of
from statelatch_sidecar.ledger.verifying import rebuilt
from statelatch_sidecar.ledger.verifying.verify import verify
from statelatch_sidecar.policy.loader import load_policy
from tests.runtime.retention.calls import firm
from tests.server.calls import assert_intact
from tests.support import ROOT
from tests.support.policies import policy_from
from tests.support.sidecars import served

ONCE = "session.successes.tool_000 == 0"


def openings(numbers):
    return [Open(f"s{n}", bytes(16), f"u{n}", {"tenant": f"t{n}"}) for n in numbers]


def payments(numbers):
    return [
        Propose(f"s{n}", f"d{n}", "r", action="pay", params_json='{"amount":1}') for n in numbers
    ]


async def test_a_batched_grant_makes_few_calls_in_the_runtime_and_the_ledger(tmp_path):
    calls = Counter()

    def count(frame, event, _):
        if event == "call":
            calls[Path(frame.f_code.co_filename)] += 1

    async with served(firm(), tmp_path / "data") as sidecar:
        await sidecar.runtime.submit(openings(range(256)), "test")
        sys.setprofile(count)
        try:
            answers = await sidecar.runtime.submit(payments(range(256)), "test")
        finally:
            sys.setprofile(None)
    assert all(answer.decision_state.grant for answer in answers)
    own = [n for path, n in calls.items() if {"runtime", "ledger"} & set(path.parts[-3:-1])]
    assert sum(own) / 256 <= 41


async def test_the_python_calls_of_a_batched_grant_are_bounded(tmp_path):
    """The whole way from request to reply, with a need, three guards and a reservation."""
    count, calls = 200, Counter()
    prices = '{"prices_cents": {"100007": 5}, "last_order_id": ""}'
    buy = pb.Call(action="buy", params_json='{"product_id": "100007", "quantity": 2}')

    def batch(name, request, **members):
        requests = (request(session_id=f"s{n}", **members) for n in range(count))
        return pb.BatchRequest(calls=[pb.BatchCall(**{name: each}) for each in requests])

    async with served(load_policy(ROOT / "benchmarks/policy.yaml"), tmp_path) as sidecar:
        await sidecar.agent.Batch(batch("open_session", pb.OpenSessionRequest, subject="u"))
        shown = {"request_id": "e", "event": "prices_shown", "data_json": prices}
        await sidecar.agent.Batch(batch("send_event", pb.SendEventRequest, **shown))
        proposals = batch("propose", pb.ProposeRequest, request_id="p", call=buy)
        sys.setprofile(lambda _frame, event, _: calls.__setitem__(event, calls.get(event, 0) + 1))
        try:
            response = await sidecar.agent.Batch(proposals)
        finally:
            sys.setprofile(None)
    assert all(result.propose.decision.HasField("grant") for result in response.results)
    assert calls["call"] / count <= 247


async def test_a_record_holds_only_the_count_that_it_changes(tmp_path):
    names = [f"tool_{number:03}" for number in range(300)]
    actions = ", ".join(f"{name}: {{}}" for name in names[1:])
    policy = policy_from(f"""
        initial: open
        states: {{open: {{actions: [{", ".join(names)}]}}}}
        actions: {{{actions}, tool_000: {{guards: [{{name: once, require: {ONCE}}}]}}}}
    """)
    async with served(policy, tmp_path / "data") as sidecar:
        commands = openings([0])
        for name in names:
            commands += [Propose("s0", name, name, action=name), Report(name, "ok")]
        again = Propose("s0", "again", "again", action=names[0])
        *_, denied = await sidecar.runtime.submit([*commands, again], "test")
        reader = sidecar.runtime.store.reader
        until = extent_of(await reader.tips())
        entries, _ = await reader.entries({1: 1}, until, Selection(), 1000, 1 << 30)
        assert max(len(entry.body) for entry in entries[:-1]) < 1000
        assert denied.session.status.successes == dict.fromkeys(names, 1)
        assert denied.decision_state.decision.reason == "GUARD_FAILED"
        await assert_intact(sidecar)


async def test_the_memory_of_verify_does_not_grow_with_the_ledger(tmp_path, monkeypatch):
    monkeypatch.setattr(rebuilt, "CACHE_BYTES", 100_000)
    peaks = []
    async with served(firm(), tmp_path / "data") as sidecar:
        for numbers in (range(150), range(150, 400)):
            await sidecar.runtime.submit(openings(numbers) + payments(numbers), "test")
            tracemalloc.start()
            try:
                found = await verify(sidecar.runtime.store.reader, decisions=True)
                peaks.append(tracemalloc.get_traced_memory()[1])
            finally:
                tracemalloc.stop()
            assert (found.problems, found.derived_count) == ([], 2 * numbers.stop)
    assert (peaks[1] - peaks[0]) / 500 < 100, "bytes for each record that was added"
