"""What reaches the server, what the model is told, and what the sidecar records."""

import asyncio
import os
import signal
from uuid import uuid4

import httpx2
import pytest
from mcp import types
from mcp.shared.exceptions import MCPError

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.review_service_pb2 import ListReviewsRequest, ReleaseHoldRequest
from statelatch_sidecar.gateway.results import result_text
from tests.gateway.harness import (
    BANK,
    ERAS,
    answer,
    block,
    decision_of,
    gateway_process,
    is_running,
    outcome,
    over_http,
    over_stdio,
    said,
    session,
)
from tests.server.calls import until

IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}


@pytest.fixture(scope="module")
def gateway(folder, sidecar):
    """One for the whole file, where each test can have a session of its own."""
    options = ["--sidecar", sidecar.address, "--subject", "one-person"]
    options += ["--no-effect", "act=^No such"]
    with gateway_process(folder, *options, "--", *BANK, folder / "calls.jsonl") as served:
        yield served


@pytest.fixture
async def narrow_gateway(sidecar, bank):
    options = ["--sidecar", sidecar.address, "--subject", "one-person", "--narrow"]
    async with over_http(*options, "--url", bank) as served:
        yield served


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_conversation_on_each_transport_in_each_era(
    transport, era, narrow_gateway, sidecar, log
):
    # Behind the gateway, the server speaks the other era.
    behind = [*BANK, log, *([] if era == "legacy" else ["--legacy"])]
    on_stdio = over_stdio("--sidecar", sidecar.address, "--narrow", "--", *behind, era=era)
    async with on_stdio if transport == "stdio" else narrow_gateway.agent(era) as agent:
        assert await agent.names() == ["act", "login", "look", "slow"]
        assert decision_of(await agent.call("pay", cents=5))["reason"] == "ACTION_NOT_ALLOWED"
        assert decision_of(await agent.call("repo/wipe"))["reason"] == "UNKNOWN_ACTION"
        async with agent.told_of_a_change():
            assert said(await agent.call("login")) == "done"
        assert await agent.names() == ["act", "look", "pay", "slow"]
        assert "That is unlucky." in said(await agent.call("pay", cents=13))
        assert not (await agent.call("pay", cents=5, note="茶", tip=9)).is_error

        login, pay = log.calls
        assert (login["tool"], pay["arguments"]) == ("login", {"cents": 5, "note": "茶"})
        assert outcome(sidecar, pay) == "succeeded"

        async with agent.told_of_a_change():
            assert "Nobody knows whether `act` ran" in said(await agent.call("act", do="mismatch"))
        assert outcome(sidecar, log.calls[-1]) == "unknown"
        assert await agent.names() == []
        assert decision_of(await agent.call("look"))["reason"] == "SESSION_HELD"

        hold_id = session(sidecar, agent).hold.hold_id
        release = ReleaseHoldRequest(request_id="r", hold_id=hold_id, outcome="OUTCOME_FAILED")
        async with agent.told_of_a_change():
            sidecar.review.ReleaseHold(release, metadata=sidecar.admin)
        assert said(await agent.call("look")) == "done"
        assert [call["tool"] for call in log.calls] == ["login", "pay", "act", "look"]

        # Only this server is a process of its own.
        if transport == "stdio":
            assert "Nobody knows whether `act` ran" in said(await agent.call("act", do="die"))
            assert outcome(sidecar, log.calls[-1]) == "unknown"


@pytest.mark.parametrize("era", ERAS)
async def test_an_event_is_announced_and_a_typed_action_has_the_policys_schema(
    era, narrow_gateway, sidecar
):
    async with narrow_gateway.agent(era) as agent:
        await agent.names()
        event = pb.SendEventRequest(session_id=agent.session_id, request_id="e", event="badge")
        async with agent.told_of_a_change():
            sidecar.agent.SendEvent(event)
        tools = {tool.name: tool for tool in (await agent.client.list_tools()).tools}
    assert tools["pay"].description == "The bank's pay."
    cents = tools["pay"].input_schema["properties"]["cents"]
    assert (cents["minimum"], cents["description"]) == (1, "How much.")
    assert tools["look"].input_schema["properties"] == {"do": {"type": "string"}}


async def test_only_a_narrow_list_is_explained_to_the_model(narrow_gateway):
    async with narrow_gateway.agent() as agent:
        banks, own = agent.client.instructions.split("\n\n")
    assert banks == "Log in first." and "Others appear" in own


async def test_only_what_a_server_has_is_offered(gateway):
    async with gateway.agent() as agent:
        offered = agent.client.server_capabilities
        assert offered.tools.list_changed and not (offered.resources or offered.prompts)
        assert agent.client.instructions == "Log in first."
        with pytest.raises(MCPError, match="Method not found"):
            await agent.client.read_resource("bank://accounts")


async def test_params_and_a_result_pass_unchanged(gateway, log):
    result = {"content": [block("a"), IMAGE, block("b")], "structuredContent": {"n": 2**63 - 1}}
    async with gateway.agent() as agent:
        got = await agent.call("act", do="return", result=result, zero=0, large=2**53 + 1)
    assert got.model_dump(by_alias=True, exclude_none=True).items() >= result.items()
    sent = {"do": "return", "result": result, "zero": 0, "large": 2**53 + 1}
    assert log.calls[-1]["arguments"] == sent


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"content": [block("a"), IMAGE, block("b")]}, "a\nb"),
        ({"content": [IMAGE]}, "[image]"),
        ({"content": [block("Two.")], "structuredContent": {"n": 2}}, '{"n": 2}'),
        ({"content": [block("1"), block("2")], "structuredContent": {"result": [1, 2]}}, "[1, 2]"),
        ({"content": [block("Error")], "structuredContent": {"result": "Error"}}, "Error"),
        ({"content": [block('{"result":1}')], "structuredContent": {"result": 1}}, '{"result": 1}'),
        ({"content": [block("Why.")], "structuredContent": {"n": 2}, "isError": True}, "Why."),
    ],
)
def test_what_the_policy_reads_of_a_result(result, text):
    assert result_text(types.CallToolResult.model_validate(result)) == text


@pytest.mark.parametrize(
    ("tool", "text", "is_error", "expected"),
    [
        ("act", "It broke.", True, "unknown"),
        ("act", "No such account.", True, "failed"),
        ("login", "No such account.", True, "unknown"),
        ("look", "It broke.", True, "failed"),
        ("act", "Error: closed.", False, "failed"),
    ],
)
async def test_an_error_means_no_effect_only_when_someone_said_so(
    tool, text, is_error, expected, gateway, sidecar, log
):
    async with gateway.agent() as agent:
        result = {"content": [block(text)], "isError": is_error}
        got = await agent.call(tool, do="return", result=result)
    assert (said(got), got.is_error) == (text, is_error)
    assert outcome(sidecar, log.calls[-1]) == expected
    assert session(sidecar, agent).HasField("hold") == (tool == "login")


async def test_a_protocol_error_is_an_ordinary_one(gateway, sidecar, log):
    async with gateway.agent() as agent:
        for tool, expected in (("act", "unknown"), ("look", "failed")):
            with pytest.raises(MCPError, match="Those params are wrong") as raised:
                await agent.call(tool, do="refuse")
            assert raised.value.code == types.INVALID_PARAMS
            assert outcome(sidecar, log.calls[-1]) == expected
        assert "Nobody knows" in said(await agent.call("login", do="refuse"))
    assert session(sidecar, agent).HasField("hold")


async def test_a_call_that_breaks_off_is_sent_once_and_holds_the_session(gateway, sidecar, log):
    async with gateway.agent() as agent:
        assert "Nobody knows" in said(await agent.call("act", do="mismatch"))
    [call] = log.calls
    assert outcome(sidecar, call) == "unknown"
    assert session(sidecar, agent).HasField("hold")


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(("tool", "is_held"), [("act", True), ("look", False)])
async def test_a_cancelled_call_is_unknown_and_holds_the_session_unless_it_is_a_lookup(
    tool, is_held, era, gateway, sidecar, log
):
    async with gateway.agent(era) as agent:
        hanging = asyncio.create_task(agent.call(tool, do="hang"))
        call = await log.next_call(0)
        hanging.cancel()
        await until(lambda: outcome(sidecar, call) == "unknown")
        assert (await agent.call("act")).is_error == is_held
    assert session(sidecar, agent).HasField("hold") == is_held


@pytest.mark.parametrize("era", ERAS)
async def test_a_call_that_is_cancelled_behind_another_is_never_sent(era, gateway, log, tmp_path):
    async with gateway.agent(era) as agent:
        first = asyncio.create_task(agent.call("act", do="wait", **{"for": str(tmp_path / "go")}))
        await log.next_call(0)
        behind = asyncio.create_task(agent.call("login"))
        await agent.names()
        behind.cancel()
        for _ in range(5):
            await agent.names()
        (tmp_path / "go").touch()
        await first
        await agent.call("look")
    assert [call["tool"] for call in log.calls] == ["act", "look"]


async def test_a_server_that_died_between_calls_is_started_again(gateway, log):
    async with gateway.agent() as agent:
        await agent.call("look")
        first = log.calls[-1]["pid"]
        os.kill(first, signal.SIGKILL)
        await until(lambda: not is_running(first))
        assert said(await agent.call("act")) == "done"
    assert log.calls[-1]["pid"] != first


async def test_parallel_calls_take_turns_and_lookups_overlap(gateway):
    async with gateway.agent() as agent:
        calls = [agent.call("act", n=n) for n in range(8)]
        # Each of these ends only once the other has begun.
        calls += [agent.call("look", do="meet") for _ in range(2)]
        assert [said(result) for result in await asyncio.gather(*calls)] == ["done"] * 10


async def test_bad_calls_of_one_turn_count_once(gateway, sidecar, log, tmp_path):
    async with gateway.agent() as agent:
        first = asyncio.create_task(agent.call("act", do="wait", **{"for": str(tmp_path / "go")}))
        await log.next_call(0)
        bad = asyncio.gather(*(agent.call("pay", cents=n) for n in range(1, 5)))
        for _ in range(5):
            await agent.names()
        (tmp_path / "go").touch()
        await asyncio.gather(first, bad)
        assert session(sidecar, agent).corrections == 1
        await agent.call("pay", cents=1)
        assert session(sidecar, agent).corrections == 2


@pytest.mark.parametrize(("era", "structured"), [("legacy", None), ("2026-07-28", [1])])
async def test_output_that_is_no_object_reaches_each_era_as_it_can(era, structured, gateway):
    async with gateway.agent(era) as agent:
        got = await agent.call(
            "slow", do="return", result={"content": [], "structuredContent": [1]}
        )
    assert (got.structured_content, said(got)) == (structured, "" if structured else "[1]")


async def test_progress_is_passed_on(gateway, tmp_path):
    async def note(progress, total, message):
        (tmp_path / message).touch()

    async with gateway.agent() as agent:
        arguments = {"do": "progress", "for": str(tmp_path / "Halfway.")}
        assert said(await agent.client.call_tool("look", arguments, 60, note)) == "done"


async def test_an_approved_call_goes_through_once(gateway, sidecar, log):
    async with gateway.agent() as agent:
        await agent.call("login")
        first = await agent.call("pay", cents=500, note="rent")
        assert "That is a lot." in said(first) and "make the call again" in said(first)
        assert decision_of(await agent.call("pay", note="rent", cents=500)) == decision_of(first)
        request = ListReviewsRequest(session_id=agent.session_id)
        assert len(sidecar.review.ListReviews(request, metadata=sidecar.admin).reviews) == 1

        answer(sidecar, first, approve=True)
        assert decision_of(await agent.call("pay", cents=501, note="rent"))["reason"] == "BUSY"
        assert len(log.calls) == 1
        both = await asyncio.gather(*(agent.call("pay", cents=500, note="rent") for _ in range(2)))
        ran, again = sorted(both, key=lambda result: result.is_error)
        assert said(ran) == "done" and decision_of(again)["verdict"] == "review"

        answer(sidecar, again, approve=False, comment="Paid already.")
        rejected = await agent.call("pay", cents=500, note="rent")
        assert "rejected" in said(rejected) and "Paid already." in said(rejected)
    assert [call["key"] for call in log.calls[1:]] == [decision_of(first)["id"]]


async def test_each_handshake_gets_a_session_and_a_stateless_host_must_name_one(gateway):
    async with gateway.agent(headers={}) as one, gateway.agent(headers={}) as other:
        assert one.client.protocol_version == "2025-11-25"
        await one.call("login")
        assert not (await one.call("pay", cents=5)).is_error
        assert decision_of(await other.call("pay", cents=5))["reason"] == "ACTION_NOT_ALLOWED"
    async with gateway.agent("2026-07-28", headers={}) as stateless:
        with pytest.raises(MCPError, match="send the header `Statelatch-Session`"):
            await stateless.call("login")


async def test_a_handshakes_session_is_closed_when_its_connection_ends(gateway, sidecar, log):
    async with gateway.agent(headers={}) as agent:
        await agent.call("look")
        request = pb.GetDecisionRequest(decision_id=log.calls[-1]["key"])
        agent.session_id = sidecar.agent.GetDecision(request).decision.session_id
        assert not session(sidecar, agent).finished
    await until(lambda: session(sidecar, agent).finished)


async def test_a_named_session_outlasts_its_connection_and_its_era(gateway):
    named = {"Statelatch-Session": uuid4().hex}
    async with gateway.agent("legacy", named) as agent:
        await agent.call("login")
    async with gateway.agent("2026-07-28", named) as agent:
        assert not (await agent.call("pay", cents=5)).is_error
    async with gateway.agent("2026-07-28", {"Statelatch-Session": "a/b"}) as agent:
        with pytest.raises(MCPError, match="must be 1 to 128 letters"):
            await agent.names()


@pytest.mark.parametrize(
    ("header", "status"), [({"Host": "other.test"}, 421), ({"Origin": "http://other.test"}, 403)]
)
def test_a_foreign_host_or_origin_is_refused(header, status, gateway):
    assert httpx2.post(gateway.url, json={}, headers=header).status_code == status
