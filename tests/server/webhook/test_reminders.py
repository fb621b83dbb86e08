"""The one reminder of a review that is about to expire."""

import pytest

from statelatch_sidecar.server.webhook.notification import Topic
from tests.runtime.backends.fakes import Reply
from tests.server.calls import until
from tests.server.webhook.receiving import YAML

MINUTE = 60


def reminders(receiver):
    return [call for call in receiver.calls if b"review.expiring" in call.body]


async def test_it_comes_once_when_a_quarter_of_the_time_is_left(closed):
    async with closed.open():
        await closed.answer("first", await closed.refund())
        closed.clock.advance(45 * MINUTE - 1)
        assert await closed.types() == ["review.opened"]
    async with closed.open():
        closed.clock.advance(1)
        message = (await closed.told("review.expiring"))["message"]
        assert "approval of a reviewer of the group `finance` within 15 minutes" in message
    async with closed.open():
        closed.clock.advance(MINUTE)
        assert await closed.news() == []


async def test_it_needs_no_commit_to_wake_the_sender(closed, monkeypatch):
    monkeypatch.setattr("statelatch_sidecar.server.webhook.sender._SAVE_S", 1000)
    async with closed.open(YAML.replace("1h", "200ms")):
        await closed.refund()
        await closed.told("review.opened")
        closed.clock.advance(0.16)
        await until(lambda: reminders(closed.receiver))


@pytest.mark.parametrize(
    "how", ["approved", "rejected", "overdue", "held elsewhere", "user's turn"]
)
async def test_none_comes_once_reviewers_are_not_needed(office, how):
    decision_id = await office.refund(note="ask" if how == "user's turn" else "")
    await office.told("review.opened")
    match how:
        case "approved" | "user's turn":
            await office.answer("first", decision_id)
            await office.answer("second", decision_id)
        case "rejected":
            await office.answer("first", decision_id, approve=False)
        case "held elsewhere":
            await office.hold(session_id="s2")
    office.clock.advance((61 if how == "overdue" else 50) * MINUTE)
    assert "review.expiring" not in await office.types()


async def test_a_refused_one_outlasts_a_restart_but_not_its_review(closed, waits):
    receiver = closed.receiver
    receiver.poisoned, receiver.poison = Reply(status=500), b"review.expiring"
    async with closed.open():
        decision_id = await closed.refund()
        closed.clock.advance(50 * MINUTE)
        await closed.news()
    earlier = len(reminders(receiver))
    async with closed.open():
        await until(lambda: len(reminders(receiver)) > earlier)
        await closed.withdraw(decision_id)
        await closed.news()
        receiver.poisoned = None
        assert await closed.news() == []
    async with closed.open():
        assert await closed.news() == []
    assert len({call.headers["webhook-id"] for call in reminders(receiver)}) == 1


async def test_a_shorter_timeout_overtakes_a_longer_one(closed):
    async with closed.open():
        slow = await closed.refund("s1")
        await closed.news()
    async with closed.open(YAML.replace("1h", "4m")):
        quick = await closed.refund("s2")
        await closed.news()
        closed.clock.advance(3 * MINUTE)
        assert (await closed.told("review.expiring"))["decision_id"] == quick
        await closed.withdraw(quick)
        await closed.news()
    async with closed.open():
        closed.clock.advance(45 * MINUTE)
        assert (await closed.told("review.expiring"))["decision_id"] == slow


async def test_none_comes_without_its_topic(closed):
    async with closed.open(topics=frozenset([Topic.ALERTS, Topic.HOLDS])):
        await closed.refund()
        closed.clock.advance(50 * MINUTE)
        assert await closed.news() == []
