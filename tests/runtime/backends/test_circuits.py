"""A backend's circuit breaker, and the results that stand in while it is down."""

import json

from statelatch.v1.audit_service_pb2 import GetStatusRequest
from tests.runtime.backends.bank import execution, hosting, is_held, outcome
from tests.runtime.backends.fakes import Reply, only_http
from tests.server.calls import opening, records, until

# Neither depends on the transport.
pytestmark = only_http

DOWN = Reply(status=500)


async def trip(host, backend):
    backend.will(DOWN, DOWN, DOWN)
    for _ in range(3):
        await host.look("cached", "other")
    backend.calls.clear()


async def changes(host):
    found = await records(host.sidecar, kinds=["RECORD_KIND_CIRCUIT"])
    return [json.loads(record.body_json)["circuit"]["state"] for record in found]


async def test_an_open_circuit_fails_calls_at_once_and_costs_no_strike(host, backend):
    await trip(host, backend)
    for _ in range(5):
        response = await host.execute()
        assert (outcome(response), is_held(response)) == ("BACKEND_UNAVAILABLE", False)
    assert not backend.calls
    assert (await host.account()).get("spent", 0) == 0
    assert await changes(host) == ["open"] and "alert" in await host.kinds()
    status = await host.sidecar.audit.GetStatus(GetStatusRequest(), metadata=host.sidecar.admin)
    assert list(status.circuits.values()) == ["open"]


async def test_only_failures_in_a_row_count_and_a_refusal_is_none(host, backend):
    backend.will(DOWN, DOWN, Reply(status=404), DOWN, DOWN, Reply(), DOWN, DOWN)
    for _ in range(8):
        await host.look("cached")
    assert len(backend.calls) == 8 and await changes(host) == []


async def test_one_probe_goes_after_the_cool_off_and_closes_the_circuit(host, backend):
    await trip(host, backend)
    host.clock.advance(61)
    backend.will(Reply(hangs=True))
    probe = host.agent.Execute(execution("look", {"key": "k"}))
    await until(lambda: backend.calls)
    assert outcome(await host.look()) == "BACKEND_UNAVAILABLE"
    backend.release.set()
    assert outcome(await probe) == outcome(await host.execute()) == "succeeded"
    assert await changes(host) == ["open", "half_open", "closed"]


async def test_a_failed_probe_opens_it_again(host, backend):
    await trip(host, backend)
    host.clock.advance(61)
    backend.will(DOWN)
    await host.look("cached")
    assert outcome(await host.look()) == "BACKEND_UNAVAILABLE"
    assert await changes(host) == ["open", "half_open", "open"]


async def test_an_open_circuit_survives_a_restart(backend, data):
    async with hosting(backend, data) as host:
        await trip(host, backend)
    async with hosting(backend, data) as host:
        assert outcome(await host.execute()) == "BACKEND_UNAVAILABLE"


async def test_a_lookup_falls_back_on_its_last_result_marked_stale(host, backend):
    fresh, then_us = await host.look("cached"), host.clock()
    host.clock.advance(599)
    backend.will(DOWN)
    stale = await host.look("cached")
    assert (outcome(stale), stale.result_text) == ("succeeded", fresh.result_text)
    assert stale.stale and not fresh.stale and stale.result_time.ToMicroseconds() == then_us
    assert (await host.account())["stale"] is True

    host.clock.advance(2)
    backend.will(DOWN)
    assert outcome(await host.look("cached")) == "unknown"


async def test_a_fallback_is_for_the_same_params_and_subject_only(host, backend):
    await host.agent.OpenSession(opening("same", "u1"))
    await host.agent.OpenSession(opening("other", "u2"))
    await host.look("cached")
    await trip(host, backend)
    assert (await host.look("cached", session_id="same")).stale
    assert outcome(await host.look("cached", session_id="other")) == "failed"
    assert outcome(await host.look("cached", "another key")) == "failed"
    assert not backend.calls


async def test_sessions_without_a_subject_share_no_fallback(host, backend):
    for session_id in ("a", "b"):
        await host.agent.OpenSession(opening(session_id, ""))
    backend.will(Reply(), DOWN, DOWN)
    await host.look("cached", session_id="a")
    assert not (await host.look("cached", session_id="b")).stale
    assert (await host.look("cached", session_id="a")).stale


async def test_a_refusal_outdates_the_last_result(host, backend):
    backend.will(Reply(), Reply(status=404), DOWN)
    outcomes = [outcome(await host.look("cached")) for _ in range(3)]
    assert outcomes == ["succeeded", "failed", "unknown"]
