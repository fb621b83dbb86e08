"""In shadow mode an agent works as it does with no adapter."""

import json

import pytest
from langchain.agents import create_agent

from tests.adapters.drivers.langgraph import HELLO, langchain_tools, ran, script
from tests.adapters.kinds import everywhere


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
def test_the_model_sees_the_hosts_own_tools_and_no_context(start):
    host = start([pick, search])
    host.say("hello", "hi")
    schemas = [host.own_schema(pick), host.own_schema(search)]
    [(system, shown)] = host.asked
    # An action with a backend has no tool of the host's to stand for it.
    del shown["send"]
    assert (system, [each["parameters"] for each in shown.values()]) == (None, schemas)
    assert host.seen == ["hello"]


@pytest.mark.parametrize("kind", ["agents"])
def test_strict_mode_stays_on(start):
    host = start([pick])
    host.say("hello", "hi")
    assert host.model.calls[0].tools[0].strict_json_schema


@everywhere
def test_calls_and_results_pass_unchanged(start):
    host = start([pick, search])
    params = {"id": host.large_integer, "assignee": None, "labels": [None]}
    results = host.say("go", [("pick", params), ("search", {"query": "desks"})], "done").results
    assert results == [json.dumps(params), "found desks"]


@everywhere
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
