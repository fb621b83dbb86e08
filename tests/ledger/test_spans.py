"""A large shared entity is loaded by key, and every answer is as if it had been loaded whole."""

import contextlib
import json
import os
import random
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import REASON_GUARD_FAILED, VERDICT_ALLOW, VERDICT_DENY
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE
from statelatch_sidecar.domain import limits
from statelatch_sidecar.ledger import cache, spans
from statelatch_sidecar.ledger.verifying import rebuilt
from statelatch_sidecar.runtime import commit_batch
from tests.runtime.retention.calls import amend, round_after, sql
from tests.server.calls import assert_intact, batch, failure, opening, proposal, propose, report
from tests.server.people import get_entity
from tests.support.policies import policy_from
from tests.support.sidecars import Clock, served

PROTO = """
message Shop { map<string, bool> refunded = 1; map<string, int64> used = 2; int64 total = 3; }
message Order { string id = 1; }
message Orders { repeated string ids = 1; }
"""
YAML = """
entities: {shop: {type: t.Shop, shared_by: "'all'"}}
initial: open
states: {open: {actions: [refund, undo, spend, count, clear, reopen]}}
limits: {strikes: 1000, corrections: 1000}
actions:
  refund:
    params: t.Order
    guards: [{name: once, require: "!(params.id in shop.refunded)"}]
    on_success: [{set: {"shop.refunded[params.id]": "true"}}]
  undo:
    params: t.Order
    on_success: [{delete: ["shop.refunded[params.id]"]}]
  spend:
    params: t.Order
    guards: [{name: few, require: "shop.used[?params.id].orValue(0) < 2"}]
    reserve: {"shop.used[params.id]": "1", shop.total: "1"}
  count:
    guards: [{name: even, require: "size(shop.refunded) % 2 == 0"}]
  reopen:
    params: t.Orders
    guards: [{name: refunded, require: "params.ids.all(id, id in shop.refunded)"}]
    on_success: [{for_each: {id: params.ids}, delete: ["shop.refunded[id]"]}]
  clear:
    on_success: [{delete: [shop.refunded]}]
"""


def shop():
    return policy_from(YAML, PROTO)


@pytest.fixture
def rows_read(monkeypatch):
    """The number of rows in each read of a large entity."""
    counts, real = [], spans._with_rows

    def counted(entity, wanted, rows):
        counts.append(len(rows))
        return real(entity, wanted, rows)

    monkeypatch.setattr(spans, "_with_rows", counted)
    return counts


async def fill(data, store_url):
    async with served(shop(), data, store_url=store_url) as sidecar:
        for name in ("s1", "s2"):
            await sidecar.agent.OpenSession(opening(name))
        refunded = {f"order-{number}": True for number in range(2000)}
        await amend(sidecar, "shop", "all", refunded=refunded, total=7)


async def test_a_call_reads_only_its_own_entries(tmp_path, store_url, rows_read):
    await fill(tmp_path / "data", store_url)
    async with served(shop(), tmp_path / "data", store_url=store_url) as sidecar:
        rows_read.clear()
        assert (await propose(sidecar, "refund", {"id": "order-7"})).verdict == VERDICT_DENY
        settled = report(await propose(sidecar, "refund", {"id": "new"}))
        settled.entity_view = ENTITY_VIEW_NONE
        await sidecar.agent.Report(settled)
        again = (proposal("refund", {"id": id_}, "s2") for id_ in ("new", "order-8", "other"))
        results = (await sidecar.agent.Batch(batch(*again))).results
        verdicts = [result.propose.decision.verdict for result in results]
        assert verdicts == [VERDICT_DENY, VERDICT_DENY, VERDICT_ALLOW]
        assert sum(rows_read) == 3

        whole = json.loads((await get_entity(sidecar, "shop", shared_key="all")).entity.value_json)
        assert (len(whole["refunded"]), whole["total"]) == (2001, 7)
        await round_after(sidecar, 31)
        await assert_intact(sidecar)


async def test_a_loop_over_many_keys_is_not_started_again_for_each(
    tmp_path, store_url, rows_read, monkeypatch
):
    await fill(tmp_path / "data", store_url)
    ids, deciding = [f"order-{number}" for number in range(300)], Mock(wraps=commit_batch.decide)
    async with served(shop(), tmp_path / "data", store_url=store_url) as sidecar:
        monkeypatch.setattr(commit_batch, "decide", deciding)
        assert (await propose(sidecar, "reopen", {"ids": [*ids, "none"]})).verdict == VERDICT_DENY
        assert deciding.call_count < 10 and sum(rows_read) < 1000
        await sidecar.agent.Report(report(await propose(sidecar, "reopen", {"ids": ids})))
        assert (await propose(sidecar, "refund", {"id": ids[-1]})).verdict == VERDICT_ALLOW
        await assert_intact(sidecar)


async def test_a_map_that_format_1_did_not_count_is_counted_at_its_next_write(
    tmp_path, monkeypatch, rows_read
):
    def add_uncounted(batch, record, add=commit_batch.CommitBatch.add):
        metas = tuple(replace(meta, entry_counts={}) for meta in record.body.metas)
        return add(batch, replace(record, body=replace(record.body, metas=metas)))

    with monkeypatch.context() as patched:
        patched.setattr(commit_batch.CommitBatch, "add", add_uncounted)
        await fill(tmp_path / "data", "")
    async with served(shop(), tmp_path / "data") as sidecar:
        await sidecar.agent.Report(report(await propose(sidecar, "refund", {"id": "new"})))
    assert not rows_read
    async with served(shop(), tmp_path / "data") as sidecar:
        for id_ in ("new", "order-7"):
            assert (await propose(sidecar, "refund", {"id": id_})).verdict == VERDICT_DENY
        assert sum(rows_read) == 3
        assert (await propose(sidecar, "count")).reason == REASON_GUARD_FAILED


async def test_a_reply_leaves_out_the_maps_of_an_entity_past_the_limit(tmp_path, monkeypatch):
    await fill(tmp_path / "data", "")
    monkeypatch.setattr(limits, "ENTITY_BYTES", 10_000)
    async with served(shop(), tmp_path / "data") as sidecar:
        found = await sidecar.agent.GetSession(pb.GetSessionRequest(session_id="s1"))
    entity = found.session.entities["shop"]
    assert json.loads(entity.value_json) == {"total": 7, "used": {}}
    assert entity.omitted_fields == ["refunded"]


async def test_a_lost_entry_shows_when_its_map_is_read_whole(tmp_path, store_url):
    await fill(tmp_path / "data", store_url)
    async with served(shop(), tmp_path / "data", store_url=store_url) as sidecar:
        sql(sidecar, store_url, "DELETE FROM {}state WHERE part LIKE '%order-1999%'")
        assert await failure(sidecar.agent.Propose(proposal("count"))) == (
            "DATA_LOSS",
            "LEDGER_DAMAGED",
        )


async def play(seed, sidecars):
    """Return all that a seeded series of calls is told."""
    pick, told, granted = random.Random(seed), [], {}
    names = [f"s{number}" for number in range(8)]
    for name in names:
        await sidecars[0].agent.OpenSession(opening(name))
    for step in range(60):
        requests = []
        for name in pick.sample(names, pick.randint(1, 6)):
            action = pick.choice(
                ["refund"] * 5 + ["undo", "spend", "spend", "count"] * 2 + ["clear"]
            )
            params = {} if action in ("count", "clear") else {"id": pick.choice("abcdefgh")}
            if decision := granted.pop(name, None):
                requests.append(report(decision, **pick.choice([{}, {}, {"error": "no"}])))
                requests[-1].entity_view = pick.choice([0] + [ENTITY_VIEW_NONE] * 9)
            else:
                requests.append(proposal(action, params, name, f"r{step}"))
        sidecar = sidecars[pick.randrange(2) % len(sidecars)]
        for result in (await sidecar.agent.Batch(batch(*requests))).results:
            assert not result.HasField("error"), result
            decision = result.propose.decision
            told.append((decision.verdict, decision.reason, result.report.outcome))
            if decision.HasField("grant"):
                granted[decision.session_id] = decision
    told.append((await get_entity(sidecars[0], "shop", shared_key="all")).entity)
    await assert_intact(sidecars[0])
    return told


@pytest.mark.parametrize("seed", os.environ.get("SEEDS", "1 2").split())
async def test_loading_by_key_changes_no_answer(seed, tmp_path, store_url, monkeypatch, rows_read):
    async with served(shop(), tmp_path / "whole") as whole:
        expected = await play(seed, [whole])
    assert not rows_read
    for name in ("WHOLE_BYTES", "WHOLE_MARKS"):
        monkeypatch.setattr(spans, name, 0)
    monkeypatch.setattr(cache, "_WORN_COUNT", 3 * (int(seed) % 3))
    monkeypatch.setattr(rebuilt, "CACHE_BYTES", 0)
    async with contextlib.AsyncExitStack() as running:
        clock, names = Clock(), ["one", "two"] if store_url else ["one"]
        starts = (served(shop(), tmp_path / name, clock, store_url=store_url) for name in names)
        sidecars = [await running.enter_async_context(start) for start in starts]
        assert await play(seed, sidecars) == expected
    assert len(rows_read) > 50
