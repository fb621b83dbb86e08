"""In shadow mode, a host sees and gets what it would without the gateway."""

import asyncio
import json

import pytest
from mcp import Client, types
from mcp.shared.exceptions import MCPError

from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch_sidecar.gateway.config import from_url
from tests.gateway.harness import (
    ERAS,
    PROTO,
    decision_of,
    in_process,
    outcome,
    said,
    session,
    sidecar_for,
)
from tests.server.calls import until
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

# It does not name `look` or `repo/wipe`.
POLICY = """
mode: shadow
initial: out
states:
  out: {actions: [login, slow]}
  in: {actions: [pay, act]}
actions:
  login: {params: json, on_success: [{goto: in}]}
  pay: {params: t.Pay, unknown_fields: drop, high_risk: true}
  act: {params: json}
  slow: {params: json, timeout: 1s}
"""
AWKWARD = {"z": None, "where": {"b": None, "a": [None, 1.0]}, "cents": 5, "note": None, "": {}}


@pytest.fixture(scope="module")
def sidecar(folder):
    with spawned(write_policy(folder, POLICY, PROTO), folder / "data") as served:
        yield served


async def tools_of(client):
    tools, cursor = [], None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools


async def test_the_list_is_the_servers_own(sidecar, bank):
    async with Client(bank) as direct, in_process(sidecar, from_url(bank)) as agent:
        assert await tools_of(agent.client) == await tools_of(direct)


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("tool", ["pay", "act", "repo/wipe"])
async def test_a_call_arrives_as_it_was_sent(tool, era, sidecar, bank, log):
    async with in_process(sidecar, from_url(bank), era=era) as agent:
        assert said(await agent.call(tool, **AWKWARD)) == "done"
    [call] = log.calls
    assert (call["tool"], json.dumps(call["arguments"])) == (tool, json.dumps(AWKWARD))
    request = ListRecordsRequest(filter={"decision_id": call["key"]})
    decided, _ = sidecar.audit.ListRecords(request, metadata=sidecar.admin).records
    assert json.loads(decided.body_json)["decision"]["shadow"]["verdict"] == "deny"
    assert outcome(sidecar, call) == "succeeded"


async def test_meta_absent_arguments_and_an_unlisted_name_arrive_too(sidecar, bank, log):
    meta = {"com.example/tenant": "t"}
    async with in_process(sidecar, from_url(bank)) as agent:
        assert said(await agent.client.call_tool("unlisted", meta=meta)) == "done"
    [call] = log.calls
    assert (call["tool"], call["arguments"], call["meta"]) == ("unlisted", None, meta)


async def test_only_the_limit_on_a_request_refuses_a_call_for_its_size(sidecar, bank, log):
    # With a space after each comma, the rows would pass the limit.
    large = {"text": "x" * 3_900_000, "rows": [1] * 100_000}
    async with in_process(sidecar, from_url(bank)) as agent:
        assert said(await agent.call("act", **large)) == "done"
        assert "Nothing was done" in said(await agent.call("act", text="x" * 4 * 2**20))
    assert [call["arguments"] == large for call in log.calls] == [True]


async def test_a_call_outlasts_its_timeout_and_then_holds_up_no_other(sidecar, bank, log, tmp_path):
    go = tmp_path / "go"
    async with in_process(sidecar, from_url(bank), era="legacy") as agent:
        slow = asyncio.create_task(agent.call("slow", do="wait", **{"for": str(go)}))
        call = await log.next_call(0)
        await until(lambda: outcome(sidecar, call) == "unknown")
        assert said(await agent.call("look")) == "done"
        go.touch()
        assert said(await slow) == "done"
    assert outcome(sidecar, call) == "succeeded"


async def test_a_servers_protocol_error_reaches_the_host(sidecar, bank, log):
    async with in_process(sidecar, from_url(bank)) as agent:
        with pytest.raises(MCPError, match="Those params are wrong") as raised:
            await agent.call("act", do="refuse")
    assert raised.value.code == types.INVALID_PARAMS
    assert outcome(sidecar, log.calls[0]) == "unknown"
    assert not session(sidecar, agent).HasField("hold")


@pytest.mark.parametrize(
    ("policy", "listed", "denied"),
    [
        (
            POLICY.replace("act: {", "act: {mode: enforce, "),
            ["login", "look", "pay", "repo/wipe", "slow"],
            "act",
        ),
        (
            POLICY.replace("mode: shadow", "").replace("pay: {", "pay: {mode: shadow, "),
            ["login", "pay", "slow"],
            "look",
        ),
    ],
    ids=["one enforced", "one in shadow"],
)
async def test_an_actions_own_mode_outranks_the_policys(policy, listed, denied, tmp_path, bank):
    async with sidecar_for(write_policy(tmp_path, policy, PROTO)) as sidecar:
        narrow = in_process(sidecar, from_url(bank), narrow=True)
        async with Client(bank) as direct, narrow as agent:
            assert await agent.names() == listed
            [own] = [tool for tool in await tools_of(direct) if tool.name == "pay"]
            assert own in await tools_of(agent.client)
            assert decision_of(await agent.call(denied))["verdict"] == "deny"
