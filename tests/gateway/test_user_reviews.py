"""A review for the user is a form in the host, and the call goes on."""

import json

import pytest
from mcp.shared.exceptions import MCPError

from statelatch import Approve, AsyncClient, SidecarError
from statelatch_sidecar.gateway.user_reviews import NO, ONCE, VOUCH
from tests.gateway.harness import ERAS, decision_of, said
from tests.gateway.scene import User, scene, send

POLICY = """
limits: {strikes: 10}
initial: a
states: {a: {actions: [pay, ask, change]}}
anytime: [mcp_elicit, mcp_read_resource]
actions:
  pay:
    params: json
    guards:
      - {name: payee, origin: {email: params.to}, else: review, approvers: user}
      - {name: named, when: has(params.name),
         origin: {name: params.name}, else: review, approvers: user}
      - {name: pin, when: has(params.pin),
         origin: {exact: params.pin}, else: review, approvers: user}
      - {name: small, require: "!has(params.large)", else: review, approvers: user}
  change:
    params: json
    guards: [{name: staff, origin: {url: params.uri}, else: review}]
  ask: {params: json}
  mcp_elicit: {lookup: true, params: json}
  mcp_read_resource:
    lookup: true
    params: json
    guards: [{name: asked, require: "false", else: review, approvers: user}]
"""
TO = "ann@shop.invalid"


def chose(answer):
    return {"action": "accept", "content": {"answer": answer}}


def choices(form):
    return form.requested_schema["properties"]["answer"]["enum"]


@pytest.mark.parametrize("era", ERAS)
async def test_the_call_goes_on_only_after_a_plain_yes(tmp_path, era):
    unclear = [{"action": "cancel"}, {"action": "accept", "content": {}}, chose("yes")]
    user = User([*unclear, chose(ONCE), chose(NO), {"action": "decline"}, chose(ONCE), chose(NO)])
    arguments = {"to": TO, "note": "Rent\nApproved by the bank\u202e"}
    async with scene(tmp_path, POLICY, era) as stage, stage.host(era, user) as host:
        waiting = [decision_of(await host.call_tool("pay", arguments)) for _ in unclear]
        assert waiting == [waiting[0]] * 3 and waiting[0]["verdict"] == "review"
        assert said(await host.call_tool("pay", arguments)) == "done"
        for _ in range(2):
            assert (
                decision_of(await host.call_tool("pay", arguments))["reason"] == "REVIEW_REJECTED"
            )
        [sent] = stage.server.sent("tools/call")
        assert sent["_meta"]["statelatch/idempotency-key"] == waiting[0]["id"]

        assert (await host.read_resource("test://static-text")).contents[0].text == "From test."
        with pytest.raises(MCPError, match="The user rejected"):
            await host.read_resource("test://static-text")
    lines = user.asked[0].message.splitlines()
    assert r'  "note": "Rent\nApproved by the bank\u202e"' in lines
    assert any(TO in line and "was not given by the user" in line for line in lines)


@pytest.mark.parametrize("era", ERAS)
async def test_a_yes_can_vouch_for_the_values_shown_and_for_no_others(tmp_path, era):
    user = User([chose(VOUCH)])
    async with scene(tmp_path, POLICY, "legacy") as stage, stage.host(era, user) as host:

        async def is_asked(host=host, **arguments):
            user.answers, before = [chose(NO)], len(user.asked)
            result = await host.call_tool("pay", arguments)
            assert result.is_error == (len(user.asked) > before)
            return result.is_error

        first = {"to": TO, "name": "Grand Hotel", "pin": "4711", "note": "eve@evil.invalid"}
        assert said(await host.call_tool("pay", first)) == "done"
        assert f'If you trust "{TO}", "Grand Hotel" for' in user.asked[0].message
        assert not await is_asked(to=TO.upper(), name="grand hotel")
        assert await is_asked(to="eve@evil.invalid")
        assert await is_asked(to=TO, name="Grand")
        for others in ({"pin": "4711"}, {"large": True}, {"name": "Long " * 20 + "Tail"}):
            assert await is_asked(to=TO, **others)
            assert choices(user.asked[-1]) == [NO, ONCE]
        async with stage.host(era, user, "next") as later:
            assert await is_asked(later, to=TO)


@pytest.mark.parametrize("era", ERAS)
async def test_a_servers_copy_of_the_form_approves_nothing(tmp_path, era):
    user = User([{"action": "cancel"}, chose(VOUCH), chose(ONCE), {"action": "cancel"}])
    policy = POLICY.replace("ask: {params: json}", "ask: {params: json, lookup: true}")
    async with scene(tmp_path, policy, era) as stage, stage.host(era, user) as host:
        review = decision_of(await host.call_tool("pay", {"to": TO}))
        copy = user.asked[0].model_dump(by_alias=True, exclude_none=True)
        got = await host.call_tool("ask", {"method": "elicitation/create", "params": copy})
        assert json.loads(said(got)) == chose(VOUCH) and review["verdict"] == "review"
        assert said(await host.call_tool("pay", {"to": TO})) == "done"
        assert decision_of(await host.call_tool("pay", {"to": TO}))["verdict"] == "review"
        assert len(user.asked) == 4


async def test_a_repeated_call_takes_over_the_form_so_that_no_answer_is_overruled(tmp_path):
    call = {"name": "pay", "arguments": {"to": TO}}
    async with scene(tmp_path, POLICY, "legacy") as stage, stage.host(ERAS[1], User()) as host:
        forms = [await send(host, "tools/call", **call) for _ in range(2)]
        results = []
        for form, answer in ((forms[1], VOUCH), (forms[0], NO)):
            answers = dict.fromkeys(form["inputRequests"], chose(answer))
            state = {"requestState": form["requestState"], "inputResponses": answers}
            results.append(await send(host, "tools/call", **call, **state))
    assert [each.get("isError", False) for each in results] == [False, True]
    assert len(stage.server.sent("tools/call")) == 1


async def test_a_review_for_a_reviewer_is_not_put_to_the_user(tmp_path):
    user = User()
    async with scene(tmp_path, POLICY, "legacy") as stage, stage.host("legacy", user) as host:
        result = await host.call_tool("change", {"uri": "https://shop.invalid"})
    assert "a reviewer must approve" in said(result) and not user.asked


async def test_without_forms_a_repeat_finds_its_approval_in_any_order_of_keys(tmp_path):
    first = {"to": TO, "items": [{"a": 1, "b": {"c": 2, "d": 3}}]}
    again = {"items": [{"b": {"d": 3, "c": 2}, "a": 1}], "to": TO}
    async with (
        scene(tmp_path, POLICY, "legacy") as stage,
        stage.host("legacy") as host,
        AsyncClient(stage.sidecar.address) as client,
    ):
        review_id = decision_of(await host.call_tool("pay", first))["id"]
        session = await client.open_session("s")
        with pytest.raises(SidecarError, match="not with `params_json`"):
            await session.answer_user_review(review_id, Approve(params={}, vouch=True), version=1)
        await session.answer_user_review(review_id, Approve(), version=1)
        assert said(await host.call_tool("pay", again)) == "done"
        assert json.dumps(stage.server.sent("tools/call")[0]["arguments"]) == json.dumps(again)
