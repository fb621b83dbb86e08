"""What a reviewer is shown of the queue: its filters, the user's message, and holds that ended."""

import grpc
import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import review_service_pb2 as review
from statelatch.v1.decision_pb2 import OUTCOME_FAILED
from statelatch_sidecar.server.review import queue_reader
from tests.runtime.retention.calls import erase, round_after
from tests.server.calls import assert_intact, event, opening, propose
from tests.server.people import (
    PROTO,
    SECRET,
    YAML,
    ask,
    list_holds,
    list_reviews,
    release,
    resolve,
    withdraw,
)
from tests.support.policies import policy_from
from tests.support.sidecars import served

TWO = YAML.replace(
    "customer.limit, else: review", "customer.limit, else: review, approvers: {count: 2}"
)
OPEN = TWO + "events: {user_message: {show_to_reviewers: true}}"


@pytest.fixture
async def office(request, tmp_path, store_url):
    policy = policy_from(getattr(request, "param", OPEN), PROTO)
    async with served(policy, tmp_path, store_url=store_url) as sidecar:
        yield sidecar
        await assert_intact(sidecar)


async def found(office, **wanted):
    listed = await list_reviews(office, **wanted)
    return [shown.session_id for shown in listed.reviews], listed.total_size


def say(office, text):
    return office.agent.SendEvent(event("user_message", {"text": text}))


async def test_reviews_are_filtered_and_counted_across_pages(office, monkeypatch):
    monkeypatch.setattr(queue_reader, "_ROWS_AT_ONCE", 2)
    ids = []
    for number in range(5):
        ids.append(await ask(office, f"s{number}", subject=f"u{number % 2}"))
        office.clock.advance(1)
    await office.agent.OpenSession(opening("s5", "u1"))
    await propose(office, "unlock", {"pin": "1"}, "s5")
    assert await found(office, page_size=1) == (["s0"], 6)
    assert await found(office, action="unlock") == (["s5"], 1)
    assert await found(office, subject="u1", action="pay") == (["s1", "s3"], 2)
    assert await found(office, subject="u1", session_id="s0") == ([], 0)
    token = (await list_reviews(office, subject="u0", page_size=2)).next_page_token
    assert await found(office, subject="u0", page_token=token) == (["s4"], 3)

    assert (await found(office, waiting_for_me=True))[1] == 6
    await resolve(office, ids[0])
    await resolve(office, ids[2], approve=False)
    assert await found(office, subject="u0") == (["s0", "s4"], 2)
    assert await found(office, subject="u0", waiting_for_me=True) == (["s4"], 1)


async def test_a_session_that_is_erased_while_a_page_is_read_is_left_out(office, monkeypatch):
    read_page = queue_reader.QueueReader.page

    async def read_then_erase(*arguments):
        page = await read_page(*arguments)
        await withdraw(office, ids[0])
        await erase(office, "u0")
        return page

    ids = [await ask(office, f"s{number}", subject=f"u{number}") for number in range(2)]
    monkeypatch.setattr(queue_reader.QueueReader, "page", read_then_erase)
    assert (await found(office))[0] == ["s1"]


async def test_the_message_is_the_last_before_the_proposal_while_the_session_keeps_it(office):
    await office.agent.OpenSession(opening("s1", "u1"))
    await say(office, "Pay it.")
    await ask(office)
    shown = []
    for _ in range(10):
        await say(office, "Well?")
        shown.append((await list_reviews(office)).reviews[0].user_message)
    assert shown == ["Pay it."] * 9 + [""]


@pytest.mark.parametrize("office", [TWO], indirect=True, ids=["secrets"])
async def test_under_a_policy_with_secrets_the_message_is_masked(office):
    await office.agent.OpenSession(opening("s1", "u1"))
    await say(office, SECRET)
    await ask(office)
    assert (await list_reviews(office)).reviews[0].user_message == "[redacted]"
    assert (await list_reviews(office, reveal=True)).reviews[0].user_message == SECRET


async def test_a_message_that_retention_has_removed_is_not_shown(office):
    await office.agent.OpenSession(opening("s1", "u1"))
    await say(office, "Pay it.")
    await round_after(office, 31)
    await ask(office)
    assert (await list_reviews(office)).reviews[0].user_message == ""


async def test_a_hold_is_filtered_and_can_be_read_after_it_is_lifted(office):
    def get(hold_id):
        return office.review.GetHold(review.GetHoldRequest(hold_id=hold_id), metadata=office.admin)

    await office.agent.OpenSession(opening("s1", "u1"))
    granted = await propose(office, "pay", {"amount": 0})
    await office.agent.Report(pb.ReportRequest(decision_id=granted.decision_id, unknown="lost"))
    assert (await list_holds(office, subject="u2")).total_size == 0
    [held] = (await list_holds(office, subject="u1", action="pay")).holds
    assert held.needs_result and '"title":"Note"' in held.result_schema_json
    assert (await get(held.hold.hold_id)).held == held

    await release(office, held.hold.hold_id, outcome=OUTCOME_FAILED, comment="Not there.")
    ended = (await get(held.hold.hold_id)).held.release
    assert (ended.actor, ended.outcome) == ("admin", OUTCOME_FAILED)
    assert (ended.message, ended.state) == ("Released. Not there.", "open")
    with pytest.raises(grpc.aio.AioRpcError, match="no hold"):
        await get(f"{granted.decision_id}-guard")
