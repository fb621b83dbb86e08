"""Calls that meet on different sidecars."""

import asyncio
import json
from collections import Counter

import pytest

from statelatch.v1.decision_pb2 import OUTCOME_UNKNOWN
from statelatch_sidecar.ledger.postgres.schema import CHAINS
from statelatch_sidecar.ledger.postgres.store import MAX_LOCKS, PostgresStore
from statelatch_sidecar.ledger.rows import owner_of
from tests.runtime.fleet.watching import get_decision, someone_waits, verdict
from tests.server import people
from tests.server.calls import (
    PROTO,
    YAML,
    assert_intact,
    batch,
    entity,
    failure,
    note,
    opening,
    paused_commit,
    proposal,
    propose,
    records,
    report,
    session,
)
from tests.server.people import bank
from tests.support.policies import example, policy_from
from tests.support.postgres import writing_to
from tests.support.waiting import becomes


async def three(join, policy=None):
    return [await join(policy) for _ in range(3)]


async def on_each(fleet, call, count=None):
    """All at once. `call` takes a sidecar and a number."""
    return await asyncio.gather(*(call(fleet[n % 3], n) for n in range(count or 3)))


async def test_each_sidecar_reads_and_builds_on_what_the_others_wrote(join):
    fleet = await three(join)
    await fleet[0].agent.OpenSession(opening())
    for n in range(6):
        writer, reporter, reader = (fleet[(n + step) % 3] for step in range(3))
        await writer.agent.SendEvent(note(f"key {n}", "text"))
        await reporter.agent.Report(
            report(await propose(writer, "pay", {"amount": 10}), {"paid": n})
        )
        assert len((await entity(reader, "notes"))["texts"]) == n + 1
        assert await entity(reader, "account") == {"spent": 10 * (n + 1)}
    await assert_intact(fleet[0])


@pytest.mark.parametrize("shared_by", ["session.subject", "\"'everyone'\""])
async def test_a_shared_limit_holds_and_the_losers_get_its_denial(join, shared_by):
    fleet = await three(join, policy_from(YAML.replace("session.subject", shared_by), PROTO))
    subjects = ["u1" if shared_by == "session.subject" else f"u{n}" for n in range(30)]
    await on_each(fleet[::-1], lambda s, n: s.agent.OpenSession(opening(f"s{n}", subjects[n])), 30)
    decisions = await on_each(fleet, lambda s, n: propose(s, "pay", {"amount": 30}, f"s{n}"), 30)
    assert Counter(map(verdict, decisions)) == {"ALLOW": 3, "GUARD_FAILED": 27}

    granted = [decision for decision in decisions if decision.HasField("grant")]
    await on_each(fleet, lambda s, n: s.agent.Report(report(granted[n], error="declined")))
    assert await entity(fleet[0], "account") == {"spent": 0}
    await assert_intact(fleet[1])


async def test_one_request_gets_one_grant_and_a_session_one_open_write(join):
    fleet = await three(join)
    await on_each(fleet, lambda s, _: s.agent.OpenSession(opening()))
    same = await on_each(fleet, lambda s, _: propose(s, "pay", {"amount": 5}, request_id="r"))
    assert sorted(decision.duplicate for decision in same) == [False, True, True]
    assert len({decision.decision_id for decision in same}) == 1
    reused = fleet[2].agent.Propose(proposal("pay", {"amount": 6}, request_id="r"))
    assert (await failure(reused))[1] == "REQUEST_ID_REUSED"

    reports = await on_each(fleet, lambda s, _: s.agent.Report(report(same[0], {"paid": 5})))
    assert sorted(answer.duplicate for answer in reports) == [False, True, True]
    others = await on_each(fleet, lambda s, _: propose(s, "pay", {"amount": 5}))
    assert sorted(map(verdict, others)) == ["ALLOW", "BUSY", "BUSY"]
    assert await entity(fleet[0], "account") == {"spent": 10}
    await assert_intact(fleet[0])


async def test_one_field_has_one_winner_and_different_fields_all_win(join):
    fleet = await three(join, bank())
    calls = [people.correct(s, "customer", {"address": s.data.name}, shared_key="u") for s in fleet]
    answers = await asyncio.gather(*calls, return_exceptions=True)
    lost = [call for call, a in zip(calls, answers, strict=True) if isinstance(a, Exception)]
    assert [await failure(call) for call in lost] == [("ABORTED", "FIELD_CONFLICT")] * 2

    fields = [{"limit": 5}, {"used": 6}, {"pin": "7"}]
    await on_each(fleet, lambda s, n: people.correct(s, "customer", fields[n], shared_key="u"))
    stored = (await people.get_entity(fleet[0], "customer", shared_key="u")).entity
    assert [stored.field_versions[name] for name in ("address", "limit", "used", "pin")] == [1] * 4
    [won] = [answer.entity for answer in answers if not isinstance(answer, Exception)]
    assert json.loads(stored.value_json)["address"] == json.loads(won.value_json)["address"]
    await assert_intact(fleet[0])


async def test_a_request_id_with_no_session_is_taken_once_whatever_it_writes(join, database):
    first, second = await join(bank()), await join(bank())
    with paused_commit(first) as reached:
        won = people.correct(first, "customer", {"limit": 1}, shared_key="x", request_id="r")
        await reached.wait()
        lost = people.correct(second, "customer", {"limit": 1}, shared_key="y", request_id="r")
        await someone_waits(database)
    await won
    assert (await failure(lost))[1] == "REQUEST_ID_REUSED"


async def test_an_approval_wakes_a_waiter_elsewhere_and_gives_one_grant(join):
    fleet = await three(join, bank())
    decision_id = await people.ask(fleet[0])
    claims = [people.claim(s, decision_id, wait={"seconds": 3000}) for s in fleet[:2]]
    waiting = asyncio.gather(*claims)
    assert not (await people.claim(fleet[0], decision_id)).HasField("grant")
    assert await people.waiting(fleet[2]) == {decision_id} and not waiting.done()
    await people.resolve(fleet[2], decision_id)
    assert sorted(decision.HasField("grant") for decision in await waiting) == [False, True]
    await assert_intact(fleet[0])


async def test_an_approval_is_void_when_another_sidecar_changes_its_facts(join):
    first, second = await join(bank()), await join(bank())
    decision_id = await people.ask(first)
    await people.resolve(first, decision_id)
    await people.correct(second, "customer", {"limit": 1}, shared_key="u1")
    assert verdict(await people.claim(first, decision_id)) == "APPROVAL_STALE"


async def test_strikes_and_holds_span_a_subjects_sessions_on_any_sidecar(join):
    yaml = people.YAML.replace("strikes: 2,", "strikes: 3, scope: subject,")
    fleet = await three(join, policy_from(yaml, people.PROTO))
    await on_each(fleet, lambda s, n: s.agent.OpenSession(opening(f"s{n}")), 9)
    denials = await on_each(fleet, lambda s, n: propose(s, "forbidden", {}, f"s{n}"), 9)
    assert Counter(map(verdict, denials)) == {"GUARD_FAILED": 3, "SESSION_HELD": 6}
    [shown] = (await people.list_holds(fleet[0])).holds
    await people.release(fleet[1], shown.hold.hold_id)
    assert not (await session(fleet[2], "s8")).HasField("hold")
    await assert_intact(fleet[0])


async def test_breakers_that_trip_at_once_pause_the_agent_everywhere(join):
    fleet = await three(join, bank())
    await on_each(fleet, lambda s, n: s.agent.OpenSession(opening(f"s{n}", f"u{n}")))
    await on_each(fleet, lambda s, n: propose(s, "forbidden", {}, f"s{n}"))
    denials = await on_each(fleet, lambda s, n: propose(s, "forbidden", {}, f"s{n}"))
    assert Counter(map(verdict, denials)) == {"GUARD_FAILED": 2, "AGENT_PAUSED": 1}

    await fleet[0].agent.OpenSession(opening("new", "new"))
    paused = await on_each(fleet, lambda s, _: propose(s, "pay", {"amount": 0}, "new"))
    assert set(map(verdict, paused)) == {"AGENT_PAUSED"}
    await people.resume(fleet[1])
    assert verdict(await propose(fleet[2], "pay", {"amount": 0}, "new")) == "ALLOW"
    await assert_intact(fleet[0])


async def test_a_timer_fires_once_though_its_sidecar_has_gone(join):
    gone, *fleet = [await join() for _ in range(4)]
    await gone.agent.Batch(batch(*(opening(f"s{n}", f"u{n}") for n in range(70))))
    granted = await gone.agent.Batch(
        batch(*(proposal("pay", {"amount": 1}, f"s{n}") for n in range(70)))
    )
    await gone.stop()
    gone.clock.advance(601)

    async def holds():
        return len((await people.list_holds(fleet[0], page_size=200)).holds)

    await becomes(holds, 70)
    decision = granted.results[0].propose.decision
    for answer in await on_each(fleet, lambda s, _: get_decision(s, decision)):
        assert answer.decision.outcome == OUTCOME_UNKNOWN
    outcomes = await records(fleet[1], kinds=["RECORD_KIND_OUTCOME"])
    assert len(outcomes) == len({record.decision_id for record in outcomes}) == 70


async def test_only_calls_with_something_in_common_wait_and_a_large_batch_runs_alone(
    join, database
):
    slow, free, large = await three(join)
    with paused_commit(slow) as reached:
        opened = slow.agent.OpenSession(opening())
        await reached.wait()
        await free.agent.OpenSession(opening("s2", "u2"))
        many = large.agent.Batch(batch(*(opening(f"m{n}", "m") for n in range(MAX_LOCKS + 1))))
        await someone_waits(database)
        assert not many.done()
    await asyncio.gather(opened, many)
    chains = {record.session_id: record.chain for record in await records(free)}
    assert (chains["s1"], chains["s2"]) == (1, 2)


async def test_an_entity_that_a_call_could_not_foresee_is_locked_before_it_is_read(join, database):
    opener, payer = await join(), await join()
    rival = await PostgresStore.open(database)
    with paused_commit(opener) as reached:
        opened = opener.agent.OpenSession(opening())
        await reached.wait()
        # It finds no session yet, and so asks for no account's lock.
        paying = payer.agent.Propose(proposal("pay", {"amount": 60}))
        await someone_waits(database)
        locking = asyncio.create_task(rival.begin([owner_of(("shared", "account", "u1"))]))
        await someone_waits(database, count=2)
    await asyncio.gather(opened, locking)
    await someone_waits(database)
    assert not paying.done()
    await rival.close()
    assert verdict((await paying).decision) == "ALLOW"


async def test_with_every_chain_leased_a_call_waits_for_one(join, database):
    sidecar = await join()
    with writing_to(database, CHAINS + 1):
        opened = sidecar.agent.OpenSession(opening())
        await someone_waits(database, "transactionid")
    await opened
    await assert_intact(sidecar)


async def test_twenty_sessions_on_two_sidecars_never_pass_a_counter(join):
    fleet = [await join(example("desk")) for _ in range(2)]
    for n in range(20):
        await fleet[n % 2].agent.OpenSession(opening(f"s{n}", f"u{n}"))

    async def refund(n, customer, order, cents):
        params = {"customer_id": customer, "order_id": order, "amount_cents": cents}
        decision = await propose(fleet[n % 2], "refund", params, session_id=f"s{n}")
        if decision.HasField("grant"):
            await fleet[(n + 1) % 2].agent.Report(report(decision))
        return decision.HasField("grant")

    for race, granted in (
        (lambda n: refund(n, "count", f"a{n}", 1), 3),
        (lambda n: refund(n, "sum", f"b{n}", 20_000), 2),
        (lambda n: refund(n, f"c{n}", "order", 1), 1),
        (lambda n: refund(n, f"d{n % 4}", f"d{n}", 1), 12),
    ):
        assert sum(await asyncio.gather(*map(race, range(20)))) == granted
    await assert_intact(fleet[0])
