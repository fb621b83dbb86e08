import json

import pytest
from google.protobuf import any_pb2

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import decision_pb2 as d
from statelatch.v1 import session_pb2
from statelatch_sidecar.server import replies
from tests.server.calls import (
    INVALID,
    assert_intact,
    batch,
    entity,
    event,
    failure,
    note,
    opening,
    proposal,
    propose,
    records,
    report,
    session,
    shop,
)


def message(name, **fields):
    return shop().types.find(f"t.{name}").message_class(**fields)


def packed(content):
    result = any_pb2.Any()
    result.Pack(content)
    return result


async def test_state_follows_the_report_and_not_the_proposal(sidecar):
    decision = await propose(sidecar, "finish")
    assert decision.verdict == d.VERDICT_ALLOW
    waiting = await session(sidecar)
    assert (waiting.state, waiting.open_decision_ids) == ("open", [decision.decision_id])

    reported = await sidecar.agent.Report(report(decision))
    assert reported.outcome == d.OUTCOME_SUCCEEDED
    assert (reported.session.state, reported.session.finished) == ("done", True)


async def test_a_decision_has_its_grant_while_open_and_its_outcome_after(sidecar):
    decision = await propose(sidecar, "pay", {"amount": 30})
    request = pb.GetDecisionRequest(decision_id=decision.decision_id)
    assert (await sidecar.agent.GetDecision(request)).decision == decision

    await sidecar.agent.Report(report(decision, error="declined"))
    after = (await sidecar.agent.GetDecision(request)).decision
    assert after.outcome == d.OUTCOME_FAILED and not after.HasField("grant")
    assert await entity(sidecar, "account") == {"spent": 0}


async def test_a_denial_is_a_response_with_no_grant(sidecar):
    decision = await propose(sidecar, "pay", {"amount": 101})
    assert (decision.verdict, decision.reason) == (d.VERDICT_DENY, d.REASON_GUARD_FAILED)
    assert [finding.rule for finding in decision.findings] == ["within_limit"]
    assert not decision.HasField("grant")
    refused = await failure(sidecar.agent.Report(report(decision)))
    assert refused == ("FAILED_PRECONDITION", "NO_GRANT")


async def test_the_first_settlement_wins(sidecar):
    decision = await propose(sidecar, "pay", {"amount": 30})
    await sidecar.agent.Report(report(decision, {"paid": 30}))
    same = await sidecar.agent.Report(report(decision, {"paid": 30}))
    other = await sidecar.agent.Report(report(decision, error="declined"))
    assert (same.duplicate, same.conflict, other.conflict) == (True, False, True)
    assert other.outcome == d.OUTCOME_SUCCEEDED
    assert await entity(sidecar, "account") == {"spent": 30}
    assert len(await records(sidecar, kinds=["RECORD_KIND_ALERT"])) == 1


async def test_opening_and_closing_are_safe_to_repeat(sidecar):
    await sidecar.agent.OpenSession(opening())
    for _ in range(2):
        closed = await sidecar.agent.CloseSession(pb.CloseSessionRequest(session_id="s1"))
        assert closed.session.finished
    assert len(await records(sidecar, session_id="s1")) == 2
    assert (await propose(sidecar)).reason == d.REASON_SESSION_FINISHED


async def test_validate_only_leaves_no_grant_and_no_record(sidecar):
    decision = await propose(sidecar, "pay", {"amount": 1}, request_id="", validate_only=True)
    assert decision.verdict == d.VERDICT_ALLOW
    assert not decision.HasField("grant") and not decision.decision_id
    assert len(await records(sidecar)) == 2


async def test_a_stale_fingerprint_is_denied(sidecar):
    before = (await session(sidecar)).fingerprint
    after = (await sidecar.agent.SendEvent(note("a", "b"))).session.fingerprint
    assert (await propose(sidecar, expected_fingerprint=before)).reason == d.REASON_STALE_STATE
    assert (await propose(sidecar, expected_fingerprint=after)).verdict == d.VERDICT_ALLOW


async def test_each_wrong_call_fails_with_its_code_and_reason_and_no_record(sidecar):
    agent, no_session = sidecar.agent, ("NOT_FOUND", "SESSION_NOT_FOUND")
    no_decision, exists = ("NOT_FOUND", "DECISION_NOT_FOUND"), ("ALREADY_EXISTS", "SESSION_EXISTS")
    for rpc, request, expected in [
        (agent.OpenSession, opening(""), INVALID),
        (agent.OpenSession, opening("a\nb"), INVALID),
        (agent.OpenSession, opening("s" * 257), INVALID),
        (agent.OpenSession, opening("s2", subject=""), INVALID),
        (agent.OpenSession, opening("s2", attributes={"a": "\0"}), INVALID),
        (agent.OpenSession, opening("s2", attributes={"a": "b" * 16384}), INVALID),
        (agent.OpenSession, opening(subject="u2"), exists),
        (agent.OpenSession, opening(attributes={"a": "b"}), exists),
        (agent.GetSession, pb.GetSessionRequest(), INVALID),
        (agent.GetSession, pb.GetSessionRequest(session_id="s2"), no_session),
        (agent.CloseSession, pb.CloseSessionRequest(session_id="s2"), no_session),
        (agent.Propose, proposal(session_id="s2"), no_session),
        (agent.Propose, proposal(request_id=""), INVALID),
        (agent.Propose, proposal(confidence=float("nan")), INVALID),
        (agent.Propose, proposal(risk={"fraud": 1.5}), INVALID),
        (agent.Propose, proposal(risk={str(n): 0 for n in range(65)}), INVALID),
        (agent.Report, pb.ReportRequest(decision_id="d"), INVALID),
        (agent.Report, pb.ReportRequest(decision_id="d", result_text=""), no_decision),
        (agent.GetDecision, pb.GetDecisionRequest(), INVALID),
        (agent.GetDecision, pb.GetDecisionRequest(decision_id="d"), no_decision),
        (agent.SendEvent, event(""), INVALID),
        (agent.SendEvent, event("note", request_id=""), INVALID),
        (agent.SendEvent, event("note", session_id="s2"), no_session),
    ]:
        assert await failure(rpc(request)) == expected, request
    assert len(await records(sidecar)) == 2


async def test_large_integers_zero_and_false_reach_the_grant_unchanged(sidecar):
    params = {"id": 9007199254740993, "huge": 10**30, "zero": 0, "no": False, "text": "订单"}
    first = await propose(sidecar, "look", params, request_id="r")
    assert json.loads(first.grant.params_json) == params
    typed = await propose(sidecar, "pay", {"amount": 0, "urgent": False})
    assert json.loads(typed.grant.params_json) == {"amount": 0, "urgent": False}


async def test_params_results_and_events_travel_packed(sidecar):
    request = proposal("pay")
    request.call.params.Pack(message("Pay", amount=7, urgent=False))
    decision = (await sidecar.agent.Propose(request)).decision
    assert decision.grant.params == request.call.params
    assert json.loads(decision.grant.params_json) == {"amount": 7, "urgent": False}

    receipt = packed(message("Receipt", paid=9007199254740993))
    await sidecar.agent.Report(pb.ReportRequest(decision_id=decision.decision_id, result=receipt))
    sent = event("note")
    sent.data.Pack(message("Note", key="a", text="b"))
    sent.entity_view = session_pb2.ENTITY_VIEW_PACKED
    notes = message("Notes")
    assert (await sidecar.agent.SendEvent(sent)).session.entities["notes"].value.Unpack(notes)
    assert notes == message("Notes", texts={"a": "b"}, paid=9007199254740993)
    await assert_intact(sidecar)


@pytest.mark.parametrize(
    "params",
    [
        any_pb2.Any(),
        any_pb2.Any(type_url="type.googleapis.com/t.Receipt", value=b"\x08\x01"),
        any_pb2.Any(type_url="type.googleapis.com/t.Pay", value=b"\x08"),
        any_pb2.Any(type_url="type.googleapis.com/t.Pay", value=b"\x08\x01\x48\x01"),
    ],
    ids=["empty", "another type", "cut", "unknown field"],
)
async def test_packed_params_that_do_not_fit_are_denied(sidecar, params):
    request = proposal("pay")
    request.call.params.CopyFrom(params)
    assert (await sidecar.agent.Propose(request)).decision.reason == d.REASON_INVALID_PARAMS


async def test_the_entity_view_chooses_how_much_comes_back(sidecar):
    notes = (await sidecar.agent.SendEvent(note("a", "b"))).session.entities["notes"]
    assert json.loads(notes.value_json) == {"texts": {"a": "b"}, "paid": 0}
    assert notes.field_versions == {"texts": 1} and not notes.HasField("value")
    bare = pb.GetSessionRequest(session_id="s1", entity_view=session_pb2.ENTITY_VIEW_NONE)
    assert not (await sidecar.agent.GetSession(bare)).session.entities


async def test_a_batch_runs_in_order_and_each_call_has_its_own_status(sidecar):
    earlier = await propose(sidecar)
    get = pb.GetSessionRequest(session_id="s2")
    request = batch(
        get,
        opening("s2"),
        get,
        note("a", "b", "s2"),
        proposal(request_id=""),
        proposal("pay", {"amount": 5}, "s2", "r"),
        proposal("pay", {"amount": 5}, "s2", "r"),
        proposal("pay", {"amount": 5}, "s2"),
        report(earlier),
        pb.GetDecisionRequest(decision_id=earlier.decision_id),
        pb.CloseSessionRequest(session_id="s2"),
    )
    request.calls.add()
    results = (await sidecar.agent.Batch(request)).results
    early, _, before, _, wrong, first, again, second, _, got, closed, empty = results

    assert (early.error.code, early.error.reason) == (5, "SESSION_NOT_FOUND")
    assert (wrong.error.code, empty.error.reason) == (3, "INVALID_REQUEST")
    assert not before.get_session.session.entities["notes"].field_versions
    assert again.propose.decision.duplicate and not first.propose.decision.duplicate
    assert second.propose.decision.reason == d.REASON_BUSY
    assert got.get_decision.decision.outcome == d.OUTCOME_SUCCEEDED
    assert closed.close_session.session.entities["notes"].field_versions == {"texts": 1}
    assert not (await sidecar.agent.Batch(batch())).results
    await assert_intact(sidecar)


async def test_a_fault_in_one_answer_of_a_batch_loses_no_other_grant(sidecar, monkeypatch):
    monkeypatch.setattr(replies, "session", lambda *_, **__: 1 / 0)
    calls = batch(pb.GetSessionRequest(session_id="s1"), proposal())
    faulty, granted = (await sidecar.agent.Batch(calls)).results
    assert (faulty.error.reason, granted.propose.decision.grant.action) == ("INTERNAL", "look")
