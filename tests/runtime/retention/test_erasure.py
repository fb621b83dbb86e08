import json
import random
import sqlite3

import pytest

from statelatch.v1.decision_pb2 import OUTCOME_FAILED, VERDICT_ALLOW, VERDICT_DENY
from statelatch.v1.record_pb2 import RECORD_KIND_ERASURE
from statelatch_sidecar.ledger.verifying import verify
from tests.runtime.retention.calls import (
    PROTO,
    YAML,
    amend,
    archived,
    archives_of,
    begin,
    close,
    erase,
    firm,
    pay,
    round_after,
    session_ids,
    shared,
    traces,
)
from tests.server.calls import (
    assert_intact,
    batch,
    entity,
    event,
    failure,
    note,
    proposal,
    propose,
    records,
    report,
)
from tests.server.people import list_holds, release, resolve
from tests.support.policies import policy_from
from tests.support.sidecars import Clock, served

PERSON = "ada.quillfeather"
PERSONAL = (PERSON, "my-own-nickname", "my-own-message", "my-own-note", "my-own-street")


async def leave_traces(sidecar, session_id):
    await begin(sidecar, session_id, PERSON, nickname="my-own-nickname")
    await sidecar.agent.SendEvent(event("user_message", {"text": "my-own-message"}, session_id))
    await sidecar.agent.SendEvent(note("my-own-note", "my-own-note " * 900, session_id))
    # From the second time on, these change nothing.
    await amend(sidecar, "customer", PERSON, address="my-own-street")
    await amend(sidecar, "member", f"acme/{PERSON}", address="my-own-street")
    await pay(sidecar, 30, session_id)


async def test_nothing_of_the_person_is_left_in_the_store(sidecar, store_url):
    await leave_traces(sidecar, "expired")
    await close(sidecar, "expired")
    await leave_traces(sidecar, "dropped")
    await round_after(sidecar, 31, finished_days=1)
    await leave_traces(sidecar, "held")
    for _ in range(2):
        await propose(sidecar, "forbidden", {}, "held")
    await sidecar.agent.SendEvent(note("a", "another's-note"))
    assert await traces(sidecar, store_url, *PERSONAL) == set(PERSONAL)
    before = sum(record.body_dropped for record in await records(sidecar))

    erased = await erase(sidecar, PERSON)
    assert await traces(sidecar, store_url, *PERSONAL, "another's-note") == {"another's-note"}
    assert erased.session_count == 2
    assert erased.record_count == sum(r.body_dropped for r in await records(sidecar)) - before
    assert (erased.erased_entities, erased.kept_entities) == (["customer", "member"], ["tenant"])
    assert await session_ids(sidecar) == ["s1"]
    assert not (await list_holds(sidecar)).holds
    named = await records(sidecar, kinds=[RECORD_KIND_ERASURE])
    assert [(r.session_id, r.actor) for r in named] == [
        ("expired", "sidecar"),
        ("held", "admin"),
        ("dropped", "admin"),
    ]
    assert "request 1042" in named[-1].message
    assert PERSON in json.dumps(archived(archives_of(sidecar)))
    await assert_intact(sidecar)
    await round_after(sidecar, 31)
    assert not await traces(sidecar, store_url, *PERSONAL)


@pytest.mark.parametrize("rewritten", [True, False])
async def test_no_page_of_a_busy_file_keeps_a_copy(tmp_path, monkeypatch, rewritten):
    """SQLite moves rows between pages as its trees grow and shrink, and does not wipe behind."""
    if not rewritten:
        monkeypatch.setattr("statelatch_sidecar.ledger.sqlite.store.REWRITTEN_BYTES", 0)
    pick, people = random.Random(1), [f"person-{n:02}-name" for n in range(12)]
    async with served(firm(), tmp_path / "data") as sidecar:
        for number in range(120):
            await begin(sidecar, f"s{number}", people[number % 12])
        for _ in range(12):
            numbers = [pick.randrange(120) for _ in range(100)]
            texts = [(people[n % 12] * pick.randint(1, 12), f"s{n}") for n in numbers]
            await sidecar.agent.Batch(batch(*(note(pick.choice("abc"), *t) for t in texts)))
        await round_after(sidecar, 31)
        for person in people:
            await erase(sidecar, person)
            assert not await traces(sidecar, "", person, in_gaps=rewritten)


async def test_the_log_is_emptied_even_if_the_file_cannot_be_rewritten(tmp_path, caplog):
    async with served(firm(), tmp_path / "data") as sidecar:
        await leave_traces(sidecar, "own")
        # VACUUM attaches a temporary file, and fails like this where there is no room for one.
        sidecar.runtime.store.writer.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        await erase(sidecar, PERSON)
        assert "erased bytes may stay" in caplog.text
        assert not await traces(sidecar, "", "my-own-message", in_gaps=False)


async def test_their_limits_start_again_and_those_of_others_stand(sidecar):
    await begin(sidecar, "other", "u12")
    await pay(sidecar, 100, "other")
    await pay(sidecar, 100, request_id="once")
    await erase(sidecar, "u1")
    assert (await pay(sidecar, 1, "other")).verdict == VERDICT_DENY
    assert (await shared(sidecar, "member", "acme/u12"))["used"] == 100

    await begin(sidecar)
    repeat = sidecar.agent.Propose(proposal("pay", {"amount": 100}, "s1", "once"))
    assert await failure(repeat) == ("FAILED_PRECONDITION", "BODY_DROPPED")
    assert (await pay(sidecar, 100)).verdict == VERDICT_ALLOW
    assert (await entity(sidecar, "tenant"))["used"] == 300
    await round_after(sidecar, 1)
    residues = [line["residue"] for line in archived(archives_of(sidecar)) if "residue" in line]
    assert [(c["entity"], c["new"]) for c in residues[0]["changes"]] == [("tenant", 200)]


async def test_it_is_refused_until_all_is_settled(sidecar):
    refused = ("FAILED_PRECONDITION", "CHANGE_REFUSED")
    asked = await propose(sidecar, "ask")
    assert await failure(erase(sidecar)) == refused
    await resolve(sidecar, asked.decision_id, approve=False)
    granted = await propose(sidecar, "pay", {"amount": 5})
    assert await failure(erase(sidecar)) == refused
    await sidecar.agent.Report(report(granted, unknown="?"))
    assert await failure(erase(sidecar)) == refused
    assert not any(record.body_dropped for record in await records(sidecar))
    [listed] = (await list_holds(sidecar)).holds
    await release(sidecar, listed.hold.hold_id, outcome=OUTCOME_FAILED)
    assert (await erase(sidecar)).session_count == 1


async def test_a_repeat_or_a_stranger_writes_nothing(sidecar):
    await erase(sidecar)
    count = len(await records(sidecar))
    for subject in ("u1", "stranger"):
        assert (await erase(sidecar, subject)).ByteSize() == 0
    for wrong in ({"subject": ""}, {"comment": " "}):
        assert await failure(erase(sidecar, **wrong)) == ("INVALID_ARGUMENT", "INVALID_REQUEST")
    assert len(await records(sidecar)) == count


async def test_it_finds_entities_that_have_no_session_any_more(sidecar, store_url):
    await leave_traces(sidecar, "expired")
    await close(sidecar, "expired")
    await round_after(sidecar, 31, finished_days=1)
    await assert_intact(sidecar)
    assert (await erase(sidecar, PERSON)).erased_entities == ["customer", "member"]
    assert not await traces(sidecar, store_url, *PERSONAL)


async def test_it_finds_a_correction_that_changed_nothing(sidecar, store_url):
    await amend(sidecar, "customer", PERSON, used=0)
    assert (await erase(sidecar, PERSON)).record_count == 1
    assert not await traces(sidecar, store_url, PERSON)


@pytest.mark.parametrize(
    "key", ["session.attributes[?'payer'].orValue(session.subject)", "session.subject.lowerAscii()"]
)
async def test_an_entity_that_two_people_can_have_is_kept(tmp_path, key):
    yaml = YAML.replace("shared_by: session.subject}", f'shared_by: "{key}"}}')
    async with served(policy_from(yaml, PROTO), tmp_path / "data") as sidecar:
        await begin(sidecar, "s1", "ann")
        await begin(sidecar, "s2", "Ann", payer="ann")
        await pay(sidecar, 100, "s2")
        await round_after(sidecar, 31)
        assert (await erase(sidecar, "ann")).kept_entities == ["customer", "tenant"]
        assert (await pay(sidecar, 1, "s2")).verdict == VERDICT_DENY
        await assert_intact(sidecar)


async def test_another_sidecar_forgets_the_entity_that_it_remembers(tmp_path, database):
    clock = Clock()
    async with (
        served(firm(), tmp_path / "one", clock, store_url=database) as one,
        served(firm(), tmp_path / "two", clock, store_url=database) as two,
    ):
        await begin(one, "s1", "u1")
        await pay(one, 10)
        await erase(two)
        await begin(two, "s2", "u1")
        # The new entity reaches the very version and size of the old one.
        await pay(two, 99, "s2")
        assert (await pay(one, 50, "s2")).verdict == VERDICT_DENY
        await assert_intact(one)


async def test_verify_passes_when_an_erasure_overtakes_it(sidecar, monkeypatch):
    await round_after(sidecar, 31)
    await begin(sidecar, "s2", "u2")
    check, waiting = verify._Verifier.check_records, ["u2"]

    async def check_then_erase(verifier, reader):
        await check(verifier, reader)
        if waiting:
            await erase(sidecar, waiting.pop())

    monkeypatch.setattr(verify._Verifier, "check_records", check_then_erase)
    await assert_intact(sidecar)
    assert await session_ids(sidecar) == ["s1"]
