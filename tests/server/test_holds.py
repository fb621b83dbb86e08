import asyncio
import json

from statelatch.v1 import decision_pb2 as d
from statelatch.v1 import session_pb2
from statelatch.v1.record_pb2 import RECORD_KIND_ALERT
from tests.server.calls import (
    INVALID,
    assert_intact,
    failure,
    opening,
    propose,
    records,
    report,
    session,
    take,
    watching,
)
from tests.server.people import (
    SECRET,
    ask,
    bank,
    claim,
    customer,
    list_holds,
    release,
    resolve,
    resume,
    waiting,
)
from tests.support.sidecars import Clock, served


async def trip(sidecar, session_id):
    await sidecar.agent.OpenSession(opening(session_id))
    await propose(sidecar, "forbidden", {}, session_id)
    assert (await propose(sidecar, "forbidden", {}, session_id)).held
    return (await session(sidecar, session_id)).hold.hold_id


async def granted(sidecar, session_id="s1"):
    await resolve(sidecar, asked := await ask(sidecar, session_id))
    return await claim(sidecar, asked)


async def test_a_hold_is_listed_with_its_cause_until_it_is_released(office):
    hold_id = await trip(office, "s1")
    [held] = (await list_holds(office)).holds
    assert (held.hold.hold_id, held.hold.cause) == (hold_id, session_pb2.HOLD_CAUSE_BREAKER)
    assert (held.action, held.findings[0].rule, held.exits) == ("forbidden", "never", ["done"])
    # One for each failure of the guard, and one for the breaker.
    assert len(await records(office, kinds=[RECORD_KIND_ALERT])) == 3

    first = await release(office, hold_id, state="done", request_id="r")
    again = await release(office, hold_id, state="done", request_id="r")
    assert (first.duplicate, again.duplicate) == (False, True)
    assert first.session.finished and not first.session.HasField("hold")
    second = release(office, hold_id)
    assert await failure(second) == ("FAILED_PRECONDITION", "ALREADY_RESOLVED")
    assert "admin" in await second.details()
    assert not (await list_holds(office)).holds


async def test_a_person_settles_an_unknown_outcome_with_its_result(office):
    reported = await office.agent.Report(report(await granted(office), unknown="timeout"))
    hold_id, succeeded = reported.session.hold.hold_id, {"outcome": d.OUTCOME_SUCCEEDED}
    too_long = {**succeeded, "result_text": "x" * (2**20 + 1)}
    for wrong in ({}, {"outcome": d.OUTCOME_UNKNOWN}, {**succeeded, "state": "nowhere"}, too_long):
        assert await failure(release(office, hold_id, **wrong)) == INVALID
    assert (await failure(release(office, hold_id, **succeeded)))[1] == "CHANGE_REFUSED"
    assert await failure(release(office, "absent")) == ("NOT_FOUND", "HOLD_NOT_FOUND")

    await release(office, hold_id, **succeeded, result_text='{"note": "by hand"}')
    shown = await session(office)
    assert json.loads(shown.entities["visit"].value_json)["note"] == "by hand"
    assert not shown.HasField("hold") and (await customer(office))["used"] == 10
    repeated = await office.agent.Report(report(reported.session.hold, unknown="timeout"))
    assert repeated.duplicate and not repeated.conflict


async def test_reviews_holds_and_deadlines_survive_a_restart_and_overdue_timers_fire(data):
    clock = Clock()
    async with served(bank(), data, clock) as sidecar:
        breaker = await trip(sidecar, "tripped")
        running, unanswered = await granted(sidecar), await ask(sidecar, "s2")
        await resolve(sidecar, unclaimed := await ask(sidecar, "s3"))
        clock.advance(500)
        later = await ask(sidecar, "s4")
        count = len(await records(sidecar))
    clock.advance(3100)
    async with served(bank(), data, clock) as sidecar:
        # Watching touches no session, so only a timer can write these.
        stream = sidecar.audit.WatchRecords(watching(), metadata=sidecar.admin)
        found, _ = await asyncio.wait_for(take(stream, count + 4), 60)
        stream.cancel()
        assert {r.decision_id for r in found[count:]} == {
            running.decision_id,
            unanswered,
            unclaimed,
        }
        assert (await claim(sidecar, unclaimed)).reason == d.REASON_REVIEW_EXPIRED
        assert await waiting(sidecar) == {later}

        tripped, unknown = (held.hold for held in (await list_holds(sidecar)).holds)
        assert (tripped.hold_id, unknown.decision_id) == (breaker, running.decision_id)
        await release(sidecar, unknown.hold_id, outcome=d.OUTCOME_FAILED)
        assert (await customer(sidecar))["used"] == 0
        await assert_intact(sidecar)


async def test_a_pause_lasts_through_a_restart_until_the_agent_is_resumed(data):
    async with served(bank(), data) as sidecar:
        await sidecar.agent.OpenSession(opening())
        assert not (await resume(sidecar, request_id="early")).resumed
        await trip(sidecar, "s2")
        await trip(sidecar, "s3")
    async with served(bank(), data) as sidecar:
        assert not (await resume(sidecar, request_id="early")).resumed
        assert (await list_holds(sidecar)).agent_paused
        assert (await propose(sidecar, "pay", {"amount": 0})).reason == d.REASON_AGENT_PAUSED
        for _ in range(2):
            assert (await resume(sidecar, request_id="now")).resumed
        listed = await list_holds(sidecar)
        assert (listed.agent_paused, len(listed.holds)) == (False, 2)
        assert (await propose(sidecar, "pay", {"amount": 0})).HasField("grant")
        await assert_intact(sidecar)


async def test_pages_list_each_hold_once_even_two_of_one_session(office):
    running = await granted(office)
    for _ in range(3):
        await propose(office, "absent")
    await office.agent.Report(report(running, unknown="timeout"))
    await trip(office, "s2")
    seen, token = [], ""
    for _ in range(3):
        page = await list_holds(office, page_size=1, page_token=token)
        seen, token = seen + list(page.holds), page.next_page_token
    assert seen == list((await list_holds(office)).holds) and (len(seen), token) == (3, "")
    assert len((await list_holds(office, session_id="s1")).holds) == 2


async def test_a_holds_params_and_a_persons_result_are_masked(office):
    asked = await propose(office, "unlock", {"pin": SECRET})
    await resolve(office, asked.decision_id)
    await office.agent.Report(report(await claim(office, asked.decision_id), unknown=SECRET))
    masked = await list_holds(office)
    assert SECRET in (await list_holds(office, reveal=True)).holds[0].params_json
    result = {"outcome": d.OUTCOME_SUCCEEDED, "result_text": json.dumps({"note": SECRET})}
    released = await release(office, masked.holds[0].hold.hold_id, **result)
    assert SECRET not in str([masked, released, await records(office)])
