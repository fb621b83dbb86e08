"""Asking the user, a person's edit, and an approval during a pause, in both flavours."""

import asyncio
import threading

import pytest

from statelatch import Approve, AsyncClient, Client, NoEffect, Reject, SidecarError, ToolCall
from tests.client import approvals
from tests.client.approvals import FOR_BOTH, FOR_REVIEWER, FOR_USER, User, approve, paused
from tests.client.bank import Teller, raising
from tests.client.faults import lose
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

LESS = FOR_USER | {"cents": 200}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory, backend):
    policy = write_policy(tmp_path_factory.mktemp("approvals"), approvals.YAML, approvals.PROTO)
    with spawned(policy, policy.parent / "data", env=backend.env) as sidecar:
        yield sidecar


@pytest.fixture
def asking(connect, sidecar, session_id):
    """Opens the session on a client whose user gives these answers."""

    def asking(*answers, address=sidecar.address):
        user = User(*answers)
        return connect(address, ask_user=user).open_session(session_id, subject="ann"), user

    return asking


def test_the_user_is_shown_the_call_and_approves_it(asking):
    (session, user), teller = asking(Approve()), Teller()
    result = session.run("pay", FOR_USER | {"pin": "8421"}, teller)
    [review], [grant] = user.reviews, teller.grants
    assert (review.session_id, review.subject) == (session.session_id, "ann")
    assert (review.action, review.summary) == ("pay", "Pay ann now.")
    assert review.summary_parts == ("Pay ", "ann", " now.")
    assert (review.params, review.original_params) == (FOR_USER | {"pin": "[redacted]"}, None)
    assert (review.reasons, review.obstacle, review.refusal) == (("That is a lot.",), "", "")
    assert (grant.params["pin"], result.message) == ("8421", '{"cents": 500}')


def test_the_model_is_told_why_the_user_refused(asking):
    result = asking(Reject("Not today."))[0].run("pay", FOR_USER, Teller())
    assert (result.ran, result.decision.reason) == (False, "REVIEW_REJECTED")
    assert "Not today." in result.message


@pytest.mark.parametrize("answer", ["yes", True, 1, {"approve": True}, lambda _: Approve])
def test_nothing_else_is_an_approval(asking, client, answer):
    session, user = asking(answer)
    with pytest.raises(TypeError, match=r"must be `Approve\(\)` or `Reject\(\)`"):
        session.run("pay", FOR_USER, Teller())
    assert client.get_decision(user.reviews[0].decision_id).awaits_user


def test_an_exception_leaves_the_review_open_and_names_it(asking, client):
    session, user = asking(raising(ConnectionError("the tab was closed")))
    with pytest.raises(ConnectionError) as raised:
        session.run("pay", FOR_USER, Teller())
    decision_id = user.reviews[0].decision_id
    assert decision_id in raised.value.__notes__[0]
    assert client.get_decision(decision_id).awaits_user


@pytest.mark.parametrize("wait_s", [0, 0.2])
def test_no_answer_leaves_the_review_open_and_is_not_asked_for_again(asking, relay, wait_s):
    session, _ = asking(None, address=relay.address)
    decision = session.run("pay", FOR_USER, Teller(), wait_s=wait_s).decision
    assert (decision.verdict, decision.awaits_user) == ("review", True)
    assert len(relay.requests("ClaimGrant")) <= 4


def test_the_user_is_not_asked_about_a_trial_or_a_reviewers_review(asking):
    session, user = asking()
    assert session.propose("pay", FOR_USER, validate_only=True).verdict == "review"
    assert session.propose("pay", FOR_REVIEWER, wait_s=0.05).verdict == "review"
    assert user.reviews == []


def test_an_edit_runs_with_its_secret_kept_and_the_model_is_told(asking):
    session, _ = asking(lambda review: Approve(params=review.params | {"cents": 200}))
    result = session.run("pay", FOR_USER | {"pin": "8421"}, Teller())
    assert result.decision.grant.params == LESS | {"pin": "8421"}
    assert result.message == f'{{"cents": 200}}\n{result.decision.edit_note}'
    assert "200" in result.decision.edit_note


def test_the_model_is_told_of_an_edit_when_the_tool_fails_or_is_repeated(asking):
    session, _ = asking(Approve(params=LESS), Approve(params=LESS))
    failed = session.run("pay", FOR_USER, raising(NoEffect("No funds.")), request_id="r")
    note = failed.decision.edit_note
    assert failed.message == f"No funds.\n{note}"
    assert session.run("pay", FOR_USER, Teller(), request_id="r").message.endswith(note)
    with pytest.raises(TimeoutError) as raised:
        session.run("pay", FOR_USER, raising(TimeoutError()))
    assert raised.value.__notes__[0].endswith(note)


def test_a_refused_edit_is_put_to_the_user_again(asking):
    def in_place(review):
        review.params["cents"] = 0
        return Approve(params=review.params)

    session, user = asking(in_place, Approve(params=LESS))
    assert session.run("pay", FOR_USER, Teller()).value == {"cents": 200}
    assert "Pay more than nothing." in user.reviews[1].refusal
    assert user.reviews[1].params == FOR_USER


def test_a_callback_that_insists_on_a_refused_edit_has_not_answered(asking):
    session, user = asking(*[Approve(params=FOR_USER | {"cents": 0})] * 9)
    assert session.run("pay", FOR_USER, Teller()).decision.awaits_user
    assert len(user.reviews) == 2


@pytest.mark.parametrize("first", [Approve(), None], ids=["approved", "left open"])
def test_the_user_is_asked_again_after_a_reviewers_edit(asking, relay, sidecar, first):
    def edit(reply, context):
        approve(sidecar, reply.decision.decision_id, cents=2000)

    # The first claim finds that the user is needed, and the second follows their answer.
    relay.spoil("ClaimGrant" if first is None else "AnswerUserReview", [None, edit][bool(first) :])
    session, user = asking(first, Approve(), address=relay.address)
    assert session.run("pay", FOR_BOTH, Teller(), wait_s=60).value == {"cents": 2000}
    assert user.saw == [(1, 5000), (2, 2000)]
    assert user.reviews[1].original_params == FOR_BOTH


def test_an_answer_to_params_that_were_edited_meanwhile_does_not_count(asking, sidecar):
    def slowly(review):
        approve(sidecar, review.decision_id, cents=2000)
        return Approve()

    session, user = asking(slowly, Reject())
    assert session.run("pay", FOR_BOTH, Teller()).decision.reason == "REVIEW_REJECTED"
    assert user.saw == [(1, 5000), (2, 2000)]


def test_the_users_approval_does_not_stand_for_a_reviewers(asking, client, sidecar):
    decision = asking(Approve())[0].run("pay", FOR_BOTH, Teller()).decision
    assert (decision.verdict, decision.awaits_user, decision.approved) == ("review", False, False)
    approve(sidecar, decision.decision_id)
    assert client.resume(decision.decision_id, Teller()).value == {"cents": 5000}


@pytest.mark.parametrize("answer", [Approve(), Approve(params=LESS), Reject(), None])
def test_an_answer_that_comes_too_late_gives_the_reviews_end(asking, sidecar, answer):
    def too_late(review):
        with Client(sidecar.address) as other:
            other.withdraw(review.decision_id)
        return answer

    result = asking(too_late)[0].run("pay", FOR_USER, Teller())
    assert (result.ran, result.decision.reason) == (False, "REVIEW_WITHDRAWN")


def test_an_answer_whose_reply_is_lost_counts_once(asking, relay):
    relay.spoil("AnswerUserReview", [lose])
    session, user = asking(Approve(params=LESS), address=relay.address)
    assert session.run("pay", FOR_USER, Teller()).value == {"cents": 200}
    assert len(user.reviews) == 1


def test_execute_asks_the_user_and_sends_their_edit(asking, backend):
    session, user = asking(Approve(params=LESS))
    done = session.execute("send", FOR_USER)
    assert user.reviews[0].summary == "Send money."
    assert (done.text, backend.params) == ("sent", LESS)
    assert done.message == f"sent\n{done.decision.edit_note}" != "sent\n"


def test_a_resume_asks_the_user(connect, sidecar, session):
    client = connect(sidecar.address, ask_user=User(Approve(), Approve()))
    assert client.resume(session.propose("pay", FOR_USER).decision_id, Teller()).ran
    waiting = session.execute("send", FOR_USER).decision
    assert client.resume_execution(waiting.decision_id).outcome == "succeeded"


def test_the_loop_asks_the_user_and_tells_the_model_of_their_edit(asking):
    def model(prompt, exchanges):
        return "Paid." if exchanges else [ToolCall("pay", FOR_USER)]

    turn = asking(Approve(params=LESS))[0].turn("Pay Ann.", model, {"pay": Teller()})
    assert turn.exchanges[0].messages == (f'{{"cents": 200}}\n{turn.decision.edit_note}',)


def test_a_host_reads_and_answers_a_review_later(client, session, sidecar):
    decision_id = session.propose("pay", FOR_BOTH).decision_id
    assert session.get_user_review(decision_id).version == 1
    approve(sidecar, decision_id, cents=2000)
    for answer, version, reason in [
        (Approve(), 1, "REVIEW_CHANGED"),
        (Approve(params=FOR_USER | {"cents": 0}), 2, "CHANGE_REFUSED"),
    ]:
        with pytest.raises(SidecarError) as raised:
            session.answer_user_review(decision_id, answer, version=version)
        assert raised.value.reason == reason
    assert session.answer_user_review(decision_id, Approve(), version=2).decision.approved
    assert client.resume(decision_id, Teller()).value == {"cents": 2000}
    late = session.answer_user_review(decision_id, Reject(), version=2).decision
    assert (late.outcome, late.grant) == ("succeeded", None)


def test_a_session_reaches_only_its_own_users_reviews(client, session):
    other = client.open_session(f"{session.session_id}-other")
    for decision in (other.propose("pay", FOR_USER), session.propose("pay", FOR_REVIEWER)):
        with pytest.raises(SidecarError) as reading:
            session.get_user_review(decision.decision_id)
        with pytest.raises(SidecarError) as answering:
            session.answer_user_review(decision.decision_id, Approve(), version=1)
        assert reading.value.reason == answering.value.reason == "NOT_AN_APPROVER"
        assert not client.get_decision(decision.decision_id).approved


def test_an_approval_outlasts_a_pause_and_a_wait_does_not_spin(
    connect, session, relay, sidecar, meanwhile
):
    decision_id = session.propose("pay", FOR_USER).decision_id
    user = User(Approve())
    client = connect(relay.address, ask_user=user)
    with paused(sidecar):
        result = client.resume(decision_id, Teller(), wait_s=0.2)
        assert (result.decision.verdict, result.decision.reason) == ("review", "AGENT_PAUSED")
        assert "paused" in result.message and "paused" in user.reviews[0].obstacle
        assert len(relay.requests("ClaimGrant")) <= 3
        waiting = meanwhile(client.resume, decision_id, Teller(), wait_s=60)
    assert waiting.result().value == {"cents": 500}


@pytest.mark.parametrize("make", [Client, AsyncClient])
def test_a_callback_that_is_no_function_is_refused(make):
    with pytest.raises(TypeError, match="ask_user must be a function"):
        make(ask_user=Approve())


def test_the_blocking_client_refuses_an_async_callback():
    with pytest.raises(TypeError, match="AsyncClient"):
        Client(ask_user=asyncio.sleep)


@pytest.mark.parametrize("blocks", [False, True], ids=["async", "blocking"])
async def test_slow_users_hold_up_nothing_else(sidecar, session_id, blocks):
    # More than asyncio's shared pool has threads.
    users, loop = 33, asyncio.get_running_loop()
    asked, back = asyncio.Semaphore(0), threading.Event()
    back_on_loop = asyncio.Event()

    def blocking(review):
        loop.call_soon_threadsafe(asked.release)
        return Approve() if back.wait(60) else Reject()

    async def awaiting(review):
        asked.release()
        await back_on_loop.wait()
        return Approve()

    async with AsyncClient(sidecar.address, ask_user=blocking if blocks else awaiting) as client:
        *sessions, other = [
            await client.open_session(f"{session_id}-{n}") for n in range(users + 1)
        ]
        runs = asyncio.gather(*(session.run("pay", FOR_USER, Teller()) for session in sessions))
        for _ in sessions:
            await asked.acquire()
        small = FOR_USER | {"cents": 1}
        assert (await other.run("pay", small, lambda _: asyncio.to_thread(str))).ran
        back.set()
        back_on_loop.set()
        assert [result.ran for result in await runs] == [True] * users
