"""What the gateway runs and says after an edit, during a pause, and when the user must approve."""

import pytest

from statelatch import Approve, Client
from tests.client.approvals import approve, paused
from tests.gateway.harness import ERAS, decision_of, over_http, said
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

POLICY = """
limits: {strikes: 3, agent: {trips: 1, window: 1h}}
initial: open
states:
  open: {actions: [pay, act]}
actions:
  pay:
    params: json
    guards:
      - {name: positive, require: params.cents > 0}
      - {name: small, require: params.cents <= 100, else: review, approvers: user}
  act:
    params: json
    guards: [{name: watched, require: "!has(params.do)", else: review}]
"""


@pytest.fixture(scope="module")
def sidecar(folder):
    with spawned(write_policy(folder, POLICY), folder / "data") as served:
        yield served


@pytest.fixture
async def gateway(sidecar, bank):
    options = ["--sidecar", sidecar.address, "--subject", "one-person", "--url", bank]
    async with over_http(*options, "--no-effect", "act=^No such") as served:
        yield served


async def test_the_same_call_again_runs_the_users_edit(gateway, sidecar, log):
    async with gateway.agent() as agent:
        first = await agent.call("pay", cents=500, note="rent")
        assert "the user must approve this call" in said(first)
        with Client(sidecar.address) as client:
            session = client.open_session(agent.session_id, subject="one-person")
            edit = Approve(params={"cents": 200})
            review = session.answer_user_review(decision_of(first)["id"], edit, version=1)
        assert "again with its first arguments" in said(await agent.call("pay", cents=200))
        ran = await agent.call("pay", cents=500, note="rent")
    assert [block.text for block in ran.content] == ["done", review.decision.edit_note]
    assert [call["arguments"] for call in log.calls] == [{"cents": 200}]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    ("edit", "text"),
    [
        ({"do": "refuse"}, "The call did not finish: Those params are wrong."),
        (
            {"result": {"content": [{"type": "text", "text": "No such"}], "isError": True}},
            "No such",
        ),
        ({"result": {"content": [], "structuredContent": {"n": 1}}}, '{"n": 1}'),
    ],
)
async def test_every_kind_of_result_comes_with_the_edit(gateway, sidecar, era, edit, text):
    async with gateway.agent(era) as agent:
        first = await agent.call("act", do="return")
        assert "a reviewer must approve this call" in said(first)
        note = approve(sidecar, decision_of(first)["id"], **edit)
        result, told = (await agent.call("act", do="return")).content
    assert (result.text.startswith(text), told.text) == (True, note)


async def test_a_call_during_a_pause_keeps_its_approval(gateway, sidecar, log):
    async with gateway.agent() as agent:
        first = await agent.call("act", do="it")
        approve(sidecar, decision_of(first)["id"])
        with paused(sidecar):
            waiting = said(await agent.call("act", do="it"))
        assert "is approved" in waiting and "the agent is paused" in waiting
        assert said(await agent.call("act", do="it")) == "done"
    assert [call["key"] for call in log.calls] == [decision_of(first)["id"]]
