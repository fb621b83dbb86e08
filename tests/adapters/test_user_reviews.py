"""Asking the user, a person's edit of a review, and a pause, through each adapter."""

import asyncio
import contextlib

import pytest
from agents import Runner, RunState, function_tool
from langgraph.types import Command

from statelatch import Approve, Client, Reject
from statelatch.openai_agents import AgentPaused, review_id, user_review
from tests.adapters.kinds import everywhere
from tests.adapters.shop import pay
from tests.client.approvals import User

in_langgraph = pytest.mark.parametrize("kind", ["middleware", "async node"])
in_the_sdk = pytest.mark.parametrize("kind", ["agents", "streamed agents"])
LESS = pay(200)[1]


@pytest.fixture(autouse=True)
def careful_user(sidecar, session_id):
    with Client(sidecar.address) as client:
        client.open_session(session_id).send_event("open_carefully")


@pytest.fixture
def decision(sidecar):
    with Client(sidecar.address) as client:
        yield client.get_decision


def interrupt_of(host):
    saved = host.saver.get_tuple(host.config).pending_writes
    return [value for _, channel, value in saved if channel == "__interrupt__"][-1][0].value


@everywhere
def test_the_callback_answers_without_an_interruption(start, shop, backend, decision):
    user = User(Approve(), Reject("Not today."), Approve(params=LESS), Approve(params=LESS))
    ran = start(ask_user=user).say(
        "pay", [pay(500), pay(501), pay(502), ("send", pay(503)[1])], "done"
    )
    assert (ran.text, shop.paid, backend.params) == ("done", [500, 200], LESS)
    assert "Not today." in ran.results[1]
    paid, sent = (decision(review.decision_id).edit_note for review in user.reviews[2:])
    assert ran.results[2:] == [f'{{"cents": 200}}\n{paid}', f"sent\n{sent}"]


@everywhere
def test_a_reviewers_edit_runs_once_the_user_has_approved_it_too(start, shop, sidecar):
    user = User(Approve(), Approve())
    host = start(ask_user=user)
    note = sidecar.approve(host.say("pay", [pay(5000)]).review, cents=2000)
    assert host.resume("done").results == [f'{{"cents": 2000}}\n{note}']
    assert (shop.paid, user.saw) == ([2000], [(1, 5000), (2, 2000)])


@pytest.mark.parametrize("kind", ["async node", "agents", "vercel"])
@pytest.mark.parametrize("payee", ["closed", "flaky"])
def test_the_model_is_told_of_an_edit_when_the_tool_fails(host, sidecar, payee):
    note = sidecar.approve(host.say("pay", [pay(50, "stranger")]).review, payee=payee)
    assert host.resume("sorry").results[0].endswith(f"\n{note}")


@everywhere
def test_a_bare_resume_is_not_the_users_approval(host, shop):
    review = host.say("pay", [pay(500)]).review
    ran = host.resume("sorry")
    assert shop.paid == []
    if host.interrupts_again:
        assert ran.review == review
    else:
        assert "needs the user's approval" in ran.results[0]


@everywhere
@pytest.mark.parametrize("action", ["pay", "send"])
def test_an_approval_outlasts_a_resume_during_a_pause(host, sidecar, decision, action):
    review = host.say("pay", [(action, pay(50, "stranger")[1])]).review
    sidecar.approve(review)
    with sidecar.paused():
        if host.interrupts_again:
            assert host.resume().review == review
        else:
            with pytest.raises(Exception, match=f"paused, so the approval {review} is kept"):
                host.resume()
    assert (host.resume("done").text, decision(review).outcome) == ("done", "succeeded")


@everywhere
def test_a_pause_while_the_user_decides_interrupts_the_run(start, shop, sidecar):
    with contextlib.ExitStack() as pause:
        host = start(ask_user=User(lambda _: pause.enter_context(sidecar.paused()) or Approve()))
        assert host.say("pay", [pay(500)]).review
    assert (host.resume("done").text, shop.paid) == ("done", [500])


@pytest.mark.parametrize("kind", ["agents"])
def test_a_result_in_memory_is_resumed_again_after_a_pause(host, shop, sidecar):
    run, agent = host.runner.run, host._agent([[pay(50, "stranger")], "done"])
    result = run(Runner.run(agent, "pay"))
    sidecar.approve(review_id(*result.interruptions))

    def resume():
        state = result.to_state()
        state.approve(*result.interruptions)
        return run(Runner.run(agent, state))

    with sidecar.paused(), pytest.raises(AgentPaused):
        resume()
    assert (resume().final_output, shop.paid) == ("done", [50])


def answer_interrupt(host, *steps, **answer):
    return host._run(Command(resume=interrupt_of(host) | answer), steps)


@in_langgraph
def test_the_interrupt_says_that_the_agent_is_paused(host, sidecar):
    sidecar.approve(host.say("pay", [pay(50, "stranger")]).review)
    with sidecar.paused():
        host.resume()
    assert "paused" in interrupt_of(host)["message"]


@in_langgraph
def test_the_interrupt_shows_the_review_and_the_resume_answers_it(host, shop):
    host.say("pay", [pay(500), pay(501), pay(502)])
    shown = interrupt_of(host)
    assert (shown["awaits_user"], shown["review"]["params"]) == (True, pay(500)[1])
    assert shown["review"]["reasons"] == ["That is a lot."]
    answer_interrupt(host, approve=True)
    answer_interrupt(host, approve=False, comment="Not today.")
    ran = answer_interrupt(host, "done", approve=True, params=LESS)
    assert (ran.text, shop.paid, "Not today." in ran.results[1]) == ("done", [500, 200], True)


@in_langgraph
def test_a_replayed_resume_approves_neither_an_edit_nor_another_call(host, shop, sidecar):
    review = host.say("pay", [pay(5000), pay(500)]).review
    first = Command(resume=interrupt_of(host) | {"approve": True})
    host._run(first, [])
    assert not interrupt_of(host)["awaits_user"]
    sidecar.approve(review, cents=2000)
    assert host._run(None, []).review == host._run(first, []).review == review
    assert (shop.paid, interrupt_of(host)["version"]) == ([], 2)
    following = answer_interrupt(host, approve=True).review
    assert host._run(first, []).review == following != review
    assert shop.paid == [2000]


@in_langgraph
def test_a_bad_answer_interrupts_again_and_says_why(host, shop):
    host.say("pay", [pay(500)])
    for answer, refusal in [
        ({"approve": "no"}, "`approve` must be true or false"),
        ({"approve": True, "args": LESS}, "no key `args`"),
        ({"approve": True, "version": None}, "`decision_id` and `version`"),
        ({"approve": True, "params": [200]}, "must be a JSON object"),
        ({"approve": True, "params": pay(0)[1]}, "Pay more than nothing."),
    ]:
        assert answer_interrupt(host, **answer).review
        assert refusal in interrupt_of(host)["review"]["refusal"]
    assert (answer_interrupt(host, "done", approve=True).text, shop.paid) == ("done", [500])


@in_langgraph
def test_a_callback_is_not_asked_what_the_resume_has_answered(start, shop):
    host = start(ask_user=User(None))
    host.say("pay", [pay(500)])
    assert (answer_interrupt(host, "done", approve=True).text, shop.paid) == ("done", [500])


@in_the_sdk
def test_a_host_answers_an_interruption_for_its_user(host, shop):
    host.say("pay", [pay(500)])
    run = host.runner.run
    [item] = run(RunState.from_string(host._agent([]), host.saved)).get_interruptions()
    review = run(user_review(host.session, item))
    edit = Approve(params=review.params | {"cents": 200})
    run(host.session.answer_user_review(review.decision_id, edit, version=review.version))
    assert run(user_review(host.session, item)) is None
    assert (host.resume("done").text, shop.paid) == ("done", [200])


@in_the_sdk
@pytest.mark.parametrize("approved", [True, False])
def test_a_tools_own_approval_still_comes_before_the_grant(start, decision, approved):
    @function_tool(needs_approval=True)
    def send(payee: str, cents: int) -> str:
        """The sidecar runs this."""

    user = User(Approve())
    host = start([send], ask_user=user)
    assert host.say("send", [("send", pay(500)[1])]).review is None
    assert decision(user.reviews[0].decision_id).outcome is None
    host.resume("done", approve=approved)
    ended = decision(user.reviews[0].decision_id)
    assert ended.outcome == "succeeded" if approved else ended.reason == "REVIEW_WITHDRAWN"


@pytest.mark.parametrize("kind", ["agents"])
def test_the_model_is_told_of_an_edit_when_the_tool_times_out(start, decision):
    @function_tool(name_override="pay", timeout=3)
    async def hang(payee: str, cents: int) -> str:
        """Never ends."""
        await asyncio.Future()

    user = User(Approve(params=LESS))
    [result] = start([hang], ask_user=user).say("pay", [pay(500)]).results
    assert result.endswith(
        f"timed out after 3 seconds.\n{decision(user.reviews[0].decision_id).edit_note}"
    )
