"""Cursors, differences and lists of sessions, on a ledger that has lost bodies."""

import asyncio
import itertools

import pytest

from statelatch import SidecarError, Subscriber
from statelatch.v1 import audit_service_pb2 as audit
from statelatch_sidecar.domain.times import to_datetime
from tests.runtime.retention.calls import (
    amend,
    begin,
    close,
    erase,
    list_records,
    list_sessions,
    pay,
    round_after,
    session_ids,
)
from tests.server.calls import event, failure, note, records, take, watching
from tests.server.people import SECRET

EXPIRED = ("OUT_OF_RANGE", "CURSOR_EXPIRED")


def diff(sidecar, start=None, end=None, **more):
    moments = {name: {"number": n} for name, n in (("start", start), ("end", end)) if n}
    request = audit.DiffSessionRequest(session_id="s1", **moments, **more)
    return sidecar.audit.DiffSession(request, metadata=sidecar.admin)


async def test_a_cursor_expires_only_if_it_had_yet_to_read_a_dropped_body(sidecar):
    behind = (await list_records(sidecar)).cursor
    await pay(sidecar, 1)
    level = (await list_records(sidecar)).cursor
    stream = sidecar.audit.WatchRecords(watching(level), metadata=sidecar.admin)
    await round_after(sidecar, 31)

    assert await failure(list_records(sidecar, page_token=behind)) == EXPIRED
    late = sidecar.audit.WatchRecords(watching(behind), metadata=sidecar.admin)
    assert (await late.code()).name == "OUT_OF_RANGE"
    assert [r.number for r in (await list_records(sidecar, page_token=level)).records] == [5, 6]
    assert [record.number for record in (await take(stream, 2))[0]] == [5, 6]
    stream.cancel()


async def test_paging_from_the_start_gives_every_header_until_a_round_overtakes_it(sidecar):
    await pay(sidecar, 1)
    await round_after(sidecar, 31)
    await begin(sidecar, "s2", "u2")
    paged = await records(sidecar, page_size=1)
    assert [r.body_dropped for r in paged] == [False, True, True, True, False, False, False]

    token = (await list_records(sidecar, page_size=2)).next_page_token
    await erase(sidecar, "u2")
    assert (await list_records(sidecar, page_token=token)).records[4].body_dropped
    await round_after(sidecar, 31)
    assert await failure(list_records(sidecar, page_token=token)) == EXPIRED


async def test_a_start_time_finds_its_place_among_dropped_bodies(sidecar):
    times = []
    for _ in range(3):
        sidecar.clock.advance(60)
        times.append(to_datetime(sidecar.clock()))
        await sidecar.agent.SendEvent(note("a", "text"))
    await round_after(sidecar, 31)
    for number, time in enumerate(times, 3):
        first = await list_records(sidecar, start_time=time, page_size=1)
        rest = await list_records(sidecar, page_token=first.next_page_token)
        assert [r.number for r in (*first.records, *rest.records)] == list(range(number, 8))
    assert not (await list_records(sidecar, start_time=to_datetime(sidecar.clock() + 1))).records


async def test_a_subscriber_checks_the_chain_and_is_told_what_it_missed(sidecar, tmp_path):
    def read(checkpoint, count):
        with Subscriber(checkpoint, sidecar.address, token=sidecar.token) as subscriber:
            found = []
            for record in subscriber:
                found.append(record)
                if len(found) == count:
                    subscriber.close()
            return found

    await asyncio.to_thread(read, tmp_path / "place", 2)
    await pay(sidecar, 1)
    await round_after(sidecar, 31)
    await pay(sidecar, 1)
    await erase(sidecar)
    stored = await records(sidecar)
    assert await asyncio.to_thread(read, None, len(stored)) == stored
    with pytest.raises(SidecarError, match="from the archives") as raised:
        await asyncio.to_thread(read, tmp_path / "place", 1)
    assert raised.value.reason == "CURSOR_EXPIRED"


async def test_differences_still_name_each_writer_and_mask_each_secret(sidecar):
    await amend(sidecar, "customer", "u1", pin=SECRET)
    await amend(sidecar, "tenant", "acme", codes={SECRET: SECRET})
    await sidecar.agent.SendEvent(note("a", "old"))
    await sidecar.agent.SendEvent(note("a", "new"))
    before = await diff(sidecar)
    await round_after(sidecar, 31)

    after = await diff(sidecar)
    for difference in after.differences:
        assert difference.written_by.body_dropped
        difference.written_by.body_dropped = False
    assert after == before and len(after.differences) == 3
    assert SECRET not in str(after)
    assert str(await diff(sidecar, reveal=True)).count(SECRET) == 3
    assert await failure(diff(sidecar, end=5)) == ("FAILED_PRECONDITION", "BODY_DROPPED")

    await sidecar.agent.SendEvent(note("a", "newer"))
    [change] = [difference.change for difference in (await diff(sidecar, start=6)).differences]
    assert (change.old_json, change.new_json) == ('"new"', '"newer"')


async def test_a_session_shows_nothing_of_an_erased_one_that_had_its_id(sidecar):
    await pay(sidecar, 7)
    await erase(sidecar)
    await begin(sidecar, "s1", "u2", tenant="other")
    assert not (await diff(sidecar)).differences
    assert not (await diff(sidecar, start=3)).state_before


async def test_sessions_are_listed_newest_first_in_pages(sidecar):
    for number, subject in zip(range(2, 8), itertools.cycle(["u1", "u12"])):
        sidecar.clock.advance(number % 2)
        await begin(sidecar, f"s {number} é", subject)
    await close(sidecar, "s 7 é")
    everyone = await session_ids(sidecar)
    assert everyone == ["s 7 é", "s 5 é", "s 6 é", "s 3 é", "s 4 é", "s 2 é", "s1"]
    assert await session_ids(sidecar, subject="u12") == ["s 7 é", "s 5 é", "s 3 é"]
    assert await session_ids(sidecar, subject="nobody") == []

    first = await list_sessions(sidecar, page_size=2)
    assert [session.finished for session in first.sessions] == [True, False]
    # The page's last session goes, and another comes.
    await erase(sidecar, "u12")
    sidecar.clock.advance(1)
    await begin(sidecar, "newest", "u3")
    second = await list_sessions(sidecar, page_size=1, page_token=first.next_page_token)
    assert [session.session_id for session in second.sessions] == ["s 6 é"]
    wrong = list_sessions(sidecar, page_token="next")
    assert await failure(wrong) == ("INVALID_ARGUMENT", "INVALID_REQUEST")


async def test_differences_name_what_is_unknown_at_their_end(sidecar):
    await sidecar.agent.SendEvent(note("a", "old"))
    known_until = (await records(sidecar))[-1].number
    await sidecar.agent.SendEvent(event("note", {"key": "a", "text": 7}))
    assert (await diff(sidecar)).unknown_fields == ["notes.texts"]
    assert not (await diff(sidecar, end=known_until)).unknown_fields
    await round_after(sidecar, 31)
    assert (await diff(sidecar)).unknown_fields == ["notes.texts"]
    await sidecar.agent.SendEvent(note("a", "new"))
    assert not (await diff(sidecar)).unknown_fields
