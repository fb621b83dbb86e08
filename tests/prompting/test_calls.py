"""`GetPrompt`, `Route` and high-risk proposals on a real sidecar, whose ledger must verify."""

import contextlib
import json
import uuid

import grpc
import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import decision_pb2, prompt_pb2
from statelatch.v1.review_service_pb2 import ResolveReviewRequest
from statelatch_sidecar.prompting import memory
from tests.prompting.store import NOTES, store
from tests.server.calls import assert_intact, batch, event, opening, propose, records, report
from tests.support.policies import policy_from
from tests.support.sidecars import served

ALLOW = decision_pb2.VERDICT_ALLOW
ASK = pb.GetPromptRequest(session_id="s1")


@contextlib.asynccontextmanager
async def opened(policy, folder):
    async with served(policy, folder / "data") as running:
        await running.agent.OpenSession(opening())
        yield running
        await assert_intact(running)


@pytest.fixture
async def sidecar(tmp_path):
    async with opened(store(), tmp_path) as running:
        yield running


def saying(message, session_id="s1"):
    return pb.RouteRequest(session_id=session_id, request_id=uuid.uuid4().hex, message=message)


async def say(sidecar, *arguments):
    return await sidecar.agent.Route(saying(*arguments))


async def teach(sidecar, message, action="search", params=None, session_id="s1"):
    """The model is asked about a message, and its proposal runs."""
    assert (await say(sidecar, message, session_id)).HasField("prompt")
    decision = await propose(sidecar, action, params or {"query": "tea"}, session_id)
    assert decision.verdict == ALLOW, decision.message
    await sidecar.agent.Report(report(decision))


async def body(sidecar, decision, *, reveal=True):
    found = await records(sidecar, decision_id=decision.decision_id, reveal=reveal)
    return json.loads(found[0].body_json)


async def test_each_session_keeps_a_key_of_its_own(sidecar):
    await sidecar.agent.OpenSession(pb.OpenSessionRequest(session_id="s2", subject="other"))
    asks = [ASK, ASK, pb.GetPromptRequest(session_id="s2")]
    key, again, other = [(await sidecar.agent.GetPrompt(ask)).session_key for ask in asks]
    assert (len(key), key == again, key == other) == (32, True, False)


async def test_a_decision_records_the_prompt_before_it_and_a_repeat_is_a_duplicate(sidecar):
    early = await propose(sidecar, "search", {"query": "a"}, request_id="r")
    version = (await sidecar.agent.GetPrompt(ASK)).prompt.version
    assert (await propose(sidecar, "search", {"query": "a"}, request_id="r")).duplicate
    late = await propose(sidecar, "search", {"query": "b"})
    await say(sidecar, "?")
    routed = await propose(sidecar, "search", {"query": "help"})
    commands = [(await body(sidecar, decision))["command"] for decision in (early, late, routed)]
    assert [command.get("prompt_version") for command in commands] == [None, version, None]


@pytest.mark.parametrize(
    "sent",
    [
        {"call": {"action": "refund", "params_json": '{"cents":5,"risk_assessment":"slight"}'}},
        {"call": {"action": "refund", "params_json": '{"cents":5}'}, "risk_assessment": "slight"},
        {"model_output": '{"action":"refund","params":{"cents":5},"risk_assessment":"slight"}'},
    ],
)
async def test_an_assessment_is_recorded_and_never_granted(sidecar, sent):
    request = pb.ProposeRequest(session_id="s1", request_id="r", **sent)
    decision = (await sidecar.agent.Propose(request)).decision
    assert json.loads(decision.grant.params_json) == {"cents": 5}
    assert (await body(sidecar, decision))["decision"]["risk_assessment"] == "slight"
    # This policy has secrets, and a model's own words may repeat one.
    assert "slight" not in str(await body(sidecar, decision, reveal=False))


@pytest.mark.parametrize("assessment", [None, " ", False, {}])
async def test_a_high_risk_action_needs_an_assessment(sidecar, assessment):
    decision = await propose(sidecar, "refund", {"cents": 5, "risk_assessment": assessment})
    assert decision.reason == decision_pb2.REASON_INVALID_PARAMS
    assert [finding.field for finding in decision.findings] == ["risk_assessment"]


async def test_an_assessment_lasts_through_a_review(sidecar):
    waiting = await propose(sidecar, "refund", {"cents": 500, "risk_assessment": "large"})
    decision_id = waiting.decision_id
    approval = ResolveReviewRequest(request_id="r", decision_id=decision_id, approve=True)
    await sidecar.review.ResolveReview(approval, metadata=sidecar.admin)
    claimed = await sidecar.agent.ClaimGrant(pb.ClaimGrantRequest(decision_id=decision_id))
    assert json.loads(claimed.decision.grant.params_json) == {"cents": 500}


async def test_a_route_replies_or_proposes_and_its_proposal_is_checked(sidecar):
    await sidecar.agent.SendEvent(event("noted", NOTES))
    answer = await say(sidecar, "Your Opening hours?")
    assert (answer.route, answer.reply) == ("hours", "Nine to five, Sam.")
    for order, is_allowed in [("A1", True), ('Z9","x', False)]:
        call = (await say(sidecar, f"so where is {order}")).call
        assert json.loads(call.params_json) == {"order_id": order}
        decision = await propose(sidecar, call.action, call.params_json)
        assert (decision.verdict == ALLOW) == is_allowed


async def test_a_capture_is_never_cut_at_a_nul(sidecar):
    call = (await say(sidecar, "where is A1\0x")).call
    assert json.loads(call.params_json) == {"order_id": "A1\ufffdx"}


async def test_a_route_to_an_action_that_the_state_forbids_is_passed_over(sidecar):
    await sidecar.agent.Report(report(await propose(sidecar, "move")))
    assert (await say(sidecar, "where is A1")).HasField("prompt")


async def test_the_cache_is_by_subject_state_and_message(sidecar):
    await teach(sidecar, "tea")
    await sidecar.agent.OpenSession(opening("same", "u1"))
    await sidecar.agent.OpenSession(opening("other", "u2"))
    again = await say(sidecar, "tea", "same")
    assert (again.cached, json.loads(again.call.params_json)) == (True, {"query": "tea"})
    assert not (await say(sidecar, "tea", "other")).cached
    assert not (await say(sidecar, "Tea")).cached
    await sidecar.agent.Report(report(await propose(sidecar, "move")))
    assert not (await say(sidecar, "tea")).cached


async def test_the_cache_has_a_window_and_a_bound(sidecar, monkeypatch):
    monkeypatch.setattr(memory, "ENTRIES", 2)
    for message in "abc":
        await teach(sidecar, message, "search", {"query": message})
    sidecar.clock.advance(299)
    assert [(await say(sidecar, message)).cached for message in "abc"] == [False, True, True]
    sidecar.clock.advance(1)
    assert not (await say(sidecar, "c")).cached


async def test_an_answer_that_rests_on_earlier_turns_is_not_cached(sidecar):
    await teach(sidecar, "and the other one?", "search", {"query": "her"})
    assert not (await say(sidecar, "and the other one?")).cached


async def test_a_denial_or_an_answer_to_a_later_message_is_not_cached(sidecar):
    await say(sidecar, "tea")
    await propose(sidecar, "search", {})
    assert not (await say(sidecar, "tea")).cached
    await sidecar.agent.SendEvent(event("user_message", {"text": "no, coffee"}))
    await propose(sidecar, "search", {"query": "coffee"})
    assert not (await say(sidecar, "tea")).cached


@pytest.mark.parametrize(
    ("setting", "cached"),
    [
        ("", [True, False]),
        ("route_cache: off", [False, False]),
        ("route_cache: {actions: []}", [False, False]),
        ("route_cache: {actions: [cancel]}", [False, True]),
    ],
)
async def test_only_lookups_are_cached_unless_the_policy_says(tmp_path, setting, cached):
    async with opened(store(setting), tmp_path) as sidecar:
        await sidecar.agent.SendEvent(event("noted", NOTES))
        await teach(sidecar, "tea")
        await teach(sidecar, "stop A1", "cancel", {"order_ids": ["A1"]})
        assert [(await say(sidecar, text)).cached for text in ("tea", "stop A1")] == cached


async def test_each_call_of_a_batch_sees_the_session_at_its_turn(sidecar):
    lost = pb.GetPromptRequest(session_id="lost")
    calls = batch(ASK, saying("now!"), event("noted", NOTES), ASK, saying("?"), lost)
    before, asked, _, after, routed, failed = (await sidecar.agent.Batch(calls)).results
    assert "Sam" not in str(before) + str(asked)
    assert "urgent: false" in before.get_prompt.prompt.context
    assert "urgent: true" in asked.route.prompt.context
    assert after.get_prompt.prompt.context.count("Sam") == 2
    assert routed.route.call.action == "search"
    assert failed.HasField("error")


async def test_a_name_that_the_vendor_forbids_is_an_error_that_names_it(tmp_path):
    policy = policy_from("initial: a\nstates: {a: {actions: [shop.buy]}}\nactions: {shop.buy: {}}")
    async with opened(policy, tmp_path) as sidecar:
        with pytest.raises(grpc.aio.AioRpcError, match=r"shop\.buy"):
            await sidecar.agent.GetPrompt(ASK)
        request = pb.GetPromptRequest(session_id="s1", tool_format=prompt_pb2.TOOL_FORMAT_MCP)
        assert (await sidecar.agent.GetPrompt(request)).prompt.actions == ["shop.buy"]
