"""Steps that LangGraph runs again, and middleware that gets in the way."""

import asyncio
import subprocess
import sys
import threading
import uuid

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, after_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic import BaseModel

from statelatch import AsyncClient, Client, current_grant
from statelatch.langgraph import StatelatchMiddleware, _checkpoints
from statelatch.v1.decision_pb2 import OUTCOME_SUCCEEDED, OUTCOME_UNKNOWN
from statelatch.v1.record_pb2 import RECORD_KIND_EVENT
from tests.adapters import crashing
from tests.adapters.drivers.langgraph import HELLO, own_graph, ran, script
from tests.adapters.shop import UNLOCK, pay
from tests.adapters.sidecar import ROOT
from tests.adapters.stall import Stall

RETRY = RetryPolicy(initial_interval=0.01, jitter=False, max_attempts=20, retry_on=Exception)


@pytest.mark.parametrize(
    ("kind", "crash", "paid", "said"),
    [
        ("middleware", "in the tool", "12", "Nobody knows whether `pay` took effect."),
        ("node", "after the report", "123", "`pay` has run already, and succeeded."),
    ],
)
def test_no_tool_runs_twice_after_a_crash(sidecar, session_id, tmp_path, kind, crash, paid, said):
    place = [kind, sidecar.address, session_id, str(tmp_path)]
    died = subprocess.run([sys.executable, "-m", crashing.__name__, *place, crash], cwd=ROOT)
    assert died.returncode == 9
    done = crashing.run(*place, ["done"], None)
    assert (tmp_path / "paid").read_text() == paid
    assert done.results[:2] == ["unlocked", '{"cents": 1}']
    assert done.results[2].startswith(said)
    assert (done.text == "done") == (crash == "after the report")
    assert len(sidecar.records(session_id, RECORD_KIND_EVENT)) == 1


def test_a_model_that_is_asked_again_cannot_repeat_a_call(latch, tools, shop, config):
    model = script([UNLOCK], [pay(1)], "done", [UNLOCK], [pay(1)], "done")
    graph = own_graph(latch, model, tools).compile(InMemorySaver())
    graph.invoke(HELLO, config)
    before = [s for s in graph.get_state_history(config) if s.next == ("model",)][-1]
    assert ran(graph.invoke(None, before.config)).results == ["unlocked", '{"cents": 1}']
    assert (shop.paid, model.steps) == ([1], [])


def test_a_retry_policy_repeats_no_tool_and_no_message(
    latch, tools, shop, config, sidecar, session_id
):
    model = script(ConnectionError(), [UNLOCK, pay(1), pay(2, "flaky")])
    state = own_graph(latch, model, tools, retry=RETRY).compile().invoke(HELLO, config)
    assert ran(state).results[1:] == ['{"cents": 1}', "Nobody knows whether `pay` took effect."]
    assert state["messages"][-1].response_metadata == {"statelatch_stop": "held"}
    assert (shop.paid, len(sidecar.records(session_id, RECORD_KIND_EVENT))) == ([1, 2], 1)


def test_a_step_that_runs_again_delivers_a_lost_report(relay, tools, shop, config, outcomes):
    def cut():
        relay.is_down, client._transport._timeout_s = True, 0.1

    with Client(relay.address) as client:
        model = script([UNLOCK, pay(1), pay(2)], "done")
        latch = StatelatchMiddleware(client)
        agent = create_agent(model, tools, middleware=[latch], checkpointer=InMemorySaver())
        shop.meanwhile = cut
        with pytest.raises(Exception, match="its report was not delivered"):
            agent.invoke(HELLO, config)
        shop.meanwhile = lambda: None
        relay.is_down, client._transport._timeout_s = False, 60
        done = ran(agent.invoke(None, config))
    assert (done.results[1:], shop.paid) == (['{"cents": 1}', '{"cents": 2}'], [1, 2])
    assert outcomes() == [OUTCOME_SUCCEEDED] * 3


def test_two_reviews_in_one_message_with_one_worker(
    latch, tools, shop, config, sidecar, session_id
):
    model = script([UNLOCK, pay(5000), pay(6000)], "done")
    agent = create_agent(model, tools, middleware=[latch], checkpointer=InMemorySaver())
    config |= {"max_concurrency": 1}
    done = ran(agent.invoke(HELLO, config))
    for paid in ([], [5000]):
        assert (shop.paid, sidecar.answer(session_id)) == (paid, done.review)
        done = ran(agent.invoke(None, config))
    assert (done.text, shop.paid) == ("done", [5000, 6000])


def test_a_new_message_drops_the_calls_that_wait(latch, tools, shop, config, sidecar, session_id):
    model = script([UNLOCK, pay(5000), pay(1)], "stopped")
    agent = create_agent(model, tools, middleware=[latch], checkpointer=InMemorySaver())
    agent.invoke(HELLO, config)
    sidecar.answer(session_id)
    assert ran(agent.invoke({"messages": [("user", "stop")]}, config)).text == "stopped"
    assert shop.paid == []


def test_a_later_middleware_cannot_run_a_grant_twice(latch, tools, shop, config, outcomes):
    retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
    agent = create_agent(script([UNLOCK, pay(1, "flaky")]), tools, middleware=[latch, retry])
    agent.invoke(HELLO, config)
    assert (shop.paid, outcomes()[-1]) == ([1], OUTCOME_UNKNOWN)


def test_a_refused_message_is_not_hidden_by_the_next(latch, tools, config):
    agent = create_agent(script("hi"), tools, middleware=[latch])
    state = agent.invoke({"messages": [("user", "a" * 300_000), ("user", "b")]}, config)
    assert state["messages"][-1].response_metadata == {"statelatch_stop": "refused"}


@pytest.mark.parametrize(("action", "is_held"), [("note", False), ("unlock", True)])
def test_an_error_that_the_tool_handles_itself_is_unknown(latch, config, outcomes, action, is_held):
    @tool(action)
    def jammed() -> str:
        """Fail."""
        raise ToolException("jammed")

    jammed.handle_tool_error = True
    agent = create_agent(script([(action, {})], "sorry"), [jammed], middleware=[latch])
    done = ran(agent.invoke(HELLO, config))
    assert (done.text != "sorry") == is_held
    assert (done.results[0].split("\n")[0], outcomes()) == ("jammed", [OUTCOME_UNKNOWN])


def test_commands_injected_arguments_and_return_direct_still_work(latch, config, outcomes):
    @tool(return_direct=True)
    def note(text: str, runtime: ToolRuntime) -> Command:
        """Keep a note."""
        return Command(update={"messages": [ToolMessage(text, tool_call_id=runtime.tool_call_id)]})

    model = script([("note", {"text": "a"}), ("note", {"text": "b"})])
    done = ran(create_agent(model, [note], middleware=[latch]).invoke(HELLO, config))
    assert (done.results, outcomes()) == (["a", "b"], [OUTCOME_SUCCEEDED] * 2)


async def test_an_async_tool_has_its_grant(sidecar, config):
    @tool(args_schema={"type": "object"})
    async def unlock() -> str:
        """Open the till."""
        return current_grant().decision_id

    async with AsyncClient(sidecar.address) as client:
        latch = StatelatchMiddleware(client)
        agent = create_agent(script([UNLOCK], "done"), [unlock], middleware=[latch])
        [key] = ran(await agent.ainvoke(HELLO, config)).results
        assert (await client.get_decision(key)).outcome == "succeeded"
    with pytest.raises(LookupError, match="no grant here"):
        current_grant()


def test_a_call_without_a_tool_takes_no_grant_unless_it_has_a_backend(
    latch, config, session_id, outcomes
):
    latch._client.open_session(session_id).run("unlock", {}, lambda _: "unlocked")
    model = script([("fly", {}), pay(1), ("send", pay(1)[1])], "sorry")
    unknown, *results = ran(create_agent(model, middleware=[latch]).invoke(HELLO, config)).results
    assert "There is no action `fly`" in unknown
    assert results == ["`pay` is not one of your tools.", "sent"]
    assert outcomes() == [OUTCOME_SUCCEEDED] * 2


def test_a_summary_is_not_the_users_and_the_config_names_the_session(
    latch, tools, sidecar, session_id
):
    summary = HumanMessage("So far", additional_kwargs={"lc_source": "summarization"})
    settings = {"statelatch_session": session_id, "statelatch_subject": "ann", "thread_id": "x"}
    agent = create_agent(script("hi"), tools, middleware=[latch])
    agent.invoke({"messages": [summary, ("user", "a"), ("user", "b")]}, {"configurable": settings})
    assert len(sidecar.records(session_id, RECORD_KIND_EVENT)) == 2
    with Client(sidecar.address) as client:
        assert client.open_session(session_id, subject="ann").get().subject == "ann"


async def test_mistakes_of_the_host_are_named(latch, tools, config):
    agent = create_agent(script(), tools, middleware=[latch])
    with pytest.raises(ValueError, match="thread_id"):
        agent.invoke(HELLO)
    with pytest.raises(TypeError, match="AsyncClient"):
        await agent.ainvoke(HELLO, config)
    asked = AIMessage("", id="a", tool_calls=[{"name": "unlock", "args": {}, "id": "1"}])
    with pytest.raises(ValueError, match="after_tools"):
        latch.bind(script(), tools).invoke([asked], config)
    with pytest.raises(TypeError, match="list of names"):
        StatelatchMiddleware(latch._client, unguarded="think")


@pytest.mark.parametrize("approve", [True, False])
def test_the_value_of_a_resume_answers_no_later_question(
    latch, tools, config, sidecar, session_id, approve
):
    @after_agent
    def confirm(state, runtime):
        interrupt({"decision_id": "the host's own question"})

    inner = create_agent(script([UNLOCK, pay(5000)], "done"), tools, middleware=[latch, confirm])
    outer = StateGraph(MessagesState).add_node("clerk", inner).add_edge(START, "clerk")
    graph = outer.compile(InMemorySaver())
    graph.invoke(HELLO, config)
    sidecar.answer(session_id, approve=approve)
    assert ran(graph.invoke(Command(resume=True), config)).review == "the host's own question"


def test_a_withdrawn_review_lets_the_other_calls_go_on(latch, tools, shop, config):
    model = script([UNLOCK, pay(5000), pay(1)], "done")
    agent = create_agent(model, tools, middleware=[latch], checkpointer=InMemorySaver())
    latch._client.withdraw(ran(agent.invoke(HELLO, config)).review)
    assert (ran(agent.invoke(None, config)).text, shop.paid) == ("done", [1])


def test_a_structured_response_waits_for_the_calls_beside_it(latch, tools, shop, config):
    class Summary(BaseModel):
        text: str

    model = script([UNLOCK, ("Summary", {"text": "paid"}), pay(1)])
    agent = create_agent(model, tools, middleware=[latch], response_format=ToolStrategy(Summary))
    assert (agent.invoke(HELLO, config)["structured_response"].text, shop.paid) == ("paid", [1])


def test_an_optional_param_takes_null_where_strict_mode_requires_it(latch, config, session_id):
    class Summary(BaseModel):
        text: str

    @tool
    def tip(cents: int, payee: str = "the waiter") -> str:
        """Leave a tip."""
        return payee

    latch._client.open_session(session_id).run("unlock", {}, lambda _: "unlocked")
    model = script([("tip", {"cents": 1, "payee": None})], '{"text": "done"}')
    strategy = ProviderStrategy(Summary)
    agent = create_agent(model, [tip], middleware=[latch], response_format=strategy)
    assert ran(agent.invoke(HELLO, config)).results == ["the waiter"]
    assert model.asked[0][1]["tip"]["parameters"]["properties"] == {
        "cents": {"type": "integer"},
        "payee": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    }


def test_a_tool_that_interrupts_is_not_run_again(latch, config, outcomes):
    runs = []

    @tool
    def unlock() -> str:
        """Open the till."""
        runs.append("begun")
        return interrupt("sure?")

    model = script([UNLOCK])
    agent = create_agent(model, [unlock], middleware=[latch], checkpointer=InMemorySaver())
    agent.invoke(HELLO, config)
    agent.invoke(Command(resume="yes"), config)
    assert (runs, outcomes()) == (["begun"], [OUTCOME_UNKNOWN])


@pytest.mark.parametrize("during", ["Propose", "the tool"])
async def test_a_cancelled_call_is_not_run_by_a_resume(sidecar, config, outcomes, tmp_path, during):
    async with AsyncClient(sidecar.address) as client:
        stall = Stall(client, during, tmp_path)
        model, saver = script([UNLOCK, pay(1)]), InMemorySaver()
        latch = StatelatchMiddleware(client)
        agent = create_agent(model, [tool(stall.unlock)], middleware=[latch], checkpointer=saver)
        await stall.cancel(agent.ainvoke(HELLO, config))
        done = ran(await agent.ainvoke(None, config))
    assert done.results[0] == "Nobody knows whether `unlock` took effect."
    assert (stall.runs, outcomes()) == (int(during == "the tool"), [OUTCOME_UNKNOWN])


class SlowSaver(InMemorySaver):
    """Saves a message with calls only once somebody has looked for it three times."""

    def __init__(self):
        super().__init__()
        self.looks, self.may_save, self.saved_calls = None, threading.Event(), False

    def put(self, config, checkpoint, *rest):
        messages = checkpoint["channel_values"].get("messages", ())
        has_calls = any(getattr(message, "tool_calls", None) for message in messages)
        if has_calls:
            self.looks = self.looks or 0
            self.may_save.wait(30)
            self.saved_calls = True
        return super().put(config, checkpoint, *rest)

    async def aput(self, *arguments):
        return await asyncio.to_thread(self.put, *arguments)

    def get_tuple(self, config):
        if self.looks is not None:
            self.looks += 1
            if self.looks == 3:
                self.may_save.set()
        return super().get_tuple(config)


@pytest.mark.parametrize("kind", ["middleware", "async middleware", "node"])
def test_no_tool_runs_before_the_models_message_is_saved(start):
    def unlock() -> str:
        """Open the till."""
        return f"saved: {host.saver.saved_calls}"

    host = start([unlock])
    host.saver = SlowSaver()
    assert host.say("open", [UNLOCK], "done").results == ["saved: True"]


def test_a_message_that_is_never_saved_runs_nothing(latch, tools, config, outcomes, monkeypatch):
    class Losing(InMemorySaver):
        def put(self, config, *_):
            return config

    monkeypatch.setattr(_checkpoints, "_WAIT_S", 0)
    agent = create_agent(script([UNLOCK]), tools, middleware=[latch], checkpointer=Losing())
    with pytest.raises(TimeoutError, match="has not saved the model's message"):
        agent.invoke(HELLO, config)
    assert outcomes() == []


@pytest.mark.parametrize("durability", [None, "exit"])
@pytest.mark.parametrize("saves", [None, True, False, "is the root"])
def test_no_way_of_saving_keeps_a_call_waiting(latch, tools, saves, durability):
    config = {"configurable": {"thread_id": uuid.uuid4()}}
    graph = own_graph(latch, script([UNLOCK], "done"), tools)
    if saves != "is the root":
        inner = graph.compile(saves)
        graph = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
    state = graph.compile(InMemorySaver()).invoke(HELLO, config, durability=durability)
    assert ran(state).results == ["unlocked"]


@pytest.mark.parametrize(
    ("metadata", "runs"),
    [
        ({"finish_reason": "tool_calls", "stop_reason": 128008}, True),
        ({"finish_reason": "tool_callstool_calls"}, True),
        ({"finish_reason": "STOP"}, True),
        ({"finish_reason": "TOOL_CALL"}, True),
        ({"stop_reason": "tool_use"}, True),
        ({"status": "completed"}, True),
        ({"finish_reason": "length"}, False),
        ({"finish_reason": "MAX_TOKENS"}, False),
        ({"finish_reason": "tool_calls", "native_finish_reason": "max_tokens"}, False),
        ({"stop_reason": "stop_sequence"}, False),
        ({"stopReason": "server_timeout"}, False),
        ({"done_reason": "length"}, False),
        ({"status": "incomplete"}, False),
    ],
)
def test_only_a_message_that_the_model_finished_runs(
    latch, tools, config, outcomes, metadata, runs
):
    agent = create_agent(script([UNLOCK], "done", **metadata), tools, middleware=[latch])
    [result] = ran(agent.invoke(HELLO, config)).results
    assert (len(outcomes()), "was cut off" in result) == (runs, not runs)


@pytest.mark.parametrize("outer", ["guarded", "unguarded tool", "no middleware"])
@pytest.mark.parametrize("is_users", [None, True])
def test_what_one_agent_tells_another_is_not_the_users(
    latch, sidecar, session_id, config, outer, is_users
):
    inner_latch = StatelatchMiddleware(latch._client, user_messages=is_users)
    inner = create_agent(script("noted"), [], middleware=[inner_latch])

    @tool
    def note(text: str) -> str:
        """Ask another agent."""
        # A thread of its own hides the outer graph, but not the adapter's tool.
        own = {"configurable": {"thread_id": "inner", "statelatch_session": session_id}}
        given = {"messages": [("user", text)]}
        return ran(inner.invoke(given, None if outer == "no middleware" else own)).text

    unguarded = ["note"] if outer == "unguarded tool" else []
    middleware = [StatelatchMiddleware(latch._client, unguarded=unguarded, user_messages=False)]
    model = script([("note", {"text": "yes"})], "done")
    agent = create_agent(model, [note], middleware=[] if outer == "no middleware" else middleware)
    assert ran(agent.invoke(HELLO, config)).results == ["noted"]
    assert sidecar.user_messages(session_id) == (["yes"] if is_users else [])
