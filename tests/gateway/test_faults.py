"""Parts that stop, change or come back."""

import asyncio
import gc
import json
import subprocess

import pytest
from mcp.shared.exceptions import MCPError

from statelatch import AsyncClient
from statelatch_sidecar.gateway.config import from_url
from statelatch_sidecar.gateway.pool import UpstreamPool
from statelatch_sidecar.gateway.proposals import GrantLost, ToolProposal, decide
from statelatch_sidecar.gateway.review_store import ReviewStore
from statelatch_sidecar.gateway.sessions import GatewaySessions, SessionIdentity
from statelatch_sidecar.gateway.tool_registry import ToolRegistry
from tests.gateway.harness import (
    BANK,
    POLICY,
    PROTO,
    bank_policy,
    bank_process,
    decision_of,
    gateway_process,
    in_process,
    outcome,
    over_stdio,
    said,
    session,
    sidecar_for,
    statelatch,
)
from tests.runtime.retention.calls import firm, round_after
from tests.server.calls import until
from tests.support.policies import write_policy
from tests.support.ports import kept_port
from tests.support.sidecars import STATELATCH, served, spawned


async def test_with_the_sidecar_down_nothing_is_forwarded_and_no_report_is_lost(
    tmp_path, bank, log, kept_address
):
    policy, data, go = bank_policy(tmp_path), tmp_path / "data", tmp_path / "go"
    with spawned(policy, data, listen=kept_address) as sidecar:
        async with in_process(sidecar, from_url(bank), era="legacy", timeout_s=3) as agent:
            await agent.names()
            running = asyncio.create_task(agent.call("look", do="wait", **{"for": str(go)}))
            call = await log.next_call(0)
            sidecar.process.kill()
            sidecar.process.wait()
            go.touch()
            # Cancelled in the middle of a gRPC call, this must not end the connection.
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(agent.names(), 0.5)
            ran, refused, listed = await asyncio.gather(
                running, agent.call("act"), agent.names(), return_exceptions=True
            )
            assert said(ran) == "done"
            assert refused.is_error and "Nothing was done: the Statelatch sidecar" in said(refused)
            assert isinstance(listed, MCPError)
            assert log.calls == [call]

            with spawned(policy, data, listen=sidecar.address) as again:
                async with agent.told_of_a_change():
                    await until(lambda: outcome(again, call) == "succeeded")
                assert said(await agent.call("act")) == "done"


async def test_a_server_on_http_that_is_down_is_sent_nothing_and_is_dialled_again(sidecar, log):
    with kept_port() as port, bank_process(log, port) as url:
        async with in_process(sidecar, from_url(url)) as agent:
            assert "Nothing was done" in said(await agent.call("look", do="die"))
            assert "does not answer" in said(await agent.call("act"))
            assert len(log.calls) == 1 and not session(sidecar, agent).HasField("hold")

            with bank_process(log, port):
                assert said(await agent.call("act")) == "done"
                assert "Nobody knows" in said(await agent.call("act", do="die"))
            assert len(log.calls) == 3 and outcome(sidecar, log.calls[-1]) == "unknown"


async def test_a_call_that_runs_out_of_time_holds_the_session(tmp_path, bank, log):
    policy = POLICY.replace(": {params: json}", ": {params: json, timeout: 5s}")
    async with (
        sidecar_for(write_policy(tmp_path, policy, PROTO)) as sidecar,
        in_process(sidecar, from_url(bank)) as agent,
    ):
        assert "no answer came in time" in said(await agent.call("act", do="hang"))
        assert decision_of(await agent.call("look"))["reason"] == "SESSION_HELD"
    assert [call["tool"] for call in log.calls] == ["act"]


async def test_its_own_sidecar_keeps_a_review_over_a_restart_and_reloads(
    tmp_path_factory, bank, log
):
    folder = tmp_path_factory.mktemp("own")
    policy, data = bank_policy(folder), folder / "data"
    reviewer = ["--sidecar", f"unix:{data}/sidecar.sock", "--data", data]

    def start():
        return over_stdio(policy, "--data", data, "--url", bank, session_id="s")

    async with start() as agent:
        await agent.call("login")
        review = decision_of(await agent.call("pay", cents=500))
    async with start() as agent:
        assert decision_of(await agent.call("pay", cents=500)) == review
        assert await statelatch("approve", review["id"], *reviewer) == 0
        assert said(await agent.call("pay", cents=500)) == "done"
        async with agent.told_of_a_change():
            more = POLICY.replace("act, slow]", "act, slow, repo_wipe]")
            write_policy(folder, more + "  repo_wipe: {params: json}", PROTO)
        assert "repo/wipe" in await agent.names()
    assert [call["tool"] for call in log.calls] == ["login", "pay"]
    assert await statelatch("verify", "--data", data) == 0


async def test_several_servers_of_both_eras_and_their_changes(tmp_path, log):
    command, *arguments = *BANK, str(log.path)
    servers = {
        "new": {"command": command, "args": arguments, "env": {"KEY": "<${BANK_KEY}>"}},
        "old": {"command": command, "args": [*arguments, "--legacy", "--prefix", "old_"]},
        "off": {"command": command, "args": arguments, "disabled": True},
    }
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    names = ["act", "look", "old_act", "old_look"]
    actions = json.dumps({name: {"params": "json"} for name in names})
    policy = write_policy(
        tmp_path, f"initial: a\nstates: {{a: {{actions: {names}}}}}\nactions: {actions}"
    )
    async with sidecar_for(policy) as sidecar:
        token_file = str(sidecar.data / "admin.token")
        env = {"STATELATCH_TOKEN_FILE": token_file, "BANK_KEY": "k", "OTHER_KEY": "o"}
        options = ["--sidecar", sidecar.address, "--servers", tmp_path / "servers.json"]
        async with over_stdio(*options, env=env) as agent:
            inherited = json.loads(said(await agent.call("act", do="environment")))
            assert inherited["KEY"] == "<k>" and not inherited.keys() & env.keys()
            assert await agent.names() == names
            for prefix in ("", "old_"):
                async with agent.told_of_a_change():
                    await agent.call(f"{prefix}act", do="drop", tool="look")
            assert await agent.names() == ["act", "old_act"]
            assert "no server has the tool" in said(await agent.call("look"))


async def test_a_token_gives_the_subject_and_a_stop_lets_a_call_end(tmp_path, sidecar, bank, log):
    tokens = {"ann": "a" * 16, "bob": "b" * 16}
    (tmp_path / "callers.json").write_text(json.dumps(tokens))
    options = ["--sidecar", sidecar.address, "--callers", tmp_path / "callers.json"]

    def headers(token):
        return {"Statelatch-Session": "chat", "Authorization": f"Bearer {token}"}

    with gateway_process(tmp_path, *options, "--url", bank) as gateway:
        for wrong in (headers("c" * 16), {"Statelatch-Session": "chat"}):
            async with gateway.agent("2026-07-28", wrong) as stranger:
                with pytest.raises(MCPError):
                    await stranger.call("login")
        assert log.calls == []
        async with gateway.agent("legacy", headers(tokens["ann"])) as ann:
            await ann.call("login")
        ann.session_id = "ann/chat"
        assert (session(sidecar, ann).subject, session(sidecar, ann).state) == ("ann", "in")

        async with gateway.agent("2026-07-28", headers(tokens["bob"])) as bob:
            assert decision_of(await bob.call("pay", cents=5))["reason"] == "ACTION_NOT_ALLOWED"
            # The SDK would otherwise list the tools after its call, when the gateway has stopped.
            await bob.names()
            running = asyncio.create_task(
                bob.call("act", do="wait", **{"for": str(tmp_path / "go")})
            )
            call = await log.next_call(1)
            gateway.process.terminate()
            # Until it is stopping, this waits behind the first call.
            while not await _is_stopping(bob):
                pass
            (tmp_path / "go").touch()
            assert said(await running) == "done"
        gateway.process.wait(60)
    assert outcome(sidecar, call) == "succeeded"


async def _is_stopping(agent):
    try:
        return "stopping" in said(await asyncio.wait_for(agent.call("look"), 0.5))
    except TimeoutError:
        return False


@pytest.mark.parametrize("end", ["input", "signal"])
def test_standard_output_has_only_protocol_and_the_gateway_ends(end, tmp_path_factory, log):
    folder = tmp_path_factory.mktemp("own")
    command = [*STATELATCH, "gateway", bank_policy(folder), "--", *BANK, log]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as gateway:
        print('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', file=gateway.stdin, flush=True)
        assert json.loads(gateway.stdout.readline())["result"] == {}
        (gateway.terminate if end == "signal" else gateway.stdin.close)()
        assert gateway.wait(60) == 0
        assert gateway.stdout.read() == ""
        errors = gateway.stderr.read()
    assert "statelatch reviews --sidecar unix:" in errors and "Traceback" not in errors


async def test_a_grant_whose_reply_was_lost_is_known_not_to_have_run(sidecar, monkeypatch):
    async with AsyncClient(sidecar.address) as client:
        remote = await client.open_session("lost")
        propose = remote.propose

        async def as_after_a_lost_reply(*arguments, **options):
            await propose(*arguments, **options)
            return await propose(*arguments, **options)

        monkeypatch.setattr(remote, "propose", as_after_a_lost_reply)
        with pytest.raises(GrantLost) as lost:
            await decide(ToolProposal(remote, "turn", "act", {}), ReviewStore(None), execute=False)
        assert (await remote.get()).open_decision_ids == [str(lost.value)]


async def test_a_review_that_retention_has_dropped_does_not_block_its_action(tmp_path):
    async with served(firm(), tmp_path / "data") as sidecar, AsyncClient(sidecar.address) as client:
        remote = await client.open_session("s", subject="u", attributes={"tenant": "t"})
        proposal, reviews = ToolProposal(remote, "turn", "ask", {}), ReviewStore(None)
        forgotten = await decide(proposal, reviews, execute=False)
        await client.withdraw(forgotten.decision_id)
        await round_after(sidecar, days=31)
        again = await decide(proposal, reviews, execute=False)
    assert again.verdict == "review" and again.decision_id != forgotten.decision_id
    assert len(reviews.requests("s", "ask")) == 1


async def test_calls_keep_their_order_while_the_session_is_opened(sidecar, bank, log, monkeypatch):
    open_session, delays_s = AsyncClient.open_session, []

    async def slow_at_first(*arguments, **options):
        await asyncio.sleep(delays_s.pop() if delays_s else 0)
        return await open_session(*arguments, **options)

    monkeypatch.setattr(AsyncClient, "open_session", slow_at_first)
    async with in_process(sidecar, from_url(bank)) as agent:
        # The gateway forgets a session that is not in use, so these calls open it again.
        gc.collect()
        delays_s.append(0.3)
        await asyncio.gather(agent.call("login"), agent.call("pay", cents=5))
        assert not delays_s
    assert [call["tool"] for call in log.calls] == ["login", "pay"]


async def test_a_session_is_forgotten_when_nothing_uses_it(sidecar):
    async with AsyncClient(sidecar.address) as client:
        sessions = GatewaySessions(client, UpstreamPool(ToolRegistry([]), None), {}, narrow=False)
        kept = sessions.get(SessionIdentity("kept", ""))
        await sessions.get(SessionIdentity("passing", "")).tools()
        gc.collect()
        assert list(sessions) == [kept]
