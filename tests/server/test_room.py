"""The bound on the memory that one commit's calls take, made small."""

import asyncio

import pytest

from statelatch.v1 import admin_service_pb2 as admin
from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.domain import limits
from statelatch_sidecar.ledger import cache
from statelatch_sidecar.runtime import commit_batch
from tests.server.calls import (
    assert_intact,
    batch,
    entity,
    note,
    opening,
    paused_commit,
    proposal,
    propose,
    records,
    report,
    take,
    until,
    watching,
)
from tests.server.people import ask, claiming, list_reviews

LARGE = "x" * 100 * limits.KIB


@pytest.fixture
def no_room(monkeypatch):
    """Nothing stays in memory, and the first thing that a commit reads or writes fills it."""

    def shrink():
        monkeypatch.setattr(cache, "BUDGET_BYTES", 0)
        monkeypatch.setattr(limits, "COMMIT_BYTES", 0)
        monkeypatch.setattr(commit_batch, "_KEYS_A_READ", 1)

    return shrink


async def made_count(sidecar, calls):
    """How many of a batch's calls were made. They must be its first ones."""
    results = (await sidecar.agent.Batch(batch(*calls))).results
    errors = [result.error for result in results]
    count = sum(not error.reason for error in errors)
    assert all(e.reason == "OVERLOADED" and "not made" in e.message for e in errors[count:])
    return count


async def test_a_batch_stops_at_the_bound_and_the_rest_can_be_repeated(sidecar, monkeypatch):
    monkeypatch.setattr(limits, "COMMIT_BYTES", limits.MIB)
    pay = proposal("pay", {"amount": 30})
    assert await made_count(sidecar, [note("a", LARGE), note("b", LARGE), pay]) == 2
    assert await entity(sidecar, "account") == {"spent": 0}
    repeated = (await sidecar.agent.Propose(pay)).decision
    assert repeated.HasField("grant") and not repeated.duplicate
    await assert_intact(sidecar)


async def test_a_call_that_waits_does_not_start_the_batch_again(sidecar, no_room):
    review = await propose(sidecar, "ask")
    no_room()
    claim = claiming(review.decision_id, wait={"nanos": 1})
    assert await made_count(sidecar, [note("a", "1"), note("a", "2"), claim, proposal()]) == 1


async def test_results_that_are_read_back_count(sidecar, monkeypatch):
    grants = [await propose(sidecar) for _ in range(40)]
    for grant in grants:
        await sidecar.agent.Report(report(grant, LARGE))
    reads = [pb.GetDecisionRequest(decision_id=grant.decision_id) for grant in grants]
    assert await made_count(sidecar, reads) == len(reads)
    monkeypatch.setattr(limits, "COMMIT_BYTES", limits.MIB)
    assert 0 < await made_count(sidecar, reads) < len(reads)


async def test_small_writes_to_a_large_map_count_as_copies_of_it(sidecar, monkeypatch):
    await sidecar.agent.Batch(batch(*(note(f"k{n}", "x") for n in range(400))))
    monkeypatch.setattr(limits, "COMMIT_BYTES", 200 * limits.KIB)
    await sidecar.agent.OpenSession(opening("s2"))
    assert await made_count(sidecar, [note("k0", str(n), "s2") for n in range(20)]) == 20
    assert await made_count(sidecar, [note("k0", str(n)) for n in range(20)]) < 20


async def test_separate_calls_past_the_bound_wait_for_a_later_commit(sidecar, no_room):
    with paused_commit(sidecar) as reached:
        calls = [sidecar.agent.SendEvent(note("a", "0"))]
        await reached.wait()
        for count in (1, 2, 3):
            calls.append(sidecar.agent.SendEvent(note("a", str(count))))
            await until(lambda count=count: sidecar.runtime.queue._waiting_commands == count)
        no_room()
        commits = sidecar.runtime.notifier.count
    ids = [response.decision.decision_id for response in await asyncio.gather(*calls)]
    assert sidecar.runtime.notifier.count == commits + len(calls)
    assert [record.decision_id for record in (await records(sidecar))[2:]] == ids
    assert sidecar.runtime.queue._waiting_commands == 0
    await assert_intact(sidecar)


async def test_pages_end_at_the_bound_and_leave_nothing_out(office, no_room):
    no_room()
    asked = [await ask(office, f"r{n}") for n in range(5)]

    async def pages(call):
        found = [await call("")]
        while found[-1].next_page_token:
            found.append(await call(found[-1].next_page_token))
        assert len(found) > 1
        return found

    def list_sessions(token):
        request = admin.ListSessionsRequest(page_token=token)
        return office.administer.ListSessions(request, metadata=office.admin)

    reviews = await pages(lambda token: list_reviews(office, page_token=token))
    assert sorted(r.decision_id for page in reviews for r in page.reviews) == sorted(asked)
    sessions = [s.session_id for page in await pages(list_sessions) for s in page.sessions]
    assert sorted(sessions) == ["r0", "r1", "r2", "r3", "r4", "s1"]


async def test_timers_end_every_grant_however_few_fit_a_commit(sidecar, no_room):
    ids = set()
    for name in ("a", "b", "c"):
        await sidecar.agent.OpenSession(opening(name))
        ids.add((await propose(sidecar, session_id=name)).decision_id)
    no_room()
    request = watching(kinds=["RECORD_KIND_OUTCOME"])
    stream = sidecar.audit.WatchRecords(request, metadata=sidecar.admin)
    sidecar.clock.advance(600)
    found, _ = await asyncio.wait_for(take(stream, len(ids)), 60)
    stream.cancel()
    assert {record.decision_id for record in found} == ids
