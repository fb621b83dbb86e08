import grpc
import pytest

from statelatch.v1.admin_service_pb2 import CreateBackupRequest
from statelatch.v1.decision_pb2 import OUTCOME_FAILED, REASON_BUSY, VERDICT_ALLOW, VERDICT_DENY
from statelatch.v1.record_pb2 import RECORD_KIND_ERASURE
from statelatch_sidecar.ledger.verifying import verify
from statelatch_sidecar.runtime.backups import BackupSchedule
from statelatch_sidecar.runtime.retention.archive_erasure import ArchiveFolder
from statelatch_sidecar.runtime.retention.schedule import DAY_US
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
    entity,
    event,
    failure,
    note,
    opening,
    proposal,
    propose,
    records,
    report,
)
from tests.server.people import list_holds, release, resolve
from tests.support.policies import policy_from
from tests.support.sidecars import Clock, served
from tests.support.waiting import becomes

PERSON = "ada.quillfeather"
PERSONAL = (PERSON, "my-own-nickname", "my-own-message", "my-own-note", "my-own-street")
LOCKING = """\
  claim:
    guards: [{name: free, require: "!('prize' in tenant.codes)"}]
    on_success: [{set: {"tenant.codes['prize']": "'taken'"}}]
  finish:
"""


async def leave_traces(sidecar, session_id):
    await begin(sidecar, session_id, PERSON, nickname="my-own-nickname")
    await sidecar.agent.SendEvent(event("user_message", {"text": "my-own-message"}, session_id))
    await sidecar.agent.SendEvent(note("my-own-note", "my-own-note " * 900, session_id))
    # From the second time on, these change nothing.
    await amend(sidecar, "customer", PERSON, address="my-own-street")
    await amend(sidecar, "member", f"acme/{PERSON}", address="my-own-street")
    await pay(sidecar, 30, session_id)


async def test_nothing_of_the_person_is_left_in_the_store_or_the_archives(sidecar, store_url):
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
    emptied = [line["number"] for line in archived(archives_of(sidecar)) if not line["body"]]
    assert emptied == list(range(3, 18)) and erased.archived_record_count == len(emptied)
    await assert_intact(sidecar)
    await round_after(sidecar, 31)
    assert not await traces(sidecar, store_url, *PERSONAL)


async def test_one_session_goes_and_its_subject_keeps_its_limits(sidecar, store_url):
    await leave_traces(sidecar, "own")
    await round_after(sidecar, 31)
    await begin(sidecar, "later", PERSON)
    await pay(sidecar, 30, "own")
    await propose(sidecar, "forbidden", {}, "own")

    erased = await erase(sidecar, session_id="own")
    assert (erased.session_count, erased.record_count, erased.archived_record_count) == (1, 4, 5)
    assert erased.kept_entities == ["customer", "member", "tenant"]
    assert await traces(sidecar, store_url, *PERSONAL) == {PERSON, "my-own-street"}
    assert (await erase(sidecar, session_id="own")).ByteSize() == 0
    # The strike of the erased session still counts, so this is the second.
    assert (await pay(sidecar, 41, "later")).held
    await assert_intact(sidecar)

    await round_after(sidecar, 1)
    await erase(sidecar, PERSON)
    assert not await traces(sidecar, store_url, *PERSONAL)
    await assert_intact(sidecar)
    await round_after(sidecar, 31)


async def test_a_session_with_no_subject_can_be_erased(tmp_path, store_url):
    policy = policy_from("initial: open\nstates: {open: {}}\nactions: {}")
    async with served(policy, tmp_path / "data", store_url=store_url) as sidecar:
        await sidecar.agent.OpenSession(opening("s1", ""))
        await sidecar.agent.SendEvent(event("user_message", {"text": "my-own-message"}))
        await round_after(sidecar, 1)
        assert (await erase(sidecar, session_id="s1")).archived_record_count == 2
        assert not await traces(sidecar, store_url, "my-own-message")
        await assert_intact(sidecar)


async def test_a_session_that_holds_its_subject_is_released_first(sidecar):
    for _ in range(2):
        await propose(sidecar, "forbidden")
    assert (await failure(erase(sidecar, session_id="s1")))[1] == "CHANGE_REFUSED"
    [listed] = (await list_holds(sidecar)).holds
    await release(sidecar, listed.hold.hold_id)
    assert (await erase(sidecar, session_id="s1")).session_count == 1


async def test_another_person_who_had_the_sessions_id_stays_in_the_archives(sidecar, store_url):
    await sidecar.agent.SendEvent(note("a", "another's-note"))
    await close(sidecar)
    await round_after(sidecar, 31, finished_days=1)
    await leave_traces(sidecar, "s1")
    await round_after(sidecar, 1)
    await erase(sidecar, PERSON)
    assert await traces(sidecar, store_url, *PERSONAL, "another's-note") == {"another's-note"}


async def test_the_backups_that_still_have_the_person_are_named(tmp_path):
    schedule = BackupSchedule(tmp_path / "backups", 3650 * DAY_US, 9)
    async with served(firm(), tmp_path / "data", backup_schedule=schedule) as sidecar:

        async def backup(name):
            request = CreateBackupRequest(request_id=name)
            return (await sidecar.administer.CreateBackup(request, metadata=sidecar.admin)).folder

        await backup("before")
        await amend(sidecar, "customer", PERSON, used=0)
        corrected = await backup("corrected")
        await leave_traces(sidecar, "own")
        whole = await backup("whole")
        assert (await erase(sidecar, session_id="own")).backups == [whole]
        assert (await erase(sidecar, PERSON)).backups == [corrected, whole]
        await backup("after")
        assert (await erase(sidecar, PERSON)).backups == [corrected, whole]


async def test_a_damaged_archive_is_named_and_nothing_is_erased(sidecar):
    await round_after(sidecar, 1)
    [path] = archives_of(sidecar).iterdir()
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(grpc.aio.AioRpcError, match=f"{path.name} is damaged"):
        await erase(sidecar)
    assert await session_ids(sidecar) == ["s1"]


async def test_a_draft_that_a_crash_left_is_removed(sidecar, store_url):
    await round_after(sidecar, 1)
    (archives_of(sidecar) / ".draft-archive-left").write_text(PERSON)
    await erase(sidecar, PERSON)
    assert not await traces(sidecar, store_url, PERSON)


async def until_gone(sidecar, store_url):
    await becomes(lambda: traces(sidecar, store_url, *PERSONAL), set())


async def test_the_next_start_finishes_an_erasure_that_was_cut_short(tmp_path, monkeypatch):
    async def full_disk(*_):
        raise OSError("No space left on device")

    clock = Clock()
    with monkeypatch.context() as patched:
        patched.setattr(ArchiveFolder, "follow", full_disk)
        async with served(firm(), tmp_path / "data", clock) as sidecar:
            await leave_traces(sidecar, "own")
            await round_after(sidecar, 1)
            assert await failure(erase(sidecar, PERSON)) == ("UNAVAILABLE", "STORE_FAILED")
            assert await traces(sidecar, "", PERSON, in_archives=False)
    async with served(firm(), tmp_path / "data", clock) as sidecar:
        await until_gone(sidecar, "")
        await assert_intact(sidecar)
    assert not sidecar.runtime.store.needs_wipe


async def test_the_archives_of_another_sidecar_follow(tmp_path, database):
    clock = Clock()
    async with (
        served(firm(), tmp_path / "one", clock, store_url=database) as one,
        served(firm(), tmp_path / "two", clock, store_url=database) as two,
    ):
        await leave_traces(one, "own")
        await round_after(one, 31)
        await erase(two, PERSON)
        await until_gone(one, database)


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


async def test_a_map_key_that_was_only_locked_leaves_with_the_residue(tmp_path, store_url):
    locking = LOCKING.replace("'prize'", "session.subject")
    yaml = YAML.replace("  finish:\n", locking).replace("[look,", "[claim, look,")
    async with served(policy_from(yaml, PROTO), tmp_path / "data", store_url=store_url) as sidecar:
        await begin(sidecar, "s1", PERSON)
        await sidecar.agent.Report(report(await propose(sidecar, "claim"), error="declined"))
        assert (await erase(sidecar, PERSON)).kept_entities == ["tenant"]
        await assert_intact(sidecar)
        await round_after(sidecar, 31)
        await sidecar.runtime.store.wipe(sidecar.runtime.transactions.lock)
        assert not await traces(sidecar, store_url, PERSON)
        await assert_intact(sidecar)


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


async def test_no_lock_outlasts_the_session_that_took_it(tmp_path, store_url):
    yaml = YAML.replace("  finish:\n", LOCKING).replace("[look,", "[claim, look,")
    async with served(policy_from(yaml, PROTO), tmp_path / "data", store_url=store_url) as sidecar:
        for name in ("s1", "s2"):
            await begin(sidecar, name, name)
        locking = await propose(sidecar, "claim")
        await sidecar.agent.Report(report(locking, unknown="?"))
        await close(sidecar)
        await round_after(sidecar, 31, finished_days=1)
        for target in ({"subject": "s1"}, {"session_id": "s1"}):
            assert (await failure(erase(sidecar, **target)))[1] == "CHANGE_REFUSED"
        assert (await propose(sidecar, "claim", {}, "s2")).reason == REASON_BUSY

        [listed] = (await list_holds(sidecar)).holds
        await release(sidecar, listed.hold.hold_id, outcome=OUTCOME_FAILED)
        await erase(sidecar, "s1")
        assert (await propose(sidecar, "claim", {}, "s2")).verdict == VERDICT_ALLOW
        await assert_intact(sidecar)


async def test_a_repeat_or_a_stranger_writes_nothing(sidecar):
    await round_after(sidecar, 1)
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
