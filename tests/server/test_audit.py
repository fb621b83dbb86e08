import json

from google.protobuf.timestamp_pb2 import Timestamp

from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1 import record_pb2
from statelatch.v1.admin_service_pb2 import ListSessionsRequest
from statelatch.v1.agent_service_pb2 import OpenSessionRequest
from statelatch_sidecar.domain.limits import KIB
from tests.server.calls import (
    INVALID,
    assert_intact,
    batch,
    event,
    failure,
    note,
    opening,
    proposal,
    propose,
    records,
    report,
    session,
)


async def diff(sidecar, session_id="s1", **options):
    request = pb.DiffSessionRequest(session_id=session_id, **options)
    return await sidecar.audit.DiffSession(request, metadata=sidecar.admin)


def values(response):
    changes = (difference.change for difference in response.differences)
    return [(c.key or c.field, c.old_json, c.new_json) for c in changes]


async def test_a_record_has_its_diff_cause_source_and_actor(sidecar):
    decision = await propose(sidecar, "pay", {"amount": 30})
    reported = await sidecar.agent.Report(report(decision, {"paid": 30}))
    request = pb.GetRecordRequest(sequence=4)
    record = (await sidecar.audit.GetRecord(request, metadata=sidecar.admin)).record

    assert record == (await records(sidecar))[-1]
    assert (record.source, record.actor, record.action) == (record_pb2.SOURCE_TOOL, "local", "pay")
    assert record.fingerprint_before == decision.fingerprint
    assert record.fingerprint_after == reported.session.fingerprint != decision.fingerprint
    [change] = record.changes
    assert (change.field, change.old_json, change.new_json) == ("paid", "0", "30")
    assert (change.version, change.cause) == (1, "pay.on_success[0]")
    assert json.loads(record.body_json)["shared_versions"] == {"account": 1}


async def test_pages_of_any_size_add_up_to_the_ledger(sidecar):
    await sidecar.agent.Batch(batch(*(proposal("absent") for _ in range(1000))))
    for asked, given in [(0, 100), (7, 7)]:
        request = pb.ListRecordsRequest(page_size=asked)
        page = await sidecar.audit.ListRecords(request, metadata=sidecar.admin)
        assert len(page.records) == given and page.next_page_token
    for page_size in (167, 2**32 - 1):
        found = await records(sidecar, page_size=page_size)
        assert [record.sequence for record in found] == list(range(1, 1003))
    verified = await assert_intact(sidecar)
    assert (verified.record_count, verified.derived_count) == (1002, 1001)
    assert verified.heads[0].hash == found[-1].hash


async def test_a_diff_spans_two_records_or_two_times(sidecar):
    start_s = sidecar.clock() // 1_000_000
    for key, text in [("a", "1"), ("a", "2"), ("b", "1"), ("a", "3")]:  # 3 to 6
        sidecar.clock.advance(10)
        await sidecar.agent.SendEvent(note(key, text))
    sidecar.clock.advance(10)
    await sidecar.agent.SendEvent(event("forget", {"key": "b", "text": ""}))

    by_record = await diff(sidecar, start={"number": 3}, end={"number": 5})
    assert values(by_record) == [("a", '"1"', '"2"'), ("b", "", '"1"')]
    assert [each.written_by.sequence for each in by_record.differences] == [4, 5]
    start, end = ({"time": Timestamp(seconds=start_s + s)} for s in (10, 39))
    assert await diff(sidecar, start=start, end=end) == by_record

    since = await diff(sidecar, start={"number": 3})
    assert values(since) == [("a", '"1"', '"3"')]
    assert since.fingerprint_after == (await session(sidecar)).fingerprint


async def test_a_diff_shows_what_others_wrote_to_a_shared_entity_and_no_more(sidecar):
    for session_id, subject in [("s2", "u1"), ("s3", "u2")]:
        await sidecar.agent.OpenSession(opening(session_id, subject))
        decision = await propose(sidecar, "pay", {"amount": 5}, session_id)
        await sidecar.agent.Report(report(decision, {"paid": 5}))
    found = await diff(sidecar)
    assert values(found) == [("spent", "0", "5")]
    assert found.differences[0].written_by.session_id == "s2"


async def test_the_pages_of_a_diff_agree_while_the_session_goes_on(sidecar):
    async def write(letter):
        for key in "abcde":
            await sidecar.agent.SendEvent(note(key, letter * 200 * KIB))

    await write("x")
    await write("y")
    page = await diff(sidecar, start={"number": 7})
    assert page.next_page_token
    found = values(page)
    await write("z")
    while page.next_page_token:
        page = await diff(sidecar, start={"number": 7}, page_token=page.next_page_token)
        found += values(page)
    assert [(key, old[1], new[1]) for key, old, new in found] == [(k, "x", "y") for k in "abcde"]


async def test_each_wrong_call_fails_with_its_code_and_reason(sidecar):
    audit, no_record = sidecar.audit, ("NOT_FOUND", "RECORD_NOT_FOUND")
    backwards = {"start": {"number": 2}, "end": {"number": 1}}
    for rpc, request, expected in [
        (audit.GetRecord, pb.GetRecordRequest(), no_record),
        (audit.GetRecord, pb.GetRecordRequest(sequence=2**64 - 1), no_record),
        (audit.GetRecord, pb.GetRecordRequest(chain=2, sequence=1), no_record),
        (audit.ListRecords, pb.ListRecordsRequest(page_token="?"), INVALID),
        (audit.ListRecords, pb.ListRecordsRequest(filter={"session_id": "\0"}), INVALID),
        (audit.DiffSession, pb.DiffSessionRequest(), INVALID),
        (audit.DiffSession, pb.DiffSessionRequest(session_id="s1", page_token="?"), INVALID),
        (audit.DiffSession, pb.DiffSessionRequest(session_id="s1", **backwards), INVALID),
        (
            audit.DiffSession,
            pb.DiffSessionRequest(session_id="absent"),
            ("NOT_FOUND", "SESSION_NOT_FOUND"),
        ),
    ]:
        assert await failure(rpc(request, metadata=sidecar.admin)) == expected, request


async def test_an_auditor_finds_the_sessions_that_an_admin_lists(sidecar):
    for name in "abc":
        await sidecar.agent.OpenSession(OpenSessionRequest(session_id=name, subject="sought"))
    asked = {"subject": "sought", "page_size": 2}
    found = await sidecar.audit.FindSessions(
        pb.FindSessionsRequest(**asked), metadata=sidecar.admin
    )
    listed = await sidecar.administer.ListSessions(
        ListSessionsRequest(**asked), metadata=sidecar.admin
    )
    assert len(found.sessions) == 2 and not found.sessions[0].entities
    assert (found.sessions, found.next_page_token) == (listed.sessions, listed.next_page_token)


async def test_the_status_names_a_policy_that_can_be_read_and_the_last_check(sidecar):
    async def status():
        return await sidecar.audit.GetStatus(pb.GetStatusRequest(), metadata=sidecar.admin)

    def policy(version):
        request = pb.GetRecordRequest(policy_version=version)
        return sidecar.audit.GetRecord(request, metadata=sidecar.admin)

    before = await status()
    assert not (before.agent_paused or before.circuits or before.HasField("last_verification"))
    body = json.loads((await policy(before.policy_version)).record.body_json)
    assert body["policy"]["yaml"] == sidecar.runtime.policy.text.yaml
    assert await failure(policy("absent")) == ("NOT_FOUND", "RECORD_NOT_FOUND")

    found = await sidecar.audit.VerifyLedger(pb.VerifyLedgerRequest(), metadata=sidecar.admin)
    last = (await status()).last_verification
    assert (last.actor, last.result) == ("admin", found) and last.time.seconds
