"""Everyday set-ups: several servers, servers that restart, hosts' quirks, and sessions' ends."""

import json
from contextlib import AsyncExitStack
from uuid import uuid4

import pytest
from mcp import Client, types

from statelatch import AsyncClient
from statelatch.v1.prompt_pb2 import Prompt
from statelatch_sidecar.gateway.callers import Callers
from statelatch_sidecar.gateway.discovery import open_registry
from statelatch_sidecar.gateway.offers import SessionOffer
from tests.gateway.harness import ERAS, decision_of, gateway_of, in_process, said, sidecar_for
from tests.gateway.shop import BUY, SEARCH, Shop, enforced_import
from tests.support.policies import write_policy
from tests.support.ports import kept_port

NEVER = 'guards: [{name: never, require: "false"}]'


@pytest.fixture
def shops(port):
    with kept_port() as other:
        yield Shop(port, SEARCH, BUY), Shop(other, BUY)


def policy_with(folder, **actions):
    entries = "".join(f"  {name}: {{params: json, {rest}}}\n" for name, rest in actions.items())
    states = f"states: {{a: {{actions: [{', '.join(actions)}]}}}}"
    return write_policy(folder, f"initial: a\n{states}\nactions:\n{entries}")


async def test_tools_of_one_name_keep_their_own_rules_whichever_server_is_up(shops, tmp_path):
    east, west = shops
    file = tmp_path / "servers.json"
    file.write_text(
        json.dumps({"mcpServers": {"east": {"url": east.url}, "west": {"url": west.url}}})
    )
    async with west.running():
        async with east.running():
            policy = await enforced_import(tmp_path, "--servers", file)
        policy.write_text(
            policy.read_text().replace("  west__buy:\n", f"  west__buy:\n    {NEVER}\n")
        )
        servers = {"east": east.config, "west": west.config}
        async with sidecar_for(policy) as sidecar, in_process(sidecar, servers) as agent:
            # A host that lists once has the pinned tools of the server that is down.
            assert await agent.names() == ["east__buy", "search", "west__buy"]
            assert "`east` does not answer" in said(await agent.call("east__buy"))
            assert decision_of(await agent.call("west__buy"))["reason"] == "GUARD_FAILED"
            async with east.running():
                assert said(await agent.call("east__buy")) == "done"
            assert (await agent.call("buy")).is_error
    assert (east.calls, west.calls) == ([("buy", {})], [])


async def test_a_later_callers_server_takes_no_name_that_another_had_at_the_start(shops):
    east, west = shops
    del west.tools["buy"]
    servers = {"east": east.config, "west": west.config}
    async with east.running(), west.running(), open_registry(servers) as first:
        west.tools["buy"] = east.tools.pop("buy")
        await (later := first.fork()).connect()
        offer = SessionOffer(Prompt(tools_json="[]", enforced_actions=["buy"]))
        assert later.resolve("buy", offer)[1] is None
        assert later.resolve("west__buy", offer)[0] == "west__buy"
        await later.disconnect()


async def test_without_pins_a_server_joins_later_and_takes_no_rules(shops, tmp_path):
    east, west = shops
    west.tools["east__buy"] = BUY | {"name": "east__buy"}
    policy = policy_with(tmp_path, search="", east__buy="", west__buy=NEVER)
    servers = {"east": east.config, "west": west.config}
    async with (
        west.running(),
        sidecar_for(policy) as sidecar,
        in_process(sidecar, servers, era="legacy") as agent,
    ):
        assert await agent.names() == ["west__buy"]
        assert (await agent.call("east__buy")).is_error
        async with AsyncExitStack() as later:
            async with agent.told_of_a_change():
                await later.enter_async_context(east.running())
            assert await agent.names() == ["east__buy", "search", "west__buy"]
            assert said(await agent.call("east__buy")) == "done"
    assert (east.calls, west.calls) == ([("buy", {})], [])


async def test_without_pins_a_server_that_is_down_keeps_its_tools_names(shops, tmp_path):
    east, west = shops
    servers = {"east": east.config, "west": west.config}
    async with west.running(), sidecar_for(policy_with(tmp_path, search="")) as sidecar:
        async with east.running(), in_process(sidecar, servers) as agent:
            assert await agent.names() == ["search"]
        west.tools["search"] = SEARCH
        async with in_process(sidecar, servers) as agent:
            assert await agent.names() == [] and (await agent.call("search")).is_error
    assert west.calls == []


def answering_404_with(status):
    def wrap(app):
        async def wrapped(scope, receive, send):
            async def changed(message):
                await send(
                    message | {"status": status} if message.get("status") == 404 else message
                )

            await app(scope, receive, changed)

        return wrapped

    return wrap


async def test_a_server_that_restarts_is_dialled_again(port, tmp_path):
    shop = Shop(port, BUY)
    async with sidecar_for(policy_with(tmp_path, buy="")) as sidecar, AsyncExitStack() as first:
        await first.enter_async_context(shop.running())
        async with in_process(sidecar, {"shop": shop.config}) as agent:
            await first.aclose()
            for status in (400, 404):
                async with shop.running(answering_404_with(status)):
                    assert said(await agent.call("buy", after=status)) == "done"
    assert shop.calls == [("buy", {"after": 400}), ("buy", {"after": 404})]


async def test_a_call_that_ran_is_not_sent_again_whatever_its_status(port, tmp_path):
    shop = Shop(port, BUY)

    def refusing_after_a_call(app):
        async def wrapped(scope, receive, send):
            before = len(shop.calls)

            async def changed(message):
                ran = len(shop.calls) > before and "status" in message
                await send(message | {"status": 400} if ran else message)

            await app(scope, receive, changed)

        return wrapped

    async with (
        shop.running(refusing_after_a_call, json_response=True),
        sidecar_for(policy_with(tmp_path, buy="")) as sidecar,
        in_process(sidecar, {"shop": shop.config}) as agent,
    ):
        assert "Nobody knows" in said(await agent.call("buy"))
    assert len(shop.calls) == 1


async def test_json_text_in_place_of_a_list_or_the_arguments_is_explained(port, tmp_path):
    class Request(types.Request):
        params: dict

    quoted = Request(method="tools/call", params={"name": "buy", "arguments": "{}"})
    async with Shop(port, SEARCH, BUY).running() as shop:
        policy = await enforced_import(tmp_path, "--url", shop.url, "--server-name", "shop")
        async with sidecar_for(policy) as sidecar:
            for era in ERAS:
                async with in_process(sidecar, {"shop": shop.config}, era=era) as agent:
                    told = said(await agent.call("search", words='["a"]', exact=True))
                    assert "`words` must be a list, not a string. It was sent as JSON text" in told
                    assert "JSON text" not in said(
                        await agent.call("search", words="a", exact=True)
                    )
                    result = await agent.client.session.send_request(quoted, types.CallToolResult)
                    assert result.is_error and "Send the object itself" in said(result)
    assert shop.calls == []


async def test_the_gateway_closes_its_own_sessions_unless_a_person_is_awaited(port, tmp_path):
    policy = policy_with(
        tmp_path,
        buy="",
        ask='guards: [{name: ask, require: "false", else: review}]',
        stop='guards: [{name: stop, require: "false", else: hold}]',
    )
    shop = Shop(port, *(BUY | {"name": name} for name in ("buy", "ask", "stop")))
    cases = [("buy", True), ("buy", False), ("ask", True), ("stop", True)]
    ends = []
    async with (
        shop.running(),
        sidecar_for(policy) as sidecar,
        AsyncClient(sidecar.address) as client,
    ):
        for tool, transient in cases:
            callers = Callers(uuid4().hex, "", transient=transient)
            gateway = gateway_of(client, {"shop": shop.config}, callers)
            async with gateway as server, Client(server) as host:
                await host.call_tool(tool, {})
            end = await (await client.open_session(callers.session_id)).get()
            ends.append((end.finished, len(end.open_decision_ids), end.HasField("hold")))
    assert ends == [(True, 0, False), (False, 0, False), (False, 1, False), (False, 0, True)]
