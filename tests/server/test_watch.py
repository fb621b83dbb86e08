import asyncio
import base64
import random
import shutil
import tracemalloc

import grpc
import pytest

from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch_sidecar.domain.limits import KIB, MIB
from statelatch_sidecar.ledger import pages
from statelatch_sidecar.server.audit import records as server_records
from statelatch_sidecar.server.audit import single_flight, streaming
from tests.server.calls import (
    INVALID,
    batch,
    note,
    opening,
    proposal,
    propose,
    records,
    report,
    shop,
    take,
    watching,
)
from tests.support.policies import policy_from
from tests.support.sidecars import served


def watch(sidecar, *arguments, **options):
    return sidecar.audit.WatchRecords(watching(*arguments, **options), metadata=sidecar.admin)


def sequences(found):
    return [record.sequence for record in found]


async def refusal(stream):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await stream.read()
    return raised.value.code().name, raised.value.trailing_metadata()["statelatch-reason"]


async def test_a_stream_gives_the_past_then_the_present_and_resumes_after_a_restart(data):
    async with served(shop(), data) as sidecar:
        await sidecar.agent.OpenSession(opening())
        stream = watch(sidecar)
        past, _ = await take(stream, 2)
        await propose(sidecar)
        present, cursor = await take(stream, 1)
        stream.cancel()
        await propose(sidecar)
    async with served(shop(), data) as sidecar:
        missed, _ = await take(watch(sidecar, cursor), 1)
        assert past + present + missed == await records(sidecar)


async def test_a_stream_beside_many_writers_has_no_gap(sidecar):
    async def write():
        for _ in range(30):
            await propose(sidecar, "absent")

    (found, _), *_ = await asyncio.gather(take(watch(sidecar), 602), *(write() for _ in range(20)))
    assert sequences(found) == list(range(1, 603))


async def test_from_now_skips_the_past(sidecar):
    stream = watch(sidecar, from_now=True)
    assert not (await stream.read()).records
    await propose(sidecar)
    assert sequences((await take(stream, 1))[0]) == [3]


async def test_each_filter_selects_its_records_in_a_stream_and_in_a_list(sidecar):
    await sidecar.agent.OpenSession(opening("s2"))  # 3
    paid = await propose(sidecar, "pay", {"amount": 1}, "s2")  # 4
    await sidecar.agent.Report(report(paid, {"paid": 1}))  # 5
    await propose(sidecar, "absent")  # 6
    await sidecar.agent.SendEvent(note("a", "b"))  # 7
    await propose(sidecar, "ask")  # 8
    await sidecar.agent.OpenSession(opening("s3", "u2"))  # 9
    await propose(sidecar, "pay", {"amount": 1}, "s3")  # 10
    for wanted, expected in [
        ({"session_id": "s1"}, [2, 6, 7, 8]),
        ({"session_id": "s1", "include_shared": True}, [2, 4, 6, 7, 8]),
        ({"decision_id": paid.decision_id}, [4, 5]),
        ({"kinds": ["RECORD_KIND_POLICY", "RECORD_KIND_EVENT"]}, [1, 7]),
        ({"verdicts": ["VERDICT_DENY", "VERDICT_REVIEW"]}, [6, 8]),
        ({"fields": ["notes"]}, [5, 7]),
        ({"fields": ["notes.texts", "account.spent"]}, [4, 7, 10]),
        ({"session_id": "s2", "verdicts": ["VERDICT_ALLOW"]}, [4]),
    ]:
        assert sequences((await take(watch(sidecar, **wanted), 1))[0]) == expected, wanted
        assert sequences(await records(sidecar, page_size=1, **wanted)) == expected, wanted


async def test_an_idle_stream_sends_cursors_that_pass_what_did_not_match(sidecar, monkeypatch):
    monkeypatch.setattr(streaming, "HEARTBEAT_INTERVAL_S", 0.02)
    stream = watch(sidecar, session_id="quiet")
    first, idle = await stream.read(), await stream.read()
    assert idle == first and first.cursor and not first.records
    await propose(sidecar)
    while (later := await stream.read()) == first:
        pass
    await propose(sidecar)
    assert sequences((await take(watch(sidecar, later.cursor), 1))[0]) == [4]


async def test_a_cursor_fails_on_a_ledger_that_was_restored_or_is_another(data, tmp_path):
    async with served(shop(), data) as sidecar:
        await sidecar.agent.OpenSession(opening())
    backup = shutil.copytree(data, tmp_path / "backup")
    async with served(shop(), data) as sidecar:
        await propose(sidecar)
        _, cursor = await take(watch(sidecar), 3)
    for folder in (backup, tmp_path / "other"):
        async with served(shop(), folder) as sidecar:
            for session_id in ("shorter", "as long", "longer"):
                refused = await refusal(watch(sidecar, cursor))
                assert refused == ("FAILED_PRECONDITION", "LEDGER_DIVERGED")
                await sidecar.agent.OpenSession(opening(session_id))


async def test_a_garbled_cursor_or_filter_is_an_invalid_request(sidecar):
    cursor = (await watch(sidecar).read()).cursor
    huge = base64.urlsafe_b64encode(b"\x91\x93\x01\xcf" + b"\xff" * 8 + b"\xc4\x00").decode()
    garbage = ["?", "游标", "AAAA", "kA==", huge, *(cursor[:n] for n in range(1, len(cursor)))]
    streams = [watch(sidecar, text) for text in garbage]
    for stream in [*streams, watch(sidecar, kinds=[0]), watch(sidecar, verdicts=[99])]:
        assert await refusal(stream) == INVALID


async def test_a_record_too_large_for_a_client_does_not_end_its_stream(data):
    yaml = """
    entities: {page: {type: t.Page}}
    initial: open
    states: {open: {actions: [read]}}
    actions:
      read: {on_success: [{set: {page.text: result}}]}
    """
    async with served(policy_from(yaml, "message Page { string text = 1; }"), data) as sidecar:
        await sidecar.agent.OpenSession(opening())
        for letter in "ab":
            await sidecar.agent.Report(report(await propose(sidecar, "read"), letter * 1000 * KIB))
        await propose(sidecar, "read")
        found, _ = await take(watch(sidecar), 7)
        assert sequences(found) == list(range(1, 8))
        assert found[5].body_omitted and found[5].hash and not found[6].body_omitted

        roomy = [("grpc.max_receive_message_length", -1)]
        async with grpc.aio.insecure_channel(sidecar.address, roomy) as channel:
            request = pb.GetRecordRequest(sequence=6)
            whole = await AuditServiceStub(channel).GetRecord(request, metadata=sidecar.admin)
        assert whole.record.changes[0].new_json.count("b") == 1000 * KIB


async def test_a_stalled_subscriber_costs_nothing_and_then_misses_nothing(sidecar, monkeypatch):
    read_page, read_up_to = pages.read_page, []

    async def noting(*arguments):
        page = await read_page(*arguments)
        read_up_to.append(page.end[1].sequence)
        return page

    async def decide_five_mib():
        text = base64.b64encode(random.Random(0).randbytes(96 * KIB)).decode()
        refused = [proposal("absent", {"text": text}) for _ in range(20)]
        await sidecar.agent.Batch(batch(*refused))

    monkeypatch.setattr(pages, "read_page", noting)
    # A window that does not grow, so that the stream is known to be full early on.
    async with grpc.aio.insecure_channel(sidecar.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        stream = AuditServiceStub(channel).WatchRecords(watching(), metadata=sidecar.admin)
        found, _ = await take(stream, 2)
        tracemalloc.start()
        try:
            for _ in range(4):
                await decide_five_mib()
            stalled_at, (before_bytes, _) = read_up_to[-1], tracemalloc.get_traced_memory()
            for _ in range(8):
                await decide_five_mib()
            after_bytes, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()

        assert read_up_to[-1] == stalled_at < 80
        assert after_bytes - before_bytes < 8 * MIB
        if not sidecar.runtime.store.shared:
            assert (sidecar.data / "ledger.db-wal").stat().st_size < 20 * MIB
            assert (sidecar.data / "ledger.db").stat().st_size > 21 * MIB
        found += (await take(stream, 240))[0]
    assert sequences(found) == list(range(1, 243))


async def test_subscribers_at_one_place_share_each_page_and_miss_nothing(sidecar, monkeypatch):
    for_page, shown = server_records.for_page, []

    def noting(entry, *others):
        shown.append(entry.number)
        return for_page(entry, *others)

    monkeypatch.setattr(single_flight, "KEPT_S", 600)
    monkeypatch.setattr(server_records, "for_page", noting)
    streams = [sidecar.audit.WatchRecords(watching(), metadata=sidecar.admin) for _ in range(5)]
    for stream in streams:
        assert sequences((await take(stream, 2))[0]) == [1, 2]
    streams.pop().cancel()
    for number in range(3, 8):
        await sidecar.agent.Propose(proposal())
        for stream in streams:
            assert sequences((await take(stream, 1))[0]) == [number]
    assert shown == list(range(1, 8))
