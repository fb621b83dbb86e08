import hashlib
import uuid

import zstandard

from statelatch_sidecar.ledger.compression import DICTIONARY, compressed, decompressed
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime.clock import system_clock
from tests.runtime.retention.calls import sql
from tests.server.calls import batch, event, opening, proposal, records, report, shop
from tests.support import ROOT
from tests.support.sidecars import served

# Of the first release, for the same work.
FORMAT_1_BYTES_A_STEP = 6590


def test_the_dictionary_is_part_of_the_format():
    digest = "4ba324cc1dbbaee6b94e00975fc767678bfd6660701306b86f5ab17e1be4b904"
    assert hashlib.sha256(DICTIONARY).hexdigest() == digest


def test_a_damaged_frame_never_raises():
    frame = compressed(b'{"kind":"decision","actor":"someone"}')
    for place in range(len(frame)):
        for byte in (0, 0x7F, 0xE0, 0xFF):
            assert isinstance(
                decompressed(frame[:place] + bytes([byte]) + frame[place + 1 :]), bytes
            )
    assert decompressed(frame + b" ") == frame + b" "


async def test_each_record_is_a_frame_of_its_own_and_hashed_uncompressed(tmp_path, store_url):
    async with served(shop(), tmp_path / "data", store_url=store_url) as sidecar:
        await sidecar.agent.OpenSession(opening())
        streamed = (await records(sidecar))[1]
        query = "SELECT header, salt, body FROM {}records WHERE sequence = 2"
        [(header, salt, body)] = sql(sidecar, store_url, query)
    zstd = zstandard.ZstdDecompressor(zstandard.ZstdCompressionDict(DICTIONARY))
    assert zstd.decompress(header) == streamed.header
    assert hashlib.sha256(streamed.header).digest() == streamed.hash
    assert hashlib.sha256(salt + zstd.decompress(body)).hexdigest().encode() in streamed.header


async def test_a_proposal_and_its_report_take_under_half_of_what_format_1_did(tmp_path):
    policy, data = load_policy(ROOT / "benchmarks" / "policy.yaml", {}), tmp_path / "data"
    ids, rounds = [uuid.uuid4().hex for _ in range(100)], 6
    shown = {"prices_cents": {"123456": 5}, "last_order_id": ""}
    async with served(policy, data, system_clock) as sidecar:

        async def for_each(requests):
            return (await sidecar.agent.Batch(batch(*requests))).results

        async def stored_bytes():
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return (await sidecar.runtime.store.reader.fetch(query))[0][0]

        await for_each(opening(id_, f"of-{id_}") for id_ in ids)
        await for_each(event("prices_shown", shown, id_) for id_ in ids)
        before_bytes, order = await stored_bytes(), {"product_id": "123456", "quantity": 2}
        for _ in range(rounds):
            decisions = [
                r.propose.decision for r in await for_each(proposal("buy", order, i) for i in ids)
            ]
            assert all(decision.HasField("grant") for decision in decisions)
            await for_each(
                report(d, {"order_id": d.decision_id, "total_cents": 10}) for d in decisions
            )
        grown_bytes = await stored_bytes() - before_bytes
        assert grown_bytes / (rounds * len(ids)) < 0.45 * FORMAT_1_BYTES_A_STEP
