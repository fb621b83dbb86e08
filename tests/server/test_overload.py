"""Each bound on waiting calls, made small. `make bench-overload` floods a real process."""

import asyncio
import gc

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.domain import limits
from tests.server.calls import (
    batch,
    failure,
    note,
    paused_commit,
    proposal,
    propose,
    report,
    until,
    watching,
)
from tests.server.people import resolve, withdraw

OVERLOADED = ("RESOURCE_EXHAUSTED", "OVERLOADED")
LARGE = "x" * 100 * limits.KIB


@pytest.fixture
def store_url():
    return ""


async def test_a_full_queue_has_room_for_reports_and_health_answers(sidecar, monkeypatch):
    grants = [await propose(sidecar) for _ in range(2)]
    monkeypatch.setattr(limits, "WAITING_CALLS", 3)
    with paused_commit(sidecar) as reached:
        accepted = [sidecar.agent.Propose(proposal())]
        await reached.wait()
        accepted.append(sidecar.agent.Batch(batch(*(proposal() for _ in range(3)))))
        await until(lambda: sidecar.runtime.queue._waiting_commands == 3)
        assert await failure(sidecar.agent.Batch(batch(proposal()))) == OVERLOADED
        accepted.append(sidecar.agent.Report(report(grants[0])))
        accepted.append(sidecar.agent.Batch(batch(report(grants[1]))))
        health = health_pb2_grpc.HealthStub(sidecar.channel)
        answer = await health.Check(health_pb2.HealthCheckRequest())
        assert answer.status == answer.SERVING
        await until(lambda: sidecar.runtime.queue._waiting_commands == 5)
    await asyncio.gather(*accepted)


async def test_large_requests_leave_room_for_small_ones_and_for_reports(sidecar, monkeypatch):
    grant = await propose(sidecar)
    monkeypatch.setattr(limits, "WAITING_BYTES", 150 * limits.KIB)
    with paused_commit(sidecar) as reached:
        accepted = [sidecar.agent.SendEvent(note("a", LARGE))]
        await reached.wait()
        assert await failure(sidecar.agent.SendEvent(note("b", LARGE))) == OVERLOADED
        accepted += [sidecar.agent.Propose(proposal()), sidecar.agent.Report(report(grant, LARGE))]
        await until(lambda: sidecar.runtime.queue._waiting_commands == 2)
    await asyncio.gather(*accepted)
    await sidecar.agent.SendEvent(note("b", LARGE))


async def test_a_batch_stops_answering_past_its_bound_and_a_repeat_gets_the_rest(
    sidecar, monkeypatch
):
    monkeypatch.setattr(limits, "BATCH_RESPONSE_BYTES", len(LARGE) + 10 * limits.KIB)
    pay = proposal("pay", {"amount": 101})
    calls = batch(note("a", LARGE), pb.GetSessionRequest(session_id="s1"), pay)
    fitting, large, last = (await sidecar.agent.Batch(calls)).results
    assert fitting.HasField("send_event") and large.error == last.error
    assert last.error.reason == "OVERLOADED" and "repeat it on its own" in last.error.message
    repeated = (await sidecar.agent.Propose(pay)).decision
    assert repeated.duplicate and repeated.findings[0].rule == "within_limit"


async def test_a_batch_gives_each_new_grant_even_past_its_bound(sidecar, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_RESPONSE_BYTES", 1)
    review, look = await propose(sidecar, "ask"), proposal()
    await resolve(sidecar, review.decision_id)
    claim = pb.ClaimGrantRequest(decision_id=review.decision_id)
    read = pb.GetDecisionRequest(decision_id=review.decision_id)
    calls = batch(pb.GetSessionRequest(session_id="s1"), claim, look, look, read)
    _, claimed, proposed, *rest = (await sidecar.agent.Batch(calls)).results
    assert claimed.claim_grant.decision.grant.action == "ask"
    assert proposed.propose.decision.grant.action == "look"
    assert [result.error.reason for result in rest] == ["OVERLOADED"] * 2


async def test_a_batch_keeps_room_for_the_grants_at_its_end(sidecar):
    await sidecar.agent.SendEvent(note("a", LARGE))
    reads = [pb.GetSessionRequest(session_id="s1")] * 30
    looks = [proposal("look", {"text": LARGE}) for _ in range(15)]
    response = await sidecar.agent.Batch(batch(*reads, *looks))
    assert response.ByteSize() < 4 * limits.MIB
    assert all(result.propose.decision.HasField("grant") for result in response.results[30:])


async def test_a_refused_request_is_freed_without_the_collector(sidecar, monkeypatch):
    def kept():
        return [each for each in gc.get_objects() if isinstance(each, pb.BatchRequest)]

    monkeypatch.setattr(limits, "WAITING_CALLS", 0)
    sent, before = batch(proposal()), len(kept())
    gc.disable()
    try:
        assert await failure(sidecar.agent.Batch(sent)) == OVERLOADED
        assert len(kept()) <= before
    finally:
        gc.enable()


async def test_waiting_claims_are_bounded_and_one_that_need_not_wait_passes(sidecar, monkeypatch):
    def claim(decision):
        request = pb.ClaimGrantRequest(decision_id=decision.decision_id, wait={"seconds": 600})
        return sidecar.agent.ClaimGrant(request)

    monkeypatch.setattr(limits, "WAITING_CLAIMS", 1)
    ended = await propose(sidecar, "ask")
    await withdraw(sidecar, ended.decision_id)
    review = await propose(sidecar, "ask")
    waiting = claim(review)
    await until(lambda: sidecar.runtime._waiting_claims)
    assert await failure(claim(review)) == OVERLOADED
    await claim(ended)
    waiting.cancel()
    await until(lambda: not sidecar.runtime._waiting_claims)


async def test_streams_are_bounded_and_one_that_ends_makes_room(sidecar, monkeypatch):
    monkeypatch.setattr(limits, "STREAMS", 1)
    first = sidecar.audit.WatchRecords(watching(), metadata=sidecar.admin)
    await first.read()
    second = sidecar.audit.WatchRecords(watching(), metadata=sidecar.admin)
    assert await second.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    first.cancel()
    await until(lambda: not sidecar.runtime.notifier._waiters)
    assert (await sidecar.audit.WatchRecords(watching(), metadata=sidecar.admin).read()).records


async def test_requests_that_never_arrive_are_ended_to_make_room(sidecar, monkeypatch):
    monkeypatch.setattr(limits, "ARRIVAL_WAIT_S", 0.05)
    start = sidecar.channel.stream_unary("/statelatch.v1.AgentService/Propose")
    stalled = [start() for _ in range(limits.ARRIVING_REQUESTS)]
    with pytest.raises(grpc.aio.AioRpcError, match="faster than they can be read"):
        for _ in range(1000):
            await propose(sidecar, validate_only=True)
    await sidecar.agent.SendEvent(note("other", "methods go on"))

    monkeypatch.setattr(limits, "ARRIVAL_WAIT_S", 60)
    monkeypatch.setattr(limits, "STALLED_S", 0)
    assert (await propose(sidecar)).HasField("grant")
    assert {await call.code() for call in stalled} == {grpc.StatusCode.RESOURCE_EXHAUSTED}


async def test_a_call_with_no_request_ends(sidecar):
    call = sidecar.channel.stream_unary("/statelatch.v1.AgentService/Propose")(iter([]))
    assert await call.code() == grpc.StatusCode.INVALID_ARGUMENT


async def test_a_request_that_is_given_up_or_too_large_logs_nothing(sidecar, caplog):
    method = "/statelatch.v1.AgentService/Propose"
    given_up = sidecar.channel.stream_unary(method)(timeout=0.2)
    assert await given_up.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    large = sidecar.channel.unary_unary(method)(bytes(limits.REQUEST_BYTES + 1))
    assert await large.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    await propose(sidecar)
    assert [record for record in caplog.records if record.levelname != "DEBUG"] == []
