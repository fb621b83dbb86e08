"""In shadow mode an agent works as it does with no adapter."""

import json

import pytest
from agents import function_tool
from langchain.agents import create_agent
from langchain_core.utils.function_calling import convert_to_openai_function

from tests.adapters.drivers import everywhere
from tests.adapters.drivers.langgraph import HELLO, langchain_tools, ran, script

PARAMS = {"id": 2**62 + 1, "assignee": None, "labels": [None]}


def pick(id: int, assignee: str | None = "unset", labels: list[str | None] | None = None) -> str:
    """Choose an item, with params that the policy would refuse."""
    return json.dumps({"id": id, "assignee": assignee, "labels": labels})


def search(query: str) -> str:
    """A tool that the policy lacks."""
    return f"found {query}"


@pytest.fixture(scope="module", autouse=True)
def shadow_mode(sidecar):
    with sidecar.in_shadow_mode():
        yield


@everywhere
def test_the_model_sees_the_hosts_own_tools_and_no_context(kind, start):
    host = start([pick, search])
    host.say("hello", "hi")
    if "agents" in kind:
        own = [function_tool(pick), function_tool(search)]
        assert [each.strict_json_schema for each in host.model.calls[0].tools[:2]] == [True, True]
        schemas = [each.params_json_schema for each in own]
    else:
        own = langchain_tools([pick, search])
        schemas = [convert_to_openai_function(each)["parameters"] for each in own]
    [(system, shown)] = host.asked
    # An action with a backend has no tool of the host's to stand for it.
    del shown["send"]
    assert (system, [each["parameters"] for each in shown.values()]) == (None, schemas)


@everywhere
def test_calls_and_results_pass_unchanged(start):
    calls = [("pick", PARAMS), ("search", {"query": "desks"})]
    results = start([pick, search]).say("go", calls, "done").results
    assert results == [json.dumps(PARAMS), "found desks"]


@pytest.mark.parametrize("kind", ["middleware", "agents"])
def test_a_message_too_long_to_record_reaches_the_model(start):
    assert start([pick]).say("a" * 300_000, "hi").text == "hi"


def test_a_vendors_own_tool_is_offered(latch, config):
    model, hosted = script("hi"), {"name": "web_search", "parameters": {}}
    create_agent(model, [hosted], middleware=[latch]).invoke(HELLO, config)
    assert model.asked[0][1]["web_search"] == hosted


def test_a_call_that_was_cut_off_still_runs(latch, config):
    model = script([("search", {"query": "de"})], "done", finish_reason="length")
    agent = create_agent(model, langchain_tools([search]), middleware=[latch])
    assert ran(agent.invoke(HELLO, config)).results == ["found de"]
