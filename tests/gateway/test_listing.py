"""Which actions are listed, and who runs them: a server, a backend or nobody."""

import re

import pytest
from mcp import Client

from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch.v1.decision_pb2 import Reason
from statelatch_sidecar.gateway.config import from_url
from statelatch_sidecar.gateway.results import NoEffectRule
from tests.gateway.bank import Bank
from tests.gateway.harness import (
    ERAS,
    answer,
    decision_of,
    in_process,
    on_thread,
    outcome,
    said,
    session,
    sidecar_for,
)
from tests.runtime.backends.fakes import HttpFake, Reply
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

POLICY = """
initial: a
states: {a: {actions: [look, pay, slow, mail, orphan]}}
anytime: [repo_wipe]
entities: {case: {type: t.Case}}
backends: {post: {address: $POST}}
actions:
  look: {params: json, lookup: true, on_success: [{set: {case.seen: "true"}}]}
  pay:
    params: json
    needs: [{name: seen, require: case.seen, from: [look]}]
    on_success: [{set: {case.seen: "true"}}]
  # The bank has this one too, and says that it returns an array.
  slow: {description: Ask the post., params: json, backend: post, call: POST /slow}
  mail:
    params: json
    high_risk: true
    backend: post
    call: POST /mail
    guards: [{name: ask, require: "false", else: review}]
  repo_wipe: {params: json}
  orphan:
    params: json
    guards: [{name: ask, require: "false", else: review}]
"""


@pytest.fixture(scope="module")
def post():
    with HttpFake().running() as backend:
        backend.usual = Reply({"sent": True})
        yield backend


@pytest.fixture(scope="module")
def sidecar(folder, post):
    policy = write_policy(folder, POLICY, "message Case { bool seen = 1; }")
    with spawned(policy, folder / "data", env={"POST": post.address}) as served:
        yield served


async def test_a_host_that_lists_once_has_every_tool_as_its_server_lists_it(sidecar, bank):
    async with Client(bank) as direct, in_process(sidecar, from_url(bank)) as agent:
        listed = (await agent.client.list_tools()).tools
        own = (await direct.list_tools(cursor="2")).tools[0]
        assert own.name == "pay" and own in listed
        assert decision_of(await agent.call("pay", cents=5))["reason"] == "MISSING_FACT"
        await agent.call("look")
        assert said(await agent.call("pay", cents=5)) == "done"
        await agent.call("pay", do="mismatch")
        assert session(sidecar, agent).HasField("hold")
        assert (await agent.client.list_tools()).tools == listed


@pytest.mark.parametrize("era", ERAS)
async def test_a_tool_that_must_wait_names_its_way_and_then_appears(era, sidecar, bank, log):
    async with in_process(sidecar, from_url(bank), era=era, narrow=True) as agent:
        assert "pay" not in await agent.names()
        early = await agent.call("pay", cents=5)
        assert decision_of(early)["reason"] == "MISSING_FACT" and "`look`" in said(early)
        async with agent.told_of_a_change():
            await agent.call("look")
        assert "pay" in await agent.names()
        assert said(await agent.call("pay", cents=5)) == "done"
    assert [call["tool"] for call in log.calls] == ["look", "pay"]


async def test_an_action_that_nothing_can_run_is_neither_listed_nor_reviewed(sidecar, bank):
    async with in_process(sidecar, from_url(bank)) as agent:
        assert await agent.names() == ["look", "mail", "pay", "repo/wipe", "slow"]
        assert "no server has the tool `orphan`" in said(await agent.call("orphan"))
    assert not session(sidecar, agent).open_decision_ids


@pytest.mark.parametrize("name", ["repo/wipe", "repo_wipe"])
async def test_no_effect_may_name_a_tool_or_its_action(name, sidecar, bank, log):
    rules = [NoEffectRule(name, re.compile(""))]
    async with in_process(sidecar, from_url(bank), rules=rules) as agent:
        await agent.call("repo/wipe", do="return", result={"content": [], "isError": True})
    assert outcome(sidecar, log.calls[-1]) == "failed"


async def test_a_bound_action_goes_straight_to_its_backend(sidecar, bank, post, log):
    async with in_process(sidecar, from_url(bank)) as agent:
        [slow] = [tool for tool in (await agent.client.list_tools()).tools if tool.name == "slow"]
        assert (slow.description, slow.output_schema) == ("Ask the post.", None)
        assert (await agent.call("slow")).structured_content == {"sent": True}
        answer(sidecar, await agent.call("mail", risk_assessment="None."), approve=True)
        assert not (await agent.call("mail", risk_assessment="None.")).is_error
    assert ([call.target for call in post.calls], log.calls) == (["/slow", "/mail"], [])
    request = ListRecordsRequest(filter={"session_id": agent.session_id})
    records = sidecar.audit.ListRecords(request, metadata=sidecar.admin).records
    assert records and Reason.REASON_EXECUTE_REQUIRED not in {record.reason for record in records}


@pytest.mark.parametrize("narrow", [False, True])
async def test_a_malformed_schema_costs_the_host_no_tool(narrow, tmp_path, log):
    actions = "{look: {params: json}, act: {params: json, high_risk: true}}"
    policy = f"initial: a\nstates: {{a: {{actions: [look, act]}}}}\nactions: {actions}"
    server = Bank(log)
    server.schemas["act"] = {"type": "object", "properties": []}
    with on_thread(server) as url:
        async with (
            sidecar_for(write_policy(tmp_path, policy)) as sidecar,
            in_process(sidecar, from_url(url), narrow=narrow) as agent,
        ):
            look, act = (await agent.client.list_tools()).tools
    assert look.name == "look" and act.input_schema["required"] == ["risk_assessment"]
