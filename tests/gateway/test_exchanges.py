"""A call whose server asks questions, or runs it as a task, has one grant and one outcome."""

import asyncio
import json
from collections import defaultdict

import pytest
from mcp import Client, types
from mcp.client.extension import ClientExtension, NotificationBinding, advertise
from mcp.shared.exceptions import MCPError

from statelatch.v1.record_pb2 import RECORD_KIND_SESSION_CLOSED
from statelatch_sidecar.gateway import scheduling
from statelatch_sidecar.gateway.messages import RELATED_TASK, TASKS_EXTENSION
from tests.gateway.harness import ERAS, decision_of, said
from tests.gateway.scene import ERA_PAIRS, ROOTS, SAMPLED, User, scene, send
from tests.gateway.showcase import PAGE
from tests.server.calls import records, until

TOOLS = """
labels: {untrusted: Text that outsiders can write.}
initial: a
states:
  a: {actions: [ask, pay, research, capabilities, sign_in, test_sampling, test_elicitation]}
actions:
  pay: {params: json}
  ask: {params: json}
  research: {params: json}
  capabilities: {params: json, lookup: true}
  sign_in: {params: json}
  test_sampling: {params: json}
  test_elicitation: {params: json}
"""
POLICY = f"""{TOOLS}
  mcp_sample:
    lookup: true
    params: json
    labels: [untrusted]
    guards: [{{name: short, require: params.maxTokens <= 100, message: Too long.}}]
  mcp_elicit: {{lookup: true, params: json}}
  mcp_list_roots: {{lookup: true, params: json}}
anytime: [mcp_sample, mcp_elicit, mcp_list_roots]
"""
MODERN = ERAS[1]
ANSWER = {"action": "accept", "content": {"which": "this"}}


def around(tool, lookup):
    return [f"{tool} allow", f"{lookup} allow", f"{lookup} succeeded", f"{tool} succeeded"]


async def answered(host, tool, **arguments):
    return json.loads(said(await host.call_tool(tool, arguments)))


async def task_once(host, task_id, status):
    async with asyncio.timeout(60):
        while (task := await send(host, "tasks/get", taskId=task_id))["status"] != status:
            await asyncio.sleep(0.01)
    return task


class Statuses(ClientExtension):
    """Notes what a host is told of each task. The SDK's client would drop it."""

    identifier = "test.invalid/statuses"

    def __init__(self):
        self.of = defaultdict(list)

    def notifications(self):
        async def hear(task):
            self.of[task.task_id].append(task.status)

        kind = types.TaskStatusNotificationParams
        method = "notifications/tasks/status"
        return [NotificationBinding(method=method, params_type=kind, handler=hear)]


async def started(host, era, **arguments):
    if era == "legacy":
        created = await send(host, "tools/call", name="research", arguments=arguments, task={})
        return created["task"]["taskId"]
    return (await send(host, "tools/call", name="research", arguments=arguments))["taskId"]


@pytest.mark.parametrize(("host_era", "server_era"), ERA_PAIRS)
async def test_a_servers_questions_are_decided_and_answered(tmp_path, host_era, server_era):
    user = User([ANSWER, {"action": "accept"}, ANSWER])
    async with scene(tmp_path, POLICY, server_era) as stage, stage.host(host_era, user) as host:
        assert await answered(host, "test_elicitation", message="Who?") == ANSWER
        assert await answered(host, "ask", method="roots/list", params={}) == {"roots": ROOTS}
        assert not (await stage.session()).labels
        assert await answered(host, "test_sampling", prompt="Capital?") == SAMPLED
        assert list((await stage.session()).labels) == ["untrusted"]
        assert await stage.history() == [
            *around("test_elicitation", "mcp_elicit"),
            *around("ask", "mcp_list_roots"),
            *around("test_sampling", "mcp_sample"),
        ]
        assert await answered(host, "ask", method="elicitation/create", params=PAGE)
        assert user.asked[-1].url == PAGE["url"]
        # A host that knows no tasks simply waits for one.
        assert await answered(host, "research", ask=True) == ANSWER

        long = {"messages": [], "maxTokens": 101}
        denied = await host.call_tool("ask", {"method": "sampling/createMessage", "params": long})
        assert denied.is_error and "Too long." in said(denied) and len(user.asked) == 4
        assert not (await stage.session()).HasField("hold")


@pytest.mark.parametrize("era", ERAS)
async def test_a_server_learns_only_what_the_host_has_and_the_policy_permits(tmp_path, era):
    user, policy = User(), POLICY.replace("anytime: [mcp_sample, ", "anytime: [")
    policy = policy[: policy.index("  mcp_sample")] + policy[policy.index("  mcp_elicit") :]
    async with scene(tmp_path, policy, era) as stage:
        async with stage.host(era, user) as host:
            assert said(await host.call_tool("capabilities")) == "elicitation roots"
            refused = await host.call_tool("test_sampling", {"prompt": "Anyway?"})
            assert "does not permit `mcp_sample`" in said(refused) and not user.asked
        async with stage.host(era, session_id="plain") as host:
            assert said(await host.call_tool("capabilities")) == ""
            assert "cannot answer" in said(
                await host.call_tool("test_elicitation", {"message": "?"})
            )


@pytest.mark.parametrize("era", ERAS)
async def test_a_server_that_asks_for_roots_at_its_start_gets_them(tmp_path, era):
    async with scene(tmp_path, POLICY, "legacy") as stage, stage.host(era, User()) as host:
        stage.server.wants_roots = True
        async with asyncio.timeout(60):
            while stage.server.roots != ROOTS:
                await host.call_tool("capabilities")
        if era == "legacy":
            stage.server.roots = None
            await host.session._notify_raw({"method": "notifications/roots/list_changed"})
            await until(lambda: stage.server.roots == ROOTS)


async def test_a_call_that_needs_a_visit_to_a_page_says_so_and_holds_nothing(tmp_path):
    async with scene(tmp_path, POLICY, "legacy") as stage:
        async with stage.host("legacy", User()) as host:
            with pytest.raises(MCPError) as error:
                await host.call_tool("sign_in")
            assert error.value.data == {"elicitations": [PAGE]}
        async with stage.host("legacy") as host:
            assert "visit a page first" in said(await host.call_tool("sign_in"))
        assert not (await stage.session()).HasField("hold")


async def test_only_the_same_call_of_the_same_session_can_bring_an_answer(tmp_path):
    call = {"name": "test_elicitation", "arguments": {"message": "Who?"}}
    async with (
        scene(tmp_path, POLICY, MODERN, subject="one-person") as stage,
        stage.host(MODERN, User()) as host,
        stage.host(MODERN, User(), "other") as other,
    ):
        first = await send(host, "tools/call", **call)
        [key] = first["inputRequests"]
        again = call | {"requestState": first["requestState"], "inputResponses": {key: ANSWER}}
        for sender, params, why in [
            (other, again, "no such task or request"),
            (host, again | {"requestState": "the server's own"}, "no such task or request"),
            (host, again | {"arguments": {"message": "Else?"}}, "belongs to another request"),
            (host, again | {"inputResponses": {key: {"roots": []}}}, "is no answer to"),
        ]:
            with pytest.raises(MCPError, match=why):
                await send(sender, "tools/call", **params)
        assert await send(host, "tools/call", **again | {"inputResponses": {}}) == first
        assert json.loads((await send(host, "tools/call", **again))["content"][0]["text"]) == ANSWER
        with pytest.raises(MCPError, match="no such task or request"):
            await send(host, "tools/call", **again)
        assert await stage.history() == around("test_elicitation", "mcp_elicit")


@pytest.mark.parametrize("era", ERAS)
async def test_a_question_that_may_be_for_either_of_two_sessions_goes_to_neither(tmp_path, era):
    users = User(), User()
    async with (
        scene(tmp_path, POLICY, "legacy", subject="one-person") as stage,
        # The later host can be asked nothing, which makes its questions no one else's.
        stage.host(era, users[0] if era == "legacy" else None) as host,
        stage.host("legacy", users[1], "other") as other,
    ):
        await other.list_tools()
        if era == MODERN:
            refused = await host.call_tool("test_elicitation", {"message": "Who?"})
            assert "no host can be asked" in said(refused)
        await task_once(other, await started(other, "legacy"), "working")
        await until(lambda: stage.server.sent("tasks/get"))
        refused = await host.call_tool("test_elicitation", {"message": "Who?"})
        assert "several sessions" in said(refused) and not (users[0].asked or users[1].asked)
        stage.server.finish.set()


@pytest.mark.parametrize(("host_era", "server_era"), ERA_PAIRS)
async def test_a_task_is_one_grant_that_only_its_session_can_reach(tmp_path, host_era, server_era):
    options = {"extensions": [advertise(TASKS_EXTENSION, {}), statuses := Statuses()]}
    async with (
        scene(tmp_path, POLICY, server_era) as stage,
        stage.host(host_era, user := User([ANSWER]), **options) as host,
        stage.host(host_era, session_id="other", **options) as other,
    ):
        task_id = first_id = await started(host, host_era, ask=True)
        task = await task_once(host, task_id, "input_required")
        with pytest.raises(MCPError, match="no such task"):
            await send(other, "tasks/get", taskId=task_id)
        if host_era == "legacy":
            assert (await send(other, "tasks/list"))["tasks"] == []
            [listed] = (await send(host, "tasks/list"))["tasks"]
            assert listed["taskId"] == task_id
            result = await send(host, "tasks/result", taskId=task_id)
            assert result["_meta"][RELATED_TASK] == user.asked[0].meta[RELATED_TASK]
            assert result["_meta"][RELATED_TASK] == {"taskId": task_id}
        else:
            answers = dict.fromkeys(task["inputRequests"], ANSWER)
            await send(host, "tasks/update", taskId=task_id, inputResponses=answers)
            result = (await task_once(host, task_id, "completed"))["result"]
        assert json.loads(result["content"][0]["text"]) == ANSWER
        assert await stage.history() == around("research", "mcp_elicit")

        task_id, polls = await started(host, host_era), len(stage.server.sent("tasks/get"))
        assert not (await host.call_tool("capabilities")).is_error
        await until(lambda: len(stage.server.sent("tasks/get")) > polls)
        assert (await task_once(host, task_id, "working"))["statusMessage"] == "Reading."
        assert decision_of(await host.call_tool("sign_in"))["reason"] == "BUSY"
        await send(host, "tasks/cancel", taskId=task_id)
        await task_once(host, task_id, "cancelled")
        async with asyncio.timeout(60):
            while "research unknown" not in await stage.history():
                await asyncio.sleep(0.01)
        assert len(stage.server.sent("tasks/cancel")) == 1
        assert not (await stage.session()).HasField("hold")
        if host_era == "legacy":
            await until(lambda: statuses.of[task_id][-1:] == ["cancelled"])
            assert statuses.of[first_id][-1] == "completed"
            assert "input_required" in statuses.of[first_id]


async def test_a_task_that_outlasts_its_grant_still_settles_it(tmp_path):
    policy = POLICY.replace("research: {params: json}", "research: {params: json, timeout: 1s}")
    policy += "counters: {few: {actions: [research], at_most: 5}}"
    async with scene(tmp_path, policy, "legacy") as stage, stage.host("legacy") as host:
        await host.list_tools()
        call = asyncio.create_task(host.call_tool("research"))
        while not (await stage.session()).HasField("hold"):
            await asyncio.sleep(0.05)
        stage.server.finish.set()
        assert said(await call) == "found"
        assert not (await stage.session()).HasField("hold")


async def test_a_session_is_closed_only_once_its_task_has_ended(tmp_path):
    async with scene(tmp_path, POLICY, "legacy", subject="one-person") as stage:
        async with Client(stage.url, mode="legacy") as host:
            await started(host, "legacy")
            await until(lambda: stage.server.sent("tasks/get"))
        # This one has nothing open, and is closed no sooner than the first could be.
        async with Client(stage.url, mode="legacy") as host:
            await host.list_tools()
        closings = {"kinds": [RECORD_KIND_SESSION_CLOSED]}
        for count in (1, 2):
            async with asyncio.timeout(60):
                while len(closed := await records(stage.sidecar, **closings)) < count:
                    await asyncio.sleep(0.05)
            assert len(closed) == count
            stage.server.finish.set()
        assert await stage.history() == ["research allow", "research succeeded"]


@pytest.mark.parametrize("server_era", ERAS)
@pytest.mark.parametrize("is_at_stake", [False, True])
async def test_a_question_that_the_host_leaves_blocks_no_later_call(
    tmp_path, server_era, is_at_stake, monkeypatch
):
    monkeypatch.setattr(scheduling, "_GRACE_S", 0)
    policy = POLICY + "counters: {few: {actions: [test_elicitation], at_most: 5}}" * is_at_stake
    call = {"name": "test_elicitation", "arguments": {"message": "Who?"}}
    async with scene(tmp_path, policy, server_era) as stage, stage.host(MODERN, User()) as host:
        first = await send(host, "tools/call", **call)
        assert not (await host.call_tool("capabilities")).is_error
        assert "test_elicitation unknown" not in await stage.history()
        assert (await host.call_tool("pay")).is_error == is_at_stake
        assert (await stage.session()).HasField("hold") == is_at_stake

        # The host was only slow.
        answers = dict.fromkeys(first["inputRequests"], ANSWER)
        late = call | {"requestState": first["requestState"], "inputResponses": answers}
        assert json.loads((await send(host, "tools/call", **late))["content"][0]["text"]) == ANSWER
        own = [each.split()[1] for each in await stage.history() if "test_elicitation" in each]
        assert own == ["allow", "unknown", "succeeded"]
        assert not (await stage.session()).HasField("hold")


async def test_a_question_outlasts_its_grant_and_holds_nothing(tmp_path):
    policy = POLICY.replace("test_elicitation: {", "test_elicitation: {timeout: 3s, ")
    call = {"name": "test_elicitation", "arguments": {"message": "Who?"}}
    async with scene(tmp_path, policy, MODERN) as stage, stage.host(MODERN, User()) as host:
        first = await send(host, "tools/call", **call)
        while "test_elicitation unknown" not in await stage.history():
            await asyncio.sleep(0.2)
        # The gateway's notice comes within the grant's last tenth.
        await asyncio.sleep(0.3)
        # If it comes late, it lifts the hold on the overdue grant.
        async with asyncio.timeout(60):
            while (await stage.session()).HasField("hold"):
                await asyncio.sleep(0.05)
        answers = dict.fromkeys(first["inputRequests"], ANSWER)
        late = call | {"requestState": first["requestState"], "inputResponses": answers}
        assert json.loads((await send(host, "tools/call", **late))["content"][0]["text"]) == ANSWER
        assert (await stage.history())[-1] == "test_elicitation succeeded"


async def test_shadow_mode_passes_each_question_but_those_of_an_enforced_lookup(tmp_path):
    policy = f"{TOOLS}  mcp_list_roots: {{lookup: true, mode: enforce}}\nmode: shadow"
    async with scene(tmp_path, policy, "legacy") as stage, stage.host("legacy", User()) as host:
        assert said(await host.call_tool("capabilities")) == "elicitation sampling"
        assert await answered(host, "test_sampling", prompt="Capital?") == SAMPLED
