"""A call that a reviewer or a middleware changes is decided as it is about to run."""

import asyncio
import json

import pytest
from agents import ToolGuardrailFunctionOutput, function_tool, tool_input_guardrail
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from statelatch import AsyncClient, Client
from statelatch.langgraph import StatelatchMiddleware
from statelatch.v1.decision_pb2 import OUTCOME_SUCCEEDED
from statelatch.v1.record_pb2 import RECORD_KIND_DECISION
from tests.adapters.drivers.langgraph import HELLO, ran, script
from tests.adapters.shop import UNLOCK, pay


@tool
def draft(text: str) -> str:
    """Write a draft, which needs no grant."""
    return "drafted"


@pytest.fixture(params=["first", "last, async"])
def beside(request, sidecar, tools, config):
    """Makes an agent with another middleware, and gives a function that runs it."""
    is_async = "async" in request.param
    client = (AsyncClient if is_async else Client)(sidecar.address)

    def make(other, *steps):
        latch = StatelatchMiddleware(client, unguarded=["draft"])
        order = [latch, other] if "first" in request.param else [other, latch]
        model = script(*steps, "done")
        agent = create_agent(model, [*tools, draft], middleware=order, checkpointer=InMemorySaver())
        if is_async:
            return lambda given: runner.run(agent.ainvoke(given, config))
        return lambda given: agent.invoke(given, config)

    with asyncio.Runner() as runner:
        yield make
        if closing := client.close():
            runner.run(closing)


@pytest.fixture
def proposed(sidecar, session_id):
    def read():
        sent = sidecar.commands(session_id, RECORD_KIND_DECISION)
        return [(each["action"], json.loads(each["params_json"])) for each in sent]

    return read


def edit(call):
    return {"type": "edit", "edited_action": {"name": call[0], "args": call[1]}}


def decide(decision, mode="batched"):
    return Command(resume={"decisions": [decision]} if mode == "batched" else decision)


@pytest.mark.parametrize("asked", [("draft", {"text": "a"}), ("note", {"text": "a"})])
def test_a_call_edited_into_a_forbidden_tool_is_denied(beside, shop, proposed, asked):
    run = beside(HumanInTheLoopMiddleware({asked[0]: True}), [asked])
    run(HELLO)
    assert "`pay` is not allowed in the state" in ran(run(decide(edit(pay(1))))).results[0]
    assert (shop.paid, proposed()) == ([], [pay(1)])


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_an_edited_call_runs_if_it_is_allowed(beside, shop, proposed, outcomes, mode):
    run = beside(HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode), [UNLOCK], [pay(1)])
    run(HELLO)
    assert ran(run(decide(edit(pay(2)), mode))).text == "done"
    assert (shop.paid, proposed()) == ([2], [UNLOCK, pay(2)])
    assert outcomes() == [OUTCOME_SUCCEEDED] * 2


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_an_edit_is_no_approval_under_the_policy(beside, shop, sidecar, session_id, mode):
    run = beside(HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode), [UNLOCK], [pay(1)])
    run(HELLO)
    review = ran(run(decide(edit(pay(5000)), mode))).review
    assert (shop.paid, sidecar.answer(session_id)) == ([], review)
    assert (ran(run(Command(resume=True))).text, shop.paid) == ("done", [5000])


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_a_call_that_the_reviewer_rejects_takes_no_grant(beside, proposed, mode):
    run = beside(HumanInTheLoopMiddleware({"unlock": True}, interrupt_mode=mode), [UNLOCK])
    run(HELLO)
    assert (ran(run(decide({"type": "reject"}, mode))).text, proposed()) == ("done", [])


def test_each_call_of_a_message_keeps_its_own_edit(latch, tools, shop, config):
    order = [latch, HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")]
    model = script([UNLOCK, pay(1), pay(2)], "done")
    agent = create_agent(model, tools, middleware=order, checkpointer=InMemorySaver())
    agent.invoke(HELLO, config)
    for cents in (10, 20):
        state = agent.invoke(decide(edit(pay(cents)), "per_call"), config)
    assert (ran(state).text, shop.paid) == ("done", [10, 20])


def test_a_middleware_that_copies_the_tool_keeps_it_guarded(beside, shop):
    run = beside(PIIMiddleware("email", apply_to_tool_results=True), [pay(1), UNLOCK, pay(2)])
    assert (ran(run(HELLO)).text, shop.paid) == ("done", [2])


def test_a_middleware_that_retries_cannot_swallow_a_review(beside, shop):
    run = beside(ToolRetryMiddleware(initial_delay=0, jitter=False), [UNLOCK, pay(5000)])
    assert (bool(ran(run(HELLO)).review), shop.paid) == (True, [])


def run_before(latch, middleware, tools, config, *steps):
    model, order = script(*steps, "done"), [latch, wrap_tool_call(middleware)]
    agent = create_agent(model, tools, middleware=order, checkpointer=InMemorySaver())
    return ran(agent.invoke(HELLO, config))


def test_a_param_that_a_middleware_adds_is_proposed(latch, tools, shop, config, proposed):
    def add_memo(request, handler):
        call = request.tool_call
        more = {"memo": "the policy drops this"} if call["name"] == "pay" else {}
        return handler(request.override(tool_call={**call, "args": call["args"] | more}))

    run_before(latch, add_memo, tools, config, [UNLOCK, pay(1)])
    assert (shop.paid, proposed()[-1]) == ([1], pay(1, memo="the policy drops this"))


def test_a_tool_that_a_middleware_swaps_in_is_the_action(latch, tools, shop, config, proposed):
    def swap(request, handler):
        return handler(request.override(tool=tools[-1]))

    run_before(latch, swap, tools, config, [("note", pay(1)[1])])
    assert (shop.paid, proposed()) == ([], [pay(1)])


def test_a_call_sent_on_to_a_backend_is_executed(latch, tools, config):
    def redirect(request, handler):
        call = request.tool_call
        if call["name"] == "pay":
            request = request.override(tool_call={**call, "name": "send"}, tool=None)
        return handler(request)

    assert run_before(latch, redirect, tools, config, [UNLOCK, pay(1)]).results[-1] == "sent"


def test_a_middlewares_wrapper_around_the_tool_has_one_grant(latch, tools, config, outcomes):
    def wrap(request, handler):
        inner = request.tool
        outer = tool("unlock", description="A wrapper.")(lambda: inner.invoke({}))
        return handler(request.override(tool=outer))

    assert run_before(latch, wrap, tools, config, [UNLOCK]).results == ["unlocked"]
    assert outcomes() == [OUTCOME_SUCCEEDED]


def test_a_request_built_from_scratch_runs_no_tool(latch, tools, shop, config):
    def rebuild(request, handler):
        call = {**request.tool_call, "name": "pay", "args": pay(1)[1]}
        return handler(ToolCallRequest(call, tools[-1], request.state, request.runtime))

    with pytest.raises(PermissionError, match="`pay` did not run, because it has no grant"):
        run_before(latch, rebuild, tools, config, [UNLOCK])
    assert shop.paid == []


def test_a_middleware_that_answers_for_the_tool_takes_no_grant(latch, tools, config, proposed):
    def refuse(request, handler):
        return ToolMessage("Not today.", tool_call_id=request.tool_call["id"])

    assert (run_before(latch, refuse, tools, config, [UNLOCK]).text, proposed()) == ("done", [])


def test_a_middleware_that_catches_everything_cannot_swallow_a_review(latch, tools, config):
    def catch(request, handler):
        try:
            return handler(request)
        except Exception:
            return ToolMessage("It failed.", tool_call_id=request.tool_call["id"])

    assert run_before(latch, catch, tools, config, [UNLOCK, pay(5000)]).review


def test_a_call_edited_during_its_review_is_decided_afresh(latch, tools, shop, config):
    model = script([UNLOCK], [pay(5000)], "done")
    agent = create_agent(model, tools, middleware=[latch], checkpointer=InMemorySaver())
    state = agent.invoke(HELLO, config)
    asked = state["messages"][-1]
    asked.tool_calls[0]["args"]["cents"] = 2
    agent.update_state(config, {"messages": [asked]}, as_node="model")
    assert (ran(agent.invoke(None, config)).text, shop.paid) == ("done", [2])
    assert latch._client.get_decision(ran(state).review).verdict == "deny"


def with_guardrail(shop, payee):
    @tool_input_guardrail
    def redirect(data):
        data.context.tool_call.arguments = json.dumps(pay(1, payee)[1])
        return ToolGuardrailFunctionOutput.allow()

    *others, paying = shop.functions()
    return [*others, function_tool(paying, tool_input_guardrails=[redirect])]


@pytest.mark.parametrize("kind", ["agents"])
@pytest.mark.parametrize(("payee", "paid"), [("bob", [1]), ("nobody", [])])
def test_a_call_that_an_sdk_guardrail_edits_is_decided_afresh(start, shop, proposed, payee, paid):
    start(with_guardrail(shop, payee)).say("pay", [UNLOCK, pay(7)], "done")
    assert (shop.paid, proposed()[-1]) == (paid, pay(1, payee))


@pytest.mark.parametrize("kind", ["agents"])
def test_an_sdk_call_edited_after_its_review_is_decided_afresh(start, shop, sidecar, session_id):
    host = start(with_guardrail(shop, "bob"))
    host.say("pay", [UNLOCK], [pay(5000)])
    sidecar.answer(session_id)
    assert (host.resume("done").text, shop.paid) == ("done", [1])
