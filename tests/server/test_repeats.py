"""One grant for one request, whatever is retried, raced, forgotten or restarted."""

import asyncio

import pytest

from statelatch.v1 import decision_pb2 as d
from statelatch.v1 import record_pb2, session_pb2
from statelatch_sidecar.ledger import cache
from tests.server.calls import (
    assert_intact,
    entity,
    event,
    failure,
    note,
    opening,
    proposal,
    propose,
    records,
    report,
    session,
    shop,
    take,
    watching,
)
from tests.support.sidecars import Clock, served

PAY = ("pay", {"amount": 30}, "s1", "r1")
REUSED = ("ALREADY_EXISTS", "REQUEST_ID_REUSED")


@pytest.mark.parametrize("budget_bytes", [cache.BUDGET_BYTES, 0], ids=["cached", "evicted"])
async def test_a_repeat_returns_the_first_decision(sidecar, monkeypatch, budget_bytes):
    monkeypatch.setattr(cache, "BUDGET_BYTES", budget_bytes)
    first = await propose(sidecar, *PAY)
    assert bool(sidecar.runtime.transactions._cache.items) == bool(budget_bytes)
    again = await propose(sidecar, *PAY)
    assert again.duplicate and (again.decision_id, again.grant) == (first.decision_id, first.grant)

    await sidecar.agent.Report(report(first, {"paid": 30}))
    late = await propose(sidecar, *PAY)
    assert late.duplicate and late.outcome == d.OUTCOME_SUCCEEDED and not late.HasField("grant")
    assert await entity(sidecar, "account") == {"spent": 30}
    await assert_intact(sidecar)


async def test_a_request_id_with_other_content_is_refused(sidecar):
    await propose(sidecar, *PAY)
    other = proposal("pay", {"amount": 31}, request_id="r1")
    assert await failure(sidecar.agent.Propose(other)) == REUSED
    assert await failure(sidecar.agent.SendEvent(event("note", request_id="r1"))) == REUSED


async def test_a_request_id_belongs_to_its_session(sidecar):
    await sidecar.agent.OpenSession(opening("s2"))
    one, two = [await propose(sidecar, session_id=s, request_id="r") for s in ("s1", "s2")]
    assert one.decision_id != two.decision_id and not two.duplicate


async def test_a_restart_forgets_nothing(data):
    sent = note("键", "b")
    async with served(shop(), data) as sidecar:
        await sidecar.agent.OpenSession(opening(attributes={"a": "b"}))
        await sidecar.agent.SendEvent(note("gone", "b"))
        await sidecar.agent.SendEvent(event("forget", {"key": "gone", "text": ""}))
        await sidecar.agent.SendEvent(sent)
        first = await propose(sidecar, *PAY, confidence=0.1, risk={"fraud": 0})
        before, count = await session(sidecar), len(await records(sidecar))
    async with served(shop(), data) as sidecar:
        assert await session(sidecar) == before
        again = await propose(sidecar, *PAY, confidence=0.1, risk={"fraud": 0})
        assert again.duplicate and again.grant == first.grant
        assert (await sidecar.agent.SendEvent(sent)).decision.duplicate
        assert len(await records(sidecar)) == count


async def test_racing_duplicates_give_one_grant(sidecar):
    decisions = await asyncio.gather(*(propose(sidecar, *PAY) for _ in range(50)))
    assert sum(not decision.duplicate for decision in decisions) == 1
    assert len(await records(sidecar, kinds=["RECORD_KIND_DECISION"])) == 1
    assert await entity(sidecar, "account") == {"spent": 30}


@pytest.mark.parametrize("budget_bytes", [cache.BUDGET_BYTES, 0], ids=["cached", "evicted"])
async def test_racing_sessions_stay_within_shared_credit(sidecar, monkeypatch, budget_bytes):
    monkeypatch.setattr(cache, "BUDGET_BYTES", budget_bytes)

    async def spend(session_id):
        await sidecar.agent.OpenSession(opening(session_id))
        return await propose(sidecar, "pay", {"amount": 30}, session_id)

    decisions = await asyncio.gather(*(spend(f"racer{n}") for n in range(40)))
    losers = [decision.reason for decision in decisions if not decision.HasField("grant")]
    assert losers == [d.REASON_GUARD_FAILED] * 37
    assert await entity(sidecar, "account") == {"spent": 90}
    await assert_intact(sidecar)


async def timed_out(sidecar):
    """The first outcome. Only the stream is read, so only a timer can have written it."""
    request = watching(kinds=["RECORD_KIND_OUTCOME"])
    stream = sidecar.audit.WatchRecords(request, metadata=sidecar.admin)
    [outcome], _ = await take(stream, 1)
    stream.cancel()
    assert (outcome.outcome, outcome.source) == (d.OUTCOME_UNKNOWN, record_pb2.SOURCE_SIDECAR)
    return outcome


async def test_a_timer_ends_an_unreported_grant_and_a_late_report_lifts_the_hold(sidecar):
    decision = await propose(sidecar, *PAY)
    sidecar.clock.advance(600)
    assert (await timed_out(sidecar)).decision_id == decision.decision_id
    assert (await session(sidecar)).hold.cause == session_pb2.HOLD_CAUSE_UNKNOWN_OUTCOME
    assert not (await propose(sidecar, *PAY)).HasField("grant")

    late = await sidecar.agent.Report(report(decision, {"paid": 30}))
    assert late.outcome == d.OUTCOME_SUCCEEDED and not late.session.HasField("hold")
    await assert_intact(sidecar)


async def test_a_deadline_that_passed_while_no_sidecar_ran_fires(data):
    clock = Clock()
    async with served(shop(), data, clock) as sidecar:
        await sidecar.agent.OpenSession(opening())
        decision = await propose(sidecar, *PAY)
    clock.advance(600)
    async with served(shop(), data, clock) as sidecar:
        assert (await timed_out(sidecar)).decision_id == decision.decision_id


async def test_a_grant_settles_under_the_policy_that_issued_it(data):
    async with served(shop(), data) as sidecar:
        await sidecar.agent.OpenSession(opening())
        old = await propose(sidecar, *PAY)
    async with served(shop(bonus="1000"), data) as sidecar:
        await sidecar.agent.Report(report(old, {"paid": 30}))
        assert (await entity(sidecar, "notes"))["paid"] == 30
        await sidecar.agent.Report(report(await propose(sidecar, *PAY[:2]), {"paid": 30}))
        assert (await entity(sidecar, "notes"))["paid"] == 1030
        assert len(await records(sidecar, kinds=["RECORD_KIND_POLICY"])) == 2
        await assert_intact(sidecar)
