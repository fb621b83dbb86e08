import asyncio
import itertools
import json

import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import decision_pb2 as d
from statelatch.v1.record_pb2 import RECORD_KIND_CLAIM
from tests.server.calls import (
    INVALID,
    assert_intact,
    batch,
    failure,
    opening,
    propose,
    records,
    report,
    until,
)
from tests.server.people import (
    HOUR,
    SECRET,
    ask,
    bank,
    claim,
    claiming,
    correct,
    customer,
    list_reviews,
    resolve,
    setting,
    waiter,
    waiting,
    withdraw,
)
from tests.support.sidecars import served


async def test_a_reviewer_sees_the_params_the_failed_guards_and_the_facts_they_read(office):
    await office.agent.SetFields(setting("visit", {"prices": {"fee": 2, "other": 3}}))
    asked = await propose(office, "pay", {"amount": 10}, confidence=0.5, risk={"fraud": 0.25})
    [shown] = (await list_reviews(office)).reviews
    assert (shown.decision_id, shown.subject, shown.action) == (asked.decision_id, "u1", "pay")
    assert (shown.description, shown.params_json) == ("Charge the customer.", '{"amount":10}')
    assert (shown.confidence, dict(shown.risk)) == (0.5, {"fraud": 0.25})
    assert [finding.rule for finding in shown.findings] == ["within_limit"]
    assert [(f.name, f.key, json.loads(f.value_json)) for f in (*shown.facts, *shown.lets)] == [
        ("customer.limit", "", 0),
        ("rate", "", 1),
        ("visit.prices", "fee", 2),
        ("fee", "", [2]),
    ]
    assert shown.expire_time.seconds - shown.create_time.seconds == 3600


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
async def test_three_reviews_run_once_each_in_any_order_across_restarts(data, order):
    async with served(bank(), data) as sidecar:
        ids = [await ask(sidecar, f"s{n}", 10 + n) for n in range(3)]
    unanswered = set(ids)
    for number in order:
        async with served(bank(), data) as sidecar:
            assert await waiting(sidecar) == unanswered
            assert (await resolve(sidecar, ids[number])).decision.approved
            unanswered.remove(ids[number])
        async with served(bank(), data) as sidecar:
            claims = [await claim(sidecar, id_) for id_ in ids * 2]
            [granted] = [decision for decision in claims if decision.HasField("grant")]
            assert granted.decision_id == ids[number]
            assert json.loads(granted.grant.params_json) == {"amount": 10 + number}
            assert {c.decision_id for c in claims if c.verdict == d.VERDICT_REVIEW} == unanswered
            await sidecar.agent.Report(report(granted, {"note": "paid"}))
    async with served(bank(), data) as sidecar:
        assert {(await claim(sidecar, id_)).outcome for id_ in ids} == {d.OUTCOME_SUCCEEDED}
        assert (await customer(sidecar))["used"] == 33
        await assert_intact(sidecar)


@pytest.mark.parametrize("ids", [[f"r{n}" for n in range(10)], [""] * 10], ids=["ids", "no ids"])
async def test_ten_claims_at_once_give_one_grant(office, ids):
    asked = await ask(office)
    await resolve(office, asked)
    claims = await asyncio.gather(*(claim(office, asked, request_id=id_) for id_ in ids))
    marks = sorted((decision.HasField("grant"), decision.duplicate) for decision in claims)
    assert marks == [(False, True)] * 9 + [(True, False)]
    assert len(await records(office, kinds=[RECORD_KIND_CLAIM])) == 1
    assert (await customer(office))["used"] == 10


async def test_a_repeated_answer_or_claim_is_a_duplicate_and_only_the_host_gets_the_grant(office):
    asked = await ask(office)
    await resolve(office, asked, request_id="answer")
    first = await claim(office, asked, request_id="claim")
    count = len(await records(office))
    again = await claim(office, asked, request_id="claim")
    assert again.duplicate and again.HasField("grant") and again.grant == first.grant
    answered = (await resolve(office, asked, request_id="answer")).decision
    assert answered.duplicate and not answered.HasField("grant")
    assert len(await records(office)) == count


async def test_of_two_answers_at_once_one_stands_and_the_other_is_told_whose(office):
    asked = await ask(office)
    calls = [resolve(office, asked, approve) for approve in (True, False)]
    answers = await asyncio.gather(*calls, return_exceptions=True)
    [lost] = [call for call, a in zip(calls, answers, strict=True) if isinstance(a, Exception)]
    assert await failure(lost) == ("FAILED_PRECONDITION", "ALREADY_RESOLVED")
    assert "admin" in await lost.details()
    assert (await claim(office, asked)).HasField("grant") == (lost is calls[1])


@pytest.mark.parametrize(
    ("change", "good"),
    [
        (lambda s: s.agent.SetFields(setting("visit", {"prices": {"fee": 1}})), False),
        (lambda s: s.agent.SetFields(setting("visit", {"prices": {"other": 1}})), True),
        (lambda s: correct(s, "customer", {"limit": 1}, shared_key="u1"), False),
        (lambda s: correct(s, "customer", {"used": 1}, shared_key="u1"), True),
    ],
)
async def test_an_approval_is_void_only_after_a_change_to_its_facts(office, change, good):
    asked = await ask(office)
    await resolve(office, asked)
    await change(office)
    decision = await claim(office, asked)
    assert decision.HasField("grant") == good
    assert good or decision.reason == d.REASON_APPROVAL_STALE


@pytest.mark.parametrize(("settings", "good"), [({"rate": "2.0"}, False), ({"unused": "1"}, True)])
async def test_a_new_policy_voids_an_approval_only_through_what_it_rested_on(data, settings, good):
    async with served(bank(), data) as sidecar:
        await resolve(sidecar, asked := await ask(sidecar))
    async with served(bank(**settings), data) as sidecar:
        assert (await claim(sidecar, asked)).HasField("grant") == good
        await assert_intact(sidecar)


async def test_twenty_sessions_racing_for_one_customers_credit_never_exceed_it(office):
    await correct(office, "customer", {"limit": 29}, shared_key="u1")
    approved = [await ask(office, f"large{n}", 30) for n in range(10)]
    await asyncio.gather(*(resolve(office, asked) for asked in approved))
    await office.agent.Batch(batch(*(opening(f"small{n}") for n in range(10))))
    racers = (
        (claim(office, asked), propose(office, "pay", {"amount": 15}, f"small{n}"))
        for n, asked in enumerate(approved)
    )
    decisions = await asyncio.gather(*itertools.chain(*racers))
    granted = [json.loads(x.grant.params_json)["amount"] for x in decisions if x.HasField("grant")]
    assert sum(granted) == (await customer(office))["used"] == 90
    assert {x.reason for x in decisions if not x.HasField("grant")} == {d.REASON_GUARD_FAILED}


async def test_a_waiting_claim_wakes_with_its_own_approval_and_no_other(office):
    mine, other = await ask(office), await ask(office, "s2")
    call = await waiter(office, mine)
    await resolve(office, other)
    assert await waiting(office) == {mine} and not call.done()
    await resolve(office, mine)
    assert (await asyncio.wait_for(call, 60)).decision.HasField("grant")
    assert not office.runtime.notifier._waiters


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (lambda s, asked: resolve(s, asked, False), d.REASON_REVIEW_REJECTED),
        (withdraw, d.REASON_REVIEW_WITHDRAWN),
        (lambda s, _: asyncio.to_thread(s.clock.advance, 3600), d.REASON_REVIEW_EXPIRED),
    ],
)
async def test_a_waiting_claim_wakes_when_its_review_ends(office, end, reason):
    asked = await ask(office)
    call = await waiter(office, asked)
    await end(office, asked)
    assert (await asyncio.wait_for(call, 60)).decision.reason == reason
    assert await waiting(office) == set()
    again = (await withdraw(office, asked)).decision
    assert (again.reason, again.duplicate) == (reason, True)


async def test_a_waiting_claim_ends_when_the_sidecar_stops(data):
    async with served(bank(), data) as sidecar:
        call = await waiter(sidecar, asked := await ask(sidecar))
        await sidecar.runtime.stop()
        assert await asyncio.wait_for(failure(call), 60) == ("UNAVAILABLE", "SHUTTING_DOWN")
    async with served(bank(), data) as sidecar:
        assert await waiting(sidecar) == {asked}


async def test_a_waiter_that_has_gone_claims_nothing(office):
    asked = await ask(office)
    (await waiter(office, asked)).cancel()
    await until(lambda: not office.runtime.notifier._waiters)
    await resolve(office, asked)
    assert (await claim(office, asked)).HasField("grant")


async def test_a_wait_that_runs_out_gives_the_review_again_also_in_a_batch(office):
    asked = await ask(office)
    calls = [claiming(asked, wait={"nanos": 1000}), claiming("absent", wait=HOUR)]
    calls += [claiming(asked, wait={"seconds": 3601}), pb.WithdrawRequest(decision_id=asked)]
    waited, absent, too_long, ended = (await office.agent.Batch(batch(*calls))).results
    assert waited.claim_grant.decision.verdict == d.VERDICT_REVIEW
    assert (absent.error.reason, too_long.error.reason) == ("DECISION_NOT_FOUND", "INVALID_REQUEST")
    assert ended.withdraw.decision.reason == d.REASON_REVIEW_WITHDRAWN


async def test_pages_list_each_review_once_and_oldest_first_while_others_are_answered(office):
    ids = []
    for number in range(6):
        ids.append(await ask(office, f"s{number}"))
        office.clock.advance(1)
    seen, token = [], ""
    for last in (False, False, True):
        page = await list_reviews(office, page_size=2, page_token=token)
        seen += [shown.decision_id for shown in page.reviews]
        await resolve(office, seen[-1])
        token = page.next_page_token
        assert bool(token) != last
    assert seen == ids
    [only] = (await list_reviews(office, session_id="s2")).reviews
    assert only.decision_id == ids[2]
    assert await failure(list_reviews(office, page_token="nonsense")) == INVALID


async def test_a_reviewer_sees_secret_params_facts_and_keys_only_by_asking(office):
    await correct(office, "customer", {"pin": f"{SECRET}-a"}, shared_key="u1")
    asked = await propose(office, "unlock", {"pin": f"{SECRET}-b"})
    masked, revealed = await list_reviews(office), await list_reviews(office, reveal=True)
    assert len(masked.reviews[0].facts) == 2 and SECRET not in str(masked)
    assert [str(revealed).count(f"{SECRET}-{end}") for end in "ab"] == [2, 3]

    answered = await resolve(office, asked.decision_id)
    assert SECRET in (await claim(office, asked.decision_id)).grant.params_json
    assert SECRET not in str([asked, answered, await records(office)])


async def test_a_bad_answer_is_refused(office):
    asked = await ask(office)
    for wrong in ({"request_id": ""}, {"comment": "x" * 4097}, {"comment": "\0"}):
        assert await failure(resolve(office, asked, **wrong)) == INVALID
    assert await failure(resolve(office, "absent")) == ("NOT_FOUND", "DECISION_NOT_FOUND")
    assert await waiting(office) == {asked}
