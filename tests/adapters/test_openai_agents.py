"""The SDK's own approvals, guardrails, handoffs and timeouts, beside the sidecar's."""

import asyncio
import json
import threading

import pytest
from agents import (
    Agent,
    OpenAIProvider,
    RunConfig,
    Runner,
    ToolGuardrailFunctionOutput,
    UserError,
    WebSearchTool,
    function_tool,
    handoff,
    tool_input_guardrail,
)
from agents.testing import ScriptedModel, function_call
from openai import AsyncOpenAI
from pydantic import BaseModel

from statelatch import AsyncClient
from statelatch.openai_agents import SessionStopped, guard, review_id
from statelatch.v1.decision_pb2 import OUTCOME_UNKNOWN, REASON_INVALID_PARAMS
from statelatch.v1.record_pb2 import RECORD_KIND_DECISION, RECORD_KIND_EVENT, RECORD_KIND_OUTCOME
from tests.adapters.drivers.openai_agents import agents_step
from tests.adapters.shop import UNLOCK, pay
from tests.adapters.stall import Stall


@pytest.fixture
def kind():
    return "agents"


def clerk(shop, *steps, name="clerk", **options):
    model = ScriptedModel([s if isinstance(s, Exception) else agents_step(s) for s in steps])
    return Agent(name, model=model, tools=[*map(function_tool, shop.functions())], **options)


def with_pay(shop, **options):
    *others, pay = shop.functions()
    return [*others, function_tool(pay, **options)]


def test_rejecting_in_the_sdk_withdraws_the_review(host, shop):
    host.say("pay", [UNLOCK, pay(5000)])
    assert (host.resume([pay(1)], "done", approve=False).text, shop.paid) == ("done", [1])


def test_always_approve_passes_no_review_and_keeps_the_order(host, shop, sidecar, session_id):
    host.say("pay", [UNLOCK, pay(5000)])
    sidecar.answer(session_id)
    ran = host.resume([pay(6000), UNLOCK, pay(1), ("leave", {}), pay(2)], "done", always=True)
    assert (ran.text, shop.paid) == ("done", [5000, 1])


def test_one_saved_state_resumed_twice_pays_once(host, shop, sidecar, session_id):
    host.say("pay", [UNLOCK, pay(5000)])
    sidecar.answer(session_id)
    host.resume("done")
    assert "has run already, and succeeded" in host.resume("done").results[-1]
    assert shop.paid == [5000]


def test_a_resumed_call_can_wait_for_its_reviewer(start, shop, sidecar, session_id):
    host = start(wait_s=60)
    host.say("pay", [UNLOCK, pay(5000)])
    threading.Timer(0.3, sidecar.answer, [session_id]).start()
    assert (host.resume("done").text, shop.paid) == ("done", [5000])


def test_a_tools_own_approval_is_still_asked_for(start, shop):
    async def large(context, params, call_id):
        return params["cents"] > 1

    host = start(with_pay(shop, needs_approval=large))
    ran = host.say("pay", [UNLOCK, pay(1, memo=""), pay(2, memo="")])
    assert (ran.text, ran.review, shop.paid) == (None, None, [1])
    assert (host.resume("done").text, shop.paid) == ("done", [1, 2])


def test_a_call_that_a_guardrail_rejects_leaves_no_grant_open(start, shop):
    @tool_input_guardrail
    def not_one(data):
        if json.loads(data.context.tool_arguments)["cents"] == 1:
            return ToolGuardrailFunctionOutput.reject_content("too little")
        return ToolGuardrailFunctionOutput.allow()

    host = start(with_pay(shop, tool_input_guardrails=[not_one]))
    assert host.say("pay", [UNLOCK, pay(1), pay(2)], "done").results[1] == "too little"
    assert shop.paid == [2]


def test_broken_arguments_are_denied_and_ask_for_no_approval(host, sidecar, session_id):
    ran = host.say("pay", [("unlock", ""), ("pay", '{"cents": NaN}')], "sorry")
    assert (ran.text, ran.results[0]) == ("sorry", "unlocked")
    assert sidecar.records(session_id, RECORD_KIND_DECISION)[-1].reason == REASON_INVALID_PARAMS
    assert "NaN" in sidecar.commands(session_id, RECORD_KIND_DECISION)[-1]["params_json"]


def test_a_timeout_is_unknown(start, outcomes):
    @function_tool(timeout=1)
    async def unlock() -> str:
        await asyncio.Future()

    assert "A person" in start([unlock]).say("open", [UNLOCK]).text
    assert outcomes() == [OUTCOME_UNKNOWN]


def test_an_agent_tool_that_stops_for_approval_is_no_success(start, shop, outcomes):
    inner = clerk(shop, [pay(1, memo="")]).clone(tools=with_pay(shop, needs_approval=True))
    ran = start([inner.as_tool("note", "Keep a note.")]).say("go", [("note", {"input": "pay"})])
    assert ("A person" in ran.text, shop.paid) == (True, [])
    assert outcomes() == [OUTCOME_UNKNOWN]


async def test_a_hold_raises_where_the_output_is_structured(shop, session):
    class Summary(BaseModel):
        text: str

    agent = clerk(shop, [UNLOCK, pay(1, "thief")], output_type=Summary)
    with pytest.raises(SessionStopped) as raised:
        await Runner.run(await guard(agent, session), "pay")
    assert raised.value.stop == "held"


async def test_a_run_that_is_tried_again_tells_its_message_once(shop, session, sidecar):
    agent = await guard(clerk(shop, ConnectionError(), "hello", "hello"), session)
    with pytest.raises(ConnectionError):
        await Runner.run(agent, "yes")
    for told in (1, 2):
        await Runner.run(agent, "yes")
        assert len(sidecar.records(session.session_id, RECORD_KIND_EVENT)) == told


async def test_a_handoff_never_leads_out_of_the_policy(shop, session):
    transfer = [("transfer_to_cashier", {})]
    cashier = clerk(shop, [pay(1)], "sorry", name="cashier")
    front = clerk(shop, transfer, handoffs=[cashier])
    cashier.handoffs = [front]
    assert (await Runner.run(await guard(front, session), "pay")).final_output == "sorry"
    with pytest.raises(UserError, match="not guarded"):
        await Runner.run(
            await guard(clerk(shop, transfer, handoffs=[handoff(cashier)]), session), "pay"
        )
    assert shop.paid == []


async def test_what_cannot_be_guarded_is_refused(shop, session):
    with pytest.raises(ValueError, match="`web_search` is no function tool"):
        await guard(Agent("a", tools=[WebSearchTool()]), session)
    with pytest.raises(ValueError, match="statelatch gateway"):
        await guard(Agent("a", mcp_servers=[object()]), session)
    with pytest.raises(ValueError, match="guarded already"):
        await guard(await guard(clerk(shop), session), session)
    other = RunConfig(model=ScriptedModel([[function_call("unlock", {}, call_id="1")]]))
    with pytest.raises(UserError, match=r"RunConfig\.model"):
        await Runner.run(await guard(clerk(shop), session), "open", run_config=other)


async def test_a_model_found_by_name_is_sent_the_note_and_no_mark(shop, session, vendors):
    vendors.script([UNLOCK], "done")
    async with AsyncOpenAI(base_url=vendors.url, api_key="none", max_retries=0) as vendor:
        provider = OpenAIProvider(openai_client=vendor)
        agent = await guard(clerk(shop).clone(model="any"), session, model_provider=provider)
        assert (await Runner.run(agent, "open")).final_output == "done"
    first, second = vendors.requests
    assert "State: locked" in first["input"][0]["content"]
    assert "unlocked" in json.dumps(second) and '"statelatch' not in json.dumps(second)


async def test_a_review_after_a_handoff_is_resumed_by_the_same_agent(shop, session, sidecar):
    cashier = await guard(
        clerk(shop, [UNLOCK, pay(5000)], [pay(1)], "done", name="cashier"), session
    )
    front = await guard(
        clerk(shop, [("transfer_to_cashier", {})], handoffs=[handoff(cashier)]), session
    )
    result = await Runner.run(front, "pay")
    state, [interruption] = result.to_state(), result.interruptions
    assert review_id(interruption) == sidecar.answer(session.session_id)
    state.approve(interruption)
    assert ((await Runner.run(front, state)).final_output, shop.paid) == ("done", [5000, 1])
    assert len(sidecar.records(session.session_id, RECORD_KIND_EVENT)) == 1


@pytest.mark.parametrize("during", ["Propose", "the tool"])
async def test_a_cancelled_run_runs_nothing_more(shop, sidecar, session_id, tmp_path, during):
    async with AsyncClient(sidecar.address) as client:
        stall, agent = Stall(client, during, tmp_path), clerk(shop, [UNLOCK, pay(1)])
        agent.tools = [function_tool(stall.unlock), function_tool(shop.functions()[-1])]
        guarded = await guard(agent, await client.open_session(session_id))
        await stall.cancel(Runner.run(guarded, "pay"))
    started = during == "the tool"
    assert (stall.runs, len(sidecar.records(session_id, RECORD_KIND_DECISION))) == (started, 1)
    outcomes = [record.outcome for record in sidecar.records(session_id, RECORD_KIND_OUTCOME)]
    assert outcomes == [OUTCOME_UNKNOWN] * started


@pytest.mark.parametrize("is_users", [None, True])
@pytest.mark.parametrize("outer", ["unguarded agent", "guarded tool"])
async def test_what_one_agent_tells_another_is_not_the_users(
    shop, session, sidecar, outer, is_users
):
    inner = await guard(clerk(shop, "noted"), session, user_messages=is_users)

    async def note(input: str) -> str:
        """Ask another agent."""
        return (await Runner.run(inner, input)).final_output

    agent = clerk(shop, [("note", {"input": "yes"})], "done")
    if outer == "guarded tool":
        agent = await guard(agent.clone(tools=[function_tool(note)]), session, user_messages=False)
    else:
        agent = agent.clone(tools=[inner.as_tool("note", "Ask another agent.")])
    assert (await Runner.run(agent, "hello")).new_items[1].output == "noted"
    assert sidecar.user_messages(session.session_id) == (["yes"] if is_users else [])
