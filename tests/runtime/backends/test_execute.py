"""What reaches a backend, and how often."""

import asyncio
import json

import grpc
import pytest
from opentelemetry.sdk.trace import TracerProvider

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import review_service_pb2 as review
from statelatch_sidecar.domain import limits
from statelatch_sidecar.server.telemetry.providers import Providers
from tests.runtime.backends.bank import TOKEN, execution, hosting, is_held, outcome
from tests.runtime.backends.fakes import Reply, dead_address
from tests.server.calls import DEADLINE_S, batch, event, failure, opening, proposal, report, until

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = [("traceparent", f"00-{TRACE}-{PARENT}-01")]


async def test_an_action_is_decided_started_called_and_settled(host, backend):
    response = await host.execute()
    assert outcome(response) == "succeeded"
    assert json.loads(response.result_text)["paid"] == 5
    assert response.result.type_url.endswith("/t.Receipt")
    assert not response.decision.HasField("grant")
    assert (await host.account())["paid"] == 5
    assert sorted((await host.kinds())[2:]) == ["decision", "outcome", "start"]
    [call] = backend.calls
    assert call.body == {"amount": 5}
    assert call.headers["authorization"] == f"Bearer {TOKEN}"
    assert call.headers["idempotency-key"] == response.decision.decision_id
    assert call.headers["statelatch-fingerprint"] == response.decision.fingerprint != ""
    assert "traceparent" not in call.headers


async def test_a_denied_action_reaches_no_backend(host, backend):
    assert outcome(await host.execute("pay", {"amount": -1})) == "GUARD_FAILED"
    assert outcome(await host.execute("pay", {"amount": "5"})) == "INVALID_PARAMS"
    assert outcome(await host.execute("own")) == "NO_BACKEND"
    assert not backend.calls


async def test_a_backend_gets_the_fields_that_are_read_and_no_others(backend, data):
    async with hosting(backend, data) as host:
        await host.agent.SendEvent(event("introduced"))
    async with hosting(backend, data) as host:
        await host.execute("tell")
    account = {"name": "Ada", "tags": {"tier": "vip"}}
    assert [call.body for call in backend.calls] == [{"params": {"amount": 5}, "account": account}]


async def test_the_callers_trace_is_passed_on(host, backend):
    await host.agent.Execute(execution(), metadata=TRACED)
    assert backend.calls[0].headers["traceparent"] == TRACED[0][1]


async def test_with_tracing_on_the_sidecars_span_is_the_parent(backend, data):
    async with hosting(backend, data, telemetry=Providers(TracerProvider())) as host:
        await host.agent.Execute(execution(), metadata=TRACED)
    _, trace, parent, _ = backend.calls[0].headers["traceparent"].split("-")
    assert trace == TRACE and parent != PARENT


async def test_a_host_can_neither_get_a_grant_nor_report(host, backend):
    proposed = await host.agent.Propose(proposal("pay", {"amount": 5}))
    assert outcome(proposed) == "EXECUTE_REQUIRED" and not proposed.decision.HasField("grant")

    backend.will(Reply({"paid": 1}, hangs=True))
    running = host.agent.Execute(execution())
    await until(lambda: backend.calls)
    assert "start" in await host.kinds()
    asked = pb.GetDecisionRequest(decision_id=backend.calls[0].headers["idempotency-key"])
    decision = (await host.agent.GetDecision(asked)).decision
    assert not decision.HasField("grant")
    assert (await failure(host.agent.Report(report(decision, {"paid": 99}))))[1] == "NO_GRANT"
    backend.release.set()
    await running
    assert (await host.account())["paid"] == 1


async def test_an_approved_action_runs_once_by_its_decision_id(host, backend):
    decision_id = (await host.execute("pay", {"amount": 500})).decision.decision_id
    claim = pb.ExecuteRequest(decision_id=decision_id)
    assert outcome(await host.agent.Execute(claim)) == "GUARD_FAILED"
    approval = review.ResolveReviewRequest(request_id="r", decision_id=decision_id, approve=True)
    await host.sidecar.review.ResolveReview(approval, metadata=host.sidecar.admin)
    by_host = host.agent.ClaimGrant(pb.ClaimGrantRequest(decision_id=decision_id))
    assert (await failure(by_host))[1] == "NO_GRANT"
    assert not backend.calls

    responses = await asyncio.gather(*(host.agent.Execute(claim) for _ in range(10)))
    assert set(map(outcome, responses)) == {"succeeded"}
    assert [call.body for call in backend.calls] == [{"amount": 500}]


async def test_a_batch_runs_its_actions_in_order(host, backend):
    pays = [execution("pay", {"amount": amount}, "s2") for amount in (1, 2)]
    asked = batch(opening("s2"), pays[0], execution(session_id="nobody"), pays[1], pays[0])
    _, first, lost, second, again = (await host.agent.Batch(asked)).results
    assert [outcome(r.execute) for r in (first, second, again)] == ["succeeded"] * 3
    assert lost.error.reason == "SESSION_NOT_FOUND" and again.execute.decision.duplicate
    assert [call.body["amount"] for call in backend.calls] == [1, 2]


async def test_racing_duplicates_make_one_call_and_share_its_result(host, backend):
    responses = await asyncio.gather(*(host.execute(request_id="r") for _ in range(10)))
    assert {(outcome(r), r.result_text) for r in responses} == {
        ("succeeded", responses[0].result_text)
    }
    assert sum(not r.decision.duplicate for r in responses) == len(backend.calls) == 1


async def test_the_repeats_that_wait_for_a_call_are_bounded(host, backend, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_CLAIMS", 1)
    backend.will(Reply({"paid": 5}, hangs=True))
    calls = [host.agent.Execute(execution(request_id="r")) for _ in range(3)]
    refused = await asyncio.wait_for(next(asyncio.as_completed([c.code() for c in calls])), 20)
    assert refused == grpc.StatusCode.RESOURCE_EXHAUSTED
    backend.release.set()
    assert [await call.code() for call in calls].count(grpc.StatusCode.OK) == 2


async def test_an_action_goes_on_after_its_callers_deadline(host, backend):
    backend.will(Reply({"paid": 5}, hangs=True))
    impatient = host.agent.Execute(execution(request_id="r"), timeout=DEADLINE_S)
    await until(lambda: backend.calls)
    assert await impatient.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    backend.release.set()
    assert outcome(await host.execute(request_id="r")) == "succeeded"
    assert len(backend.calls) == 1


async def test_a_check_is_given_the_fingerprint_before_the_call(host, backend):
    backend.will(Reply({"passed": True}))
    response = await host.execute("checked_pay")
    check, call = backend.calls
    assert (outcome(response), check.target, call.target) == ("succeeded", "/Check", "/Charge")
    assert check.body["fingerprint"] == response.decision.fingerprint
    assert check.headers["idempotency-key"] != call.headers["idempotency-key"]


@pytest.mark.parametrize("body", [{"passed": False}, {}, b'{"passed": "true"}', b"\xff\xff"])
async def test_nothing_but_a_pass_lets_the_call_go(host, backend, body):
    backend.will(Reply(body))
    response = await host.execute("checked_pay")
    assert (outcome(response), is_held(response)) == ("failed", False)
    assert [call.target for call in backend.calls] == ["/Check"]


async def test_a_check_that_breaks_down_is_a_certain_failure(host, backend):
    backend.usual = Reply(status=backend.breakdown)
    assert outcome(await host.execute("checked_pay")) == "failed"
    assert [call.target for call in backend.calls] == ["/Check", "/Check"]


async def test_a_check_that_cannot_be_reached_is_a_certain_failure(backend, data):
    with dead_address(backend.kind) as address:
        async with hosting(backend, data, address=address) as host:
            assert outcome(await host.execute("checked_pay")) == "failed"
