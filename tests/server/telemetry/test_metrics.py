import asyncio
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from statelatch_sidecar.domain import limits
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.server.telemetry import gauges, prometheus
from statelatch_sidecar.server.telemetry.prometheus import endpoint
from statelatch_sidecar.server.telemetry.providers import Providers
from tests.runtime.backends.bank import hosting
from tests.runtime.backends.fakes import HttpFake, Reply
from tests.server.calls import batch, event, failure, opening, proposal, propose, shop, until
from tests.server.telemetry.traffic import METRICS, converse, running, scrape
from tests.support.policies import policy_from
from tests.support.sidecars import Clock, served
from tests.support.waiting import eventually


class Meters:
    def __init__(self):
        self._reader = InMemoryMetricReader()
        self.telemetry = Providers(metrics=MeterProvider([self._reader], shutdown_on_exit=False))

    def points(self, name):
        [resource] = self._reader.get_metrics_data().resource_metrics
        metrics = (metric for scope in resource.scope_metrics for metric in scope.metrics)
        return [p for m in metrics if m.name == f"statelatch.{name}" for p in m.data.data_points]

    def total(self, name, **labels):
        return sum(p.value for p in self.points(name) if labels.items() <= p.attributes.items())


def test_counters_count_the_records_and_gauges_survive_a_restart(tmp_path):
    with running(tmp_path, *METRICS) as sidecar:
        before = scrape(sidecar)
        converse(sidecar.agent)
        # A call is timed just after its reply has left.
        eventually(lambda: scrape(sidecar).get(("decision_duration_seconds_count",), 0) >= 10)
        after = scrape(sidecar)
    counters = {series: value for series, value in after.items() if series[0].endswith("_total")}
    assert counters.keys() <= before.keys()
    expected = {
        ("decisions_total", "pay", "allow"): 3,
        ("decisions_total", "(unknown)", "deny"): 2,
        ("denials_total", "GUARD_FAILED"): 1,
        ("outcomes_total", "send", "failed"): 1,
        ("person_needed_total", "ask"): 1,
        ("person_needed_total", "never"): 1,
        ("holds_total", "breaker"): 1,
        ("health_signs_total", "failed_check"): 1,
        ("health_signs_total", "stale_fingerprint"): 1,
        ("decision_duration_seconds_count",): 10,
    }
    assert {series: after[series] for series in expected} == expected

    with running(tmp_path, STATELATCH_METRICS_LISTEN="127.0.0.1:0") as sidecar:
        again = scrape(sidecar)
    for gauge in ("reviews_waiting", "holds_waiting", "agent_paused"):
        assert (before[gauge,], again[gauge,]) == (0, 1)
    assert again["reviews_oldest_age_seconds",] > 0


def test_scrapes_at_once_each_get_every_series_once():
    with endpoint("127.0.0.1:0") as reader, ThreadPoolExecutor(4) as scrapers:
        provider = MeterProvider([reader], shutdown_on_exit=False)
        provider.get_meter("test").create_counter("counted").add(1)

        def times_counted(_):
            return [family.name for family in reader._registry.collect()].count("counted")

        # A pause between filling the reader's queue and emptying it lets the others in.
        reader._collector._callback = lambda: (reader.collect(), time.sleep(0.02))
        assert list(scrapers.map(times_counted, range(4))) == [1] * 4


def test_a_silent_scraper_is_dropped_quietly(monkeypatch, caplog, capsys):
    monkeypatch.setattr(prometheus, "_SILENCE_S", 0.05)
    with caplog.at_level("INFO", "statelatch"), endpoint("127.0.0.1:0"):
        port = int(re.search(r":(\d+)/metrics", caplog.text)[1])
        with socket.create_connection(("127.0.0.1", port), timeout=30) as silent:
            assert silent.recv(1) == b""
    assert not capsys.readouterr().err


async def test_an_events_hold_counts_under_its_name(tmp_path):
    policy = policy_from(
        "initial: a\nstates: {a: {actions: [look]}}\nactions: {look: {lookup: true}}\n"
        "events: {help: {steps: [{hold: Asked for a person.}]}}"
    )
    meters = Meters()
    async with served(policy, tmp_path, telemetry=meters.telemetry) as sidecar:
        await sidecar.agent.OpenSession(opening())
        await sidecar.agent.SendEvent(event("help"))
        assert meters.total("person_needed", action="help") == meters.total("person_needed") == 1


async def test_invented_actions_make_no_series(tmp_path):
    meters = Meters()
    async with served(shop(), tmp_path, telemetry=meters.telemetry) as sidecar:
        await sidecar.agent.OpenSession(opening())
        series = len(meters.points("decisions"))
        await sidecar.agent.Batch(batch(*(proposal(f"invented_{n}") for n in range(50))))
        assert (len(meters.points("decisions")), meters.total("decisions")) == (series, 50)


async def test_a_batch_that_is_cut_short_is_timed(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(limits, "COMMIT_BYTES", 0)
    meters = Meters()
    async with served(shop(), tmp_path, telemetry=meters.telemetry) as sidecar:
        await sidecar.agent.OpenSession(opening())
        await sidecar.agent.Batch(batch(proposal(), proposal()))
        assert [point.count for point in meters.points("decision.duration")] == [1]
    assert "ValueError" not in caplog.text


async def test_only_what_is_committed_counts(tmp_path):
    meters = Meters()
    async with served(shop(), tmp_path, telemetry=meters.telemetry) as sidecar:
        await sidecar.agent.OpenSession(opening())
        for _ in range(2):
            await propose(sidecar, request_id="repeated")
        await propose(sidecar, validate_only=True)
        await failure(sidecar.agent.Propose(proposal(session_id="never-opened")))
        await sidecar.runtime.store.own.fetch("PRAGMA query_only = ON")
        failed = meters.total("failed_calls", reason="STORE_FAILED")
        await failure(sidecar.agent.Propose(proposal()))
        assert meters.total("decisions") == 1
        assert [point.count for point in meters.points("decision.duration")] == [2]
        assert meters.total("failed_calls", reason="STORE_FAILED") == failed + 1


async def test_a_timer_that_ran_out_between_two_runs_counts(tmp_path):
    meters, clock = Meters(), Clock()
    async with served(shop(), tmp_path, clock) as sidecar:
        await sidecar.agent.OpenSession(opening())
        await propose(sidecar, "pay", {"amount": 1})
    clock.advance(3600)
    async with served(shop(), tmp_path, clock, telemetry=meters.telemetry):
        await until(lambda: meters.total("outcomes", action="pay", outcome="unknown") == 1)
        assert meters.total("holds", cause="unknown_outcome") == 1


async def test_gauges_follow_a_circuit_and_go_when_the_store_cannot_be_read(tmp_path, monkeypatch):
    async def unreadable(_owner):
        raise StoreError("disk I/O error")

    monkeypatch.setattr(gauges, "_INTERVAL_S", 0.01)
    meters = Meters()
    with HttpFake().running() as backend:
        backend.usual = Reply(status=500)
        async with hosting(backend, tmp_path, telemetry=meters.telemetry) as host:
            for _ in range(3):
                await host.look("cached")
            await until(lambda: meters.total("circuit.open", backend="bank") == 1)
            monkeypatch.setattr(host.sidecar.runtime.store.reader, "row_count", unreadable)
            await until(lambda: meters.total("store.readable") == 0)
            assert not meters.points("reviews.waiting")


@pytest.mark.parametrize("trouble", ["hangs", "faults"])
async def test_gauges_never_go_stale_and_come_back(tmp_path, monkeypatch, trouble):
    over = asyncio.Event()

    async def row_count(_owner):
        if trouble == "faults" and not over.is_set():
            raise RuntimeError
        await over.wait()
        return 7

    monkeypatch.setattr(gauges, "_INTERVAL_S", 0.01)
    monkeypatch.setattr(gauges, "_FRESH_S", 0.5)
    meters = Meters()
    async with served(shop(), tmp_path, telemetry=meters.telemetry) as sidecar:
        monkeypatch.setattr(sidecar.runtime.store.reader, "row_count", row_count)
        await until(lambda: meters.total("store.readable") == 0)
        over.set()
        await until(lambda: meters.total("reviews.waiting") == 7)


async def test_a_fault_in_an_observer_reaches_no_caller(tmp_path, caplog):
    class Faulty:
        def committed(self, *_):
            raise RuntimeError("faulty observer")

        answered = committed

    async with served(shop(), tmp_path) as sidecar:
        sidecar.runtime.observers.append(Faulty())
        await sidecar.agent.OpenSession(opening())
        assert (await propose(sidecar)).HasField("grant")
    assert "faulty observer" in caplog.text
