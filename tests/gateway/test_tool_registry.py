"""A tool is never run in the place of another, or judged by another's rules."""

import json
from contextlib import asynccontextmanager

import pytest

from statelatch_sidecar.authoring.tool_names import qualified_name
from statelatch_sidecar.gateway.config import ServerConfig, from_url
from statelatch_sidecar.policy.loader import load_policy
from tests.gateway.harness import (
    Log,
    bank_on_http,
    decision_of,
    in_process,
    said,
    sidecar_for,
    statelatch,
)
from tests.support.policies import write_policy

SLASHED, PLAIN = "repo/wipe", "repo_wipe"


@asynccontextmanager
async def agent_with(folder, servers, allowed, *, denied=(), mode="enforce"):
    never = {"params": "json", "guards": [{"name": "never", "require": "false"}]}
    actions = {name: {"params": "json"} for name in allowed} | dict.fromkeys(denied, never)
    states = {"a": {"actions": list(actions)}}
    text = f"mode: {mode}\ninitial: a\nstates: {json.dumps(states)}\nactions: {json.dumps(actions)}"
    async with (
        sidecar_for(write_policy(folder, text)) as sidecar,
        in_process(sidecar, servers) as agent,
    ):
        yield agent


@pytest.fixture(scope="module")
def both(folder):
    with bank_on_http(folder / "calls.jsonl", also=[PLAIN]) as url:
        yield from_url(url)


def tools_run(log):
    return [call["tool"] for call in log.calls]


async def test_an_action_that_fits_two_tools_runs_neither(tmp_path, both, log, caplog):
    async with agent_with(tmp_path, both, [PLAIN]) as agent:
        assert await agent.names() == []
        for tool in (SLASHED, PLAIN):
            assert decision_of(await agent.call(tool))["reason"] == "UNKNOWN_ACTION"
    assert log.calls == []
    assert f"`{qualified_name(SLASHED)}` for 'repo/wipe'" in caplog.text


async def test_in_shadow_mode_each_of_them_gets_its_own_calls(tmp_path, both, log):
    async with agent_with(tmp_path, both, [PLAIN], mode="shadow") as agent:
        assert {SLASHED, PLAIN} <= set(await agent.names())
        for tool in (SLASHED, PLAIN):
            await agent.call(tool)
    assert tools_run(log) == [SLASHED, PLAIN]


async def test_the_names_that_init_writes_hold_whichever_tools_remain(tmp_path, both, bank, log):
    [server] = both.values()
    assert await statelatch("init", tmp_path / "new", "--url", server.url) == 0
    written = load_policy(tmp_path / "new" / "policy.yaml").actions
    [slashed] = [name for name in written if name.startswith(f"{PLAIN}_")]
    for servers in (both, from_url(bank)):
        async with agent_with(tmp_path, servers, [PLAIN], denied=[slashed]) as agent:
            assert decision_of(await agent.call(SLASHED))["reason"] == "GUARD_FAILED"
            assert (await agent.call(PLAIN)).is_error == (servers is not both)
    assert tools_run(log) == [PLAIN]


async def test_a_call_of_the_actions_name_is_told_the_tools(tmp_path, bank, log):
    async with agent_with(tmp_path, from_url(bank), [PLAIN]) as agent:
        assert "is named `repo/wipe`" in said(await agent.call(PLAIN))
    assert log.calls == []


@pytest.fixture
def own_bank(log):
    """A server whose tools a test may change."""
    with bank_on_http(log) as url:
        yield from_url(url)


@pytest.mark.parametrize("added", [PLAIN, "repo:wipe"])
async def test_a_later_tool_takes_over_no_action(added, tmp_path, own_bank, log, caplog):
    async with agent_with(tmp_path, own_bank, ["act", PLAIN]) as agent:
        await agent.call("act", do="add", tool=added)
        async with agent.told_of_a_change():
            assert said(await agent.call(SLASHED)) == "done"
            await agent.call("act", do="drop", tool=SLASHED)
        assert await agent.names() == ["act"]
        assert decision_of(await agent.call(added))["reason"] == "UNKNOWN_ACTION"
    assert tools_run(log) == ["act", SLASHED, "act"] and "fits several tools" in caplog.text


async def test_a_server_cannot_take_over_the_tool_of_another(tmp_path, bank, log, caplog):
    # With a prefix of `repo/`, the second server's `wipe` is the first one's `repo/wipe`.
    with bank_on_http(seconds_log := Log(tmp_path / "calls.jsonl"), prefix="repo/") as url:
        servers = {"second": ServerConfig(url=url)} | from_url(bank)
        async with agent_with(tmp_path, servers, ["repo_act", PLAIN]) as agent:
            async with agent.told_of_a_change():
                await agent.call("repo/act", do="add", tool="wipe")
                await agent.call("repo/act", do="drop", tool="act")
            await agent.call(SLASHED)
    assert (tools_run(log), tools_run(seconds_log)) == ([SLASHED], ["repo/act"] * 2)
    assert "listed as 'second__repo/wipe'" in caplog.text
