"""What the webhook is told of a review."""

import json
import re

import pytest

from tests.runtime.backends.fakes import Reply
from tests.server.calls import event, until
from tests.server.people import claim
from tests.server.webhook.office import CONSOLE, SUBJECT
from tests.server.webhook.receiving import say

FINANCE = "of the group `finance`"


async def test_a_review_is_told_from_its_start_through_an_edit_to_its_end(office):
    decision_id = await office.refund(pin="271828", note="broken")
    opened = await office.told("review.opened")
    assert opened["url"] == f"{CONSOLE}/reviews/{decision_id}"
    assert f"`refund` needs the approval of 2 reviewers {FINANCE} within 60 m" in opened["message"]
    assert (
        "Refund 200 on [redacted]: broken. 200 is a lot, with the PIN [redacted]."
        in opened["message"]
    )
    assert (opened["version"], opened["rules"]) == (1, ["small"])

    await office.answer("first", decision_id, comment="A private remark.")
    assert await office.news() == []

    await office.answer("second", decision_id, edit={"amount": 150, "pin": "314159"})
    edited = await office.told("review.edited")
    assert "edited by `second`, so earlier approvals no longer count" in edited["message"]
    assert f"a reviewer {FINANCE}" in edited["message"] and "150 is a lot" in edited["message"]
    finance = {"user": False, "group": "finance", "count": 2, "approved_by": ["second"]}
    assert (edited["version"], edited["approvers"]) == (2, [finance])

    await office.answer("first", decision_id, version=2, comment="A private remark.")
    ended = await office.told("review.ended")
    assert (ended["outcome"], ended["actor"], ended["url"]) == ("approved", "first", opened["url"])
    assert "approved by `second` and `first`, after an edit. Refund 150 on" in ended["message"]

    assert (await claim(office.sidecar, decision_id)).HasField("grant")
    assert await office.news() == []
    calls, sent = office.receiver.calls, json.dumps(office.receiver.bodies())
    assert len({call.headers["webhook-id"] for call in calls}) == len(calls)
    assert not [text for text in ("271828", "314159", "private", SUBJECT) if text in sent]


@pytest.mark.parametrize("outcome", ["rejected", "expired", "withdrawn", "cancelled"])
async def test_each_other_end_is_told(office, outcome):
    decision_id = await office.refund()
    await office.told("review.opened")
    match outcome:
        case "rejected":
            await office.answer("first", decision_id, approve=False, comment="A private remark.")
        case "expired":
            office.clock.advance(3601)
            await claim(office.sidecar, decision_id)
        case "withdrawn":
            await office.withdraw(decision_id)
        case "cancelled":
            await office.hold()
    [ended] = [body for body in await office.news() if "review" in body["type"]]
    assert (ended["type"], ended["data"]["outcome"]) == ("statelatch.review.ended", outcome)
    assert "did not run" in ended["text"] and "private" not in json.dumps(ended)


async def test_an_approval_that_goes_unused_is_told(office):
    decision_id = await office.refund()
    for name in ("first", "second"):
        await office.answer(name, decision_id)
    assert await office.types() == ["review.opened", "review.ended"]
    office.clock.advance(3601)
    await claim(office.sidecar, decision_id)
    lapsed = await office.told("review.lapsed")
    assert lapsed["reason"] == "REVIEW_EXPIRED" and "did not run" in lapsed["message"]


@pytest.mark.parametrize("approve", [True, False])
async def test_a_review_that_asks_only_the_user_pages_nobody(office, approve):
    decision_id = await office.refund(amount=1, note="ask")
    office.clock.advance(50 * 60)
    assert await office.news() == []
    await office.answer("user", decision_id, approve)
    await claim(office.sidecar, decision_id)
    assert await office.news() == []


async def test_reviewers_hear_of_the_users_review_once_an_edit_needs_them(office):
    decision_id = await office.refund(amount=1, note="ask")
    await office.answer("user", decision_id, edit={"amount": 500, "note": "ask"})
    assert f"2 reviewers {FINANCE}" in (await office.told("review.opened"))["message"]


async def test_a_review_that_is_told_late_does_not_ask_for_an_answer(office):
    office.receiver.will(Reply(hangs=True))
    await say(office.sidecar, "slow")
    await office.withdraw(await office.refund("s2"))
    office.receiver.release.set()
    _, opened, ended = await office.news()
    assert "no longer waits" in opened["text"] and ended["data"]["outcome"] == "withdrawn"


async def test_of_a_review_that_was_erased_before_it_was_told_only_the_end_is(office):
    office.receiver.will(Reply(hangs=True))
    await office.sidecar.agent.SendEvent(event("said", {"text": "slow"}, "marks"))
    await office.withdraw(await office.refund(amount=987654))
    await office.erase()
    office.receiver.release.set()
    ended = await office.told("review.ended")
    assert (ended["outcome"], ended["url"]) == ("withdrawn", "")
    assert "987654" not in ended["message"]


async def test_a_retry_after_an_erasure_keeps_its_id_and_loses_its_details(office, waits):
    receiver, decision_id = office.receiver, await office.refund()
    await office.told("review.opened")
    receiver.poisoned, receiver.poison = Reply(status=503), b"review.ended"
    await office.withdraw(decision_id)
    await until(lambda: "review.ended" in receiver.types())
    assert b"Refund 200" in receiver.calls[-1].body
    await office.erase()
    await until(lambda: b"no longer kept" in receiver.calls[-1].body)
    assert b"Refund 200" not in receiver.calls[-1].body
    assert len({c.headers["webhook-id"] for c in receiver.calls if receiver.poison in c.body}) == 1


async def test_without_details_nothing_of_the_call_is_sent(closed):
    async with closed.open(details=False):
        await closed.refund(amount=987654, note="broken")
        await closed.hold("A broken lamp.")
        await until(lambda: len(closed.receiver.calls) == 3)
    assert closed.receiver.types() == ["review.opened", "hold.opened", "review.ended"]
    assert not re.search("987,?654|broken", json.dumps(closed.receiver.bodies()))
