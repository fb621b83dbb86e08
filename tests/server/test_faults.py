import asyncio
import sqlite3

import grpc
import pytest

from statelatch.v1 import decision_pb2 as d
from statelatch_sidecar.domain.limits import KIB
from statelatch_sidecar.runtime import commit_batch
from tests.server.calls import (
    DEADLINE_S,
    Writer,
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
    session,
    shop,
    until,
)
from tests.support.sidecars import served

PAY = ("pay", {"amount": 30}, "s1", "r1")
STORE_FAILED = ("UNAVAILABLE", "STORE_FAILED")
# tests/runtime/fleet has the faults of PostgreSQL.
ON_SQLITE = pytest.mark.parametrize("store_url", [""])


async def assert_pays_once(sidecar):
    decision = await propose(sidecar, *PAY)
    assert decision.HasField("grant")
    assert await entity(sidecar, "account") == {"spent": 30}
    await assert_intact(sidecar)
    return decision


@ON_SQLITE
async def test_a_full_database_fails_the_call_changes_nothing_and_recovers(sidecar):
    before, writer = await session(sidecar), sidecar.runtime.store.own
    await writer.fetch("PRAGMA max_page_count = 1")
    calls = batch(proposal(*PAY), note("a", "x" * 100 * KIB), opening("s2"))
    for _ in range(2):
        assert await failure(sidecar.agent.Batch(calls)) == STORE_FAILED
        assert await session(sidecar) == before
    assert len(await records(sidecar)) == 2

    await writer.fetch("PRAGMA max_page_count = 1000000")
    assert not (await assert_pays_once(sidecar)).duplicate


@ON_SQLITE
async def test_a_grant_is_never_read_from_a_transaction_that_could_not_end(sidecar, monkeypatch):
    def fail():
        raise sqlite3.OperationalError("disk I/O error")

    writer = Writer(sidecar)
    with monkeypatch.context() as patch:
        for method in ("commit", "rollback"):
            patch.setattr(writer, method, fail)
        for _ in range(2):
            assert await failure(sidecar.agent.Propose(proposal(*PAY))) == STORE_FAILED
    assert not (await assert_pays_once(sidecar)).duplicate


async def test_nothing_is_answered_or_shown_before_it_is_committed(sidecar):
    with paused_commit(sidecar) as reached:
        call = sidecar.agent.Propose(proposal(*PAY))
        await reached.wait()
        assert len(await records(sidecar)) == 2 and not call.done()
    assert (await call).decision.HasField("grant")


async def test_a_deadline_in_mid_commit_harms_nothing(sidecar):
    with paused_commit(sidecar) as reached:
        call = sidecar.agent.Propose(proposal(*PAY), timeout=DEADLINE_S)
        await reached.wait()
        other = sidecar.agent.Propose(proposal())
        assert await call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert (await other).decision.verdict == d.VERDICT_ALLOW
    assert (await assert_pays_once(sidecar)).duplicate


async def test_a_caller_that_leaves_while_waiting_gets_no_grant(sidecar):
    jobs = sidecar.runtime.queue._jobs
    with paused_commit(sidecar) as reached:
        first = sidecar.agent.Propose(proposal())
        await reached.wait()
        leaving = sidecar.agent.Propose(proposal(*PAY))
        await until(lambda: jobs)
        leaving.cancel()
        await until(jobs[0].answers.cancelled)
    assert (await first).decision.HasField("grant")
    assert not (await assert_pays_once(sidecar)).duplicate


async def test_a_fault_fails_its_own_call_alone_and_its_text_goes_nowhere(
    sidecar, monkeypatch, caplog
):
    seal, secret = commit_batch.seal, "914277"

    def faulty(record, *others):
        if record.header.action == "finish":
            raise ValueError(secret)
        return seal(record, *others)

    monkeypatch.setattr(commit_batch, "seal", faulty)
    await sidecar.agent.OpenSession(opening("s2"))
    with paused_commit(sidecar) as reached:
        first = sidecar.agent.Propose(proposal())
        await reached.wait()
        sound = sidecar.agent.Propose(proposal(*PAY))
        broken = sidecar.agent.Propose(proposal("finish", session_id="s2"))
        await until(lambda: sidecar.runtime.queue._waiting_commands == 2)
    assert await failure(broken) == ("INTERNAL", "INTERNAL")
    await asyncio.gather(first, sound)
    assert (await assert_pays_once(sidecar)).duplicate
    assert "ValueError" in caplog.text and secret not in caplog.text + await broken.details()


async def test_a_stop_answers_the_calls_in_flight_and_refuses_new_ones(data):
    async with served(shop(), data) as sidecar:
        await sidecar.agent.OpenSession(opening())
        with paused_commit(sidecar) as reached:
            call = sidecar.agent.Propose(proposal(*PAY))
            await reached.wait()
            stopping = asyncio.create_task(sidecar.runtime.stop())
            refused = await failure(sidecar.agent.Propose(proposal()))
        await stopping
        assert refused == ("UNAVAILABLE", "SHUTTING_DOWN")
        assert (await call).decision.HasField("grant")
