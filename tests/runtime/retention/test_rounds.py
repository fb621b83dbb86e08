import asyncio
import json
import os
import stat

import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import OUTCOME_FAILED, VERDICT_ALLOW, VERDICT_DENY
from statelatch.v1.record_pb2 import RECORD_KIND_ALERT, RECORD_KIND_POLICY
from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.runtime.retention import dropping, schedule
from statelatch_sidecar.runtime.retention.schedule import RetentionSettings
from tests.runtime.retention.calls import (
    DAY_S,
    amend,
    archived,
    archives_of,
    begin,
    close,
    firm,
    pay,
    round_after,
    session_ids,
    shared,
    sql,
)
from tests.server.calls import (
    assert_intact,
    entity,
    event,
    failure,
    note,
    proposal,
    propose,
    records,
    report,
    session,
)
from tests.server.people import SECRET, claim, list_holds, list_reviews, release, resolve
from tests.support.sidecars import Clock, served
from tests.support.waiting import at_least

DROPPED = ("FAILED_PRECONDITION", "BODY_DROPPED")


async def without_bodies(sidecar, **wanted):
    return [record.number for record in await records(sidecar, **wanted) if record.body_dropped]


async def test_a_body_is_archived_daily_and_dropped_when_it_is_old(sidecar, store_url):
    await amend(sidecar, "customer", "u1", pin=SECRET)
    await sidecar.agent.SendEvent(note("a", "replaced-text"))
    await sidecar.agent.SendEvent(note("a", "standing-text"))
    await round_after(sidecar, 0.9)
    assert not archives_of(sidecar).exists()

    await round_after(sidecar, 0.1)
    [path] = archives_of(sidecar).iterdir()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    lines = archived(archives_of(sidecar))
    assert [line["number"] for line in lines] == [1, 2, 3, 4, 5]
    assert SECRET in json.dumps(lines)
    first = path.read_bytes()

    await round_after(sidecar, 29)
    assert await without_bodies(sidecar) == []
    await round_after(sidecar, 0.1)
    assert await without_bodies(sidecar) == [2, 3, 4, 5]
    assert path.read_bytes() == first
    assert not sql(sidecar, store_url, "SELECT 1 FROM {}records WHERE sequence = 4 AND body > ''")
    assert await entity(sidecar, "notes") == {"texts": {"a": "standing-text"}}
    dropped = (await records(sidecar))[3]
    assert (dropped.action, dropped.session_id, dropped.body_json) == ("note", "s1", "{}")
    assert "yaml" in (await records(sidecar, kinds=[RECORD_KIND_POLICY]))[0].body_json


async def test_no_body_is_dropped_before_it_is_archived(sidecar):
    await round_after(sidecar, 1, bodies_days=None)
    await pay(sidecar, 5)
    assert await without_bodies(sidecar) == []
    await round_after(sidecar, 0.5, bodies_days=0)
    assert await without_bodies(sidecar) == [2]


async def test_a_request_whose_bodies_are_gone_is_never_decided_again(sidecar):
    paid = await pay(sidecar, 60, request_id="once")
    await sidecar.agent.SendEvent(event("user_message", {"text": "the-last-message"}))
    await round_after(sidecar, 31)
    agent = sidecar.agent
    assert await failure(agent.Propose(proposal("pay", {"amount": 1}, "s1", "once"))) == DROPPED
    assert await failure(agent.Report(report(paid, error="late"))) == DROPPED
    naming = pb.GetDecisionRequest(decision_id=paid.decision_id)
    assert await failure(agent.GetDecision(naming)) == DROPPED
    assert (await pay(sidecar, 41)).verdict == VERDICT_DENY
    assert (await pay(sidecar, 40)).verdict == VERDICT_ALLOW


async def test_what_waits_keeps_its_bodies_through_a_restart(tmp_path, store_url):
    data, clock = tmp_path / "data", Clock()
    async with served(firm(), data, clock, store_url=store_url) as sidecar:
        for name in ("granted", "asked", "held"):
            await begin(sidecar, name, name)
        granted = await propose(sidecar, "pay", {"amount": 10}, "granted", "r")
        asked = await propose(sidecar, "ask", {}, "asked")
        held = await propose(sidecar, "pay", {"amount": 20}, "held")
        await sidecar.agent.Report(report(held, unknown="?"))
        await sidecar.agent.SendEvent(event("user_message", {"text": "said-once"}, "asked"))
        await round_after(sidecar, 31)
        assert await without_bodies(sidecar) == [2, 3, 4, 10]

    async with served(firm(), data, clock, store_url=store_url) as sidecar:
        await assert_intact(sidecar)
        assert (await propose(sidecar, "pay", {"amount": 10}, "granted", "r")).duplicate
        assert len((await list_reviews(sidecar)).reviews) == 1
        await resolve(sidecar, asked.decision_id, approve=False)
        assert (await claim(sidecar, asked.decision_id)).verdict == VERDICT_DENY
        await sidecar.agent.Report(report(granted, error="declined"))
        [listed] = (await list_holds(sidecar)).holds
        await release(sidecar, listed.hold.hold_id, outcome=OUTCOME_FAILED)
        assert (await shared(sidecar, "tenant", "acme"))["used"] == 0
        await round_after(sidecar, 29)
        assert await without_bodies(sidecar, decision_id=granted.decision_id) == []
        await assert_intact(sidecar)
        await round_after(sidecar, 2)
        assert all(r.body_dropped for r in await records(sidecar) if r.decision_id)
        await assert_intact(sidecar)


async def test_only_finished_sessions_expire_and_only_after_their_bodies(sidecar):
    for name in ("closed", "final", "waiting"):
        await begin(sidecar, name, name)
    await pay(sidecar, 30, "closed", request_id="once")
    await sidecar.agent.Report(report(await propose(sidecar, "finish", {}, "final")))
    await propose(sidecar, "pay", {"amount": 1}, "waiting")
    for name in ("closed", "waiting"):
        await close(sidecar, name)
    for days, finished_days in ((29, 1), (2, None), (1, 33)):
        await round_after(sidecar, days, finished_days=finished_days)
        assert len(await session_ids(sidecar)) == 4
    await round_after(sidecar, 2, finished_days=33)
    assert sorted(await session_ids(sidecar)) == ["s1", "waiting"]

    await begin(sidecar, "closed", "closed")
    assert not (await session(sidecar, "closed")).finished
    assert (await entity(sidecar, "customer", "closed"))["used"] == 30
    repeat = proposal("pay", {"amount": 30}, "closed", "once")
    assert await failure(sidecar.agent.Propose(repeat)) == DROPPED


async def test_a_crash_between_an_archive_and_its_record_loses_nothing(sidecar, monkeypatch):
    async def crash(_):
        raise StoreError("killed")

    with monkeypatch.context() as patched, pytest.raises(StoreError):
        patched.setattr(sidecar.runtime, "run_exclusive", crash)
        await round_after(sidecar, 31)
    assert await without_bodies(sidecar) == []

    old, new = (archives_of(sidecar) / f".draft-archive-{name}" for name in ("old", "new"))
    old.touch()
    new.touch()
    os.utime(old, (0, 0))
    await pay(sidecar, 5)
    await round_after(sidecar, 0.01)
    assert [line["number"] for line in archived(archives_of(sidecar))] == [1, 2, 1, 2, 3, 4]
    assert (old.exists(), new.exists()) == (False, True)


async def test_a_damaged_body_is_neither_archived_nor_dropped(unchecked, store_url):
    sql(unchecked, store_url, "UPDATE {}records SET salt = hash WHERE sequence = 2")
    with pytest.raises(StoreError, match="record 2 is damaged"):
        await round_after(unchecked, 31)
    assert not list(archives_of(unchecked).iterdir())
    entries = await unchecked.runtime.store.reader.entries_at([Position(1, 1), Position(1, 2)])
    assert [entry.dropped for entry in entries] == [False, False]


async def test_two_sidecars_that_archive_at_once_leave_no_record_out(tmp_path, database):
    clock = Clock()
    async with (
        served(firm(), tmp_path / "one", clock, store_url=database) as one,
        served(firm(), tmp_path / "two", clock, store_url=database) as two,
    ):
        for number in range(6):
            await begin(one, f"s{number}", f"u{number}")

        async def traffic(sidecar, number):
            for _ in range(4):
                await pay(sidecar, 1, f"s{number}")

        for _ in range(2):
            rounds = (round_after(each, 1, bodies_days=0) for each in (one, two))
            await asyncio.gather(*rounds, *(traffic((one, two)[n % 2], n) for n in range(6)))
        stored = {record.hash.hex() for record in await records(one)}
        await round_after(one, 1, bodies_days=0)
        lines = archived(archives_of(one), archives_of(two))
        assert {line["hash"] for line in lines if line["body"]} == stored
        assert (await shared(two, "tenant", "acme"))["used"] == 48
        await assert_intact(two)


async def test_verify_passes_while_a_round_goes_on(sidecar, monkeypatch):
    monkeypatch.setattr(dropping, "BATCH_RECORDS", 3)
    for _ in range(12):
        await pay(sidecar, 1)
    await close(sidecar)
    working = asyncio.create_task(round_after(sidecar, 31, finished_days=1))
    while not working.done():
        await assert_intact(sidecar)
    await working
    assert await session_ids(sidecar) == []


class TestTheSchedule:
    @pytest.fixture(autouse=True)
    def quick_polls(self, monkeypatch):
        monkeypatch.setattr(schedule.RetentionSchedule, "poll_s", 0.002)

    async def test_restarts_do_not_move_it(self, tmp_path, store_url):
        clock, folder = Clock(), tmp_path / "archives"
        options = {"retention": RetentionSettings(folder), "store_url": store_url}
        for hours, rounds in ((13, 0), (11, 1), (23, 1), (1, 2)):
            async with served(firm(), tmp_path / "data", clock, **options) as sidecar:
                clock.advance(hours * 3600)
                await asyncio.sleep(0.05)
                await at_least(1 + rounds, lambda: records(sidecar))
            assert len(list(folder.glob("*"))) == rounds

    async def test_with_no_archives_bodies_are_only_dropped(self, tmp_path):
        async with served(firm(), tmp_path / "data", retention=RetentionSettings(None)) as sidecar:
            await begin(sidecar)
            sidecar.clock.advance(31 * DAY_S)
            await at_least(1, lambda: without_bodies(sidecar))
        assert not list(tmp_path.rglob("*.gz"))

    async def test_a_folder_that_fails_alerts_and_is_tried_again(self, tmp_path, store_url):
        folder = tmp_path / "archives"
        folder.write_text("in the way")
        options = {"retention": RetentionSettings(folder), "store_url": store_url}
        async with served(firm(), tmp_path / "data", **options) as sidecar:
            await begin(sidecar)
            sidecar.clock.advance(31 * DAY_S)
            await at_least(1, lambda: records(sidecar, kinds=[RECORD_KIND_ALERT]))
            assert (await pay(sidecar, 1)).verdict == VERDICT_ALLOW
            [alert] = await records(sidecar, kinds=[RECORD_KIND_ALERT])
            assert "Retention must wait" in alert.message and str(folder) in alert.message
            assert await without_bodies(sidecar) == []

            folder.unlink()
            sidecar.clock.advance(600)
            await at_least(1, lambda: without_bodies(sidecar))
            assert len(archived(folder)) == 5
            await assert_intact(sidecar)
