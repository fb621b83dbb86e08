"""Costs that are counted and not timed, so that no noise can disturb them."""

import sys
import tracemalloc
from collections import Counter
from pathlib import Path

from statelatch_sidecar.domain.commands import Open, Propose, Report
from statelatch_sidecar.ledger.store import Selection, extent_of
from statelatch_sidecar.ledger.verifying import rebuilt
from statelatch_sidecar.ledger.verifying.verify import verify
from tests.runtime.retention.calls import firm
from tests.server.calls import assert_intact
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
    assert sum(own) / 256 <= 35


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
        for numbers in (range(200), range(200, 1000)):
            await sidecar.runtime.submit(openings(numbers) + payments(numbers), "test")
            tracemalloc.start()
            try:
                found = await verify(sidecar.runtime.store.reader, decisions=True)
                peaks.append(tracemalloc.get_traced_memory()[1])
            finally:
                tracemalloc.stop()
            assert (found.problems, found.derived_count) == ([], 2 * numbers.stop)
    assert peaks[1] < 1.2 * peaks[0]
