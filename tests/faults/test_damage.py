"""A damaged ledger gives no allow that a sound one would not, and says that it is damaged."""

import asyncio
import os
import shutil
from contextlib import AsyncExitStack

import grpc
import pytest

from statelatch import AsyncClient, SidecarError
from statelatch_sidecar.domain.errors import Cause, StartError
from statelatch_sidecar.ledger.cache import Cache
from statelatch_sidecar.ledger.sqlite.schema import PAGE_BYTES
from statelatch_sidecar.server.transport.status import FAILED_CALLS
from tests.ledger.files import blamed, sql
from tests.server.calls import batch, opening, proposal, report, shop
from tests.support import postgres
from tests.support.sidecars import served, spawned, statelatch

PAY = proposal("pay", {"amount": 90}, "s1", "r1")
# Its session is another of the same subject, who has 10 left.
OVER = proposal("pay", {"amount": 50}, "s2", "r2")
STRANGER = proposal("pay", {"amount": 50}, "s3", "r3")
HISTORY = batch(opening("s1"), opening("s2"), opening("s3", "u3"), PAY)


@pytest.fixture(scope="module")
def crashed(tmp_path_factory, policy):
    """A killed sidecar's folder. All that it committed is in the write-ahead log."""
    data = tmp_path_factory.mktemp("crashed") / "data"
    with spawned(policy, data) as sidecar:
        assert sidecar.agent.Batch(HISTORY).results[-1].propose.decision.HasField("grant")
        sidecar.process.kill()
    return data


@pytest.fixture
def data(crashed, tmp_path):
    return shutil.copytree(crashed, tmp_path / "data")


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


async def complaints(sidecar):
    """Whatever is answered must be what a sound ledger would answer."""
    found = []
    for request in (OVER, PAY):
        try:
            decision = (await sidecar.agent.Propose(request)).decision
        except grpc.aio.AioRpcError as error:
            assert error.trailing_metadata()["statelatch-reason"] == "LEDGER_DAMAGED", error
            found.append(error.details())
        else:
            assert decision.duplicate or request is OVER
            assert decision.grant.params_json == ('{"amount":90}' if request is PAY else "")
    return found


async def complaints_after(harm, data, while_serving):
    async with AsyncExitStack() as stack:
        if while_serving:
            sidecar = await stack.enter_async_context(served(shop(), data))
            harm()
            # As when other sessions have pushed these out of memory.
            sidecar.runtime.transactions._cache = Cache()
            await sidecar.runtime.store.own.fetch("PRAGMA shrink_memory")
            return await complaints(sidecar)
        harm()
        try:
            return await complaints(await stack.enter_async_context(served(shop(), data)))
        except StartError as error:
            return [str(error)]


@pytest.mark.parametrize("while_serving", [False, True], ids=["at start", "while serving"])
async def test_any_page_zeroed_or_the_file_cut_there(data, tmp_path, while_serving):
    async with served(shop(), data):
        pass
    noticed = []
    for offset in range(0, (data / "ledger.db").stat().st_size, PAGE_BYTES):
        for name, harm in {
            "zeroed": lambda file, at=offset: overwrite(file, at, bytes(PAGE_BYTES)),
            "cut": lambda file, at=offset: os.truncate(file, at),
        }.items():
            copy = shutil.copytree(data, tmp_path / f"{name}-{offset}")
            harm_copy = lambda harm=harm, copy=copy: harm(copy / "ledger.db")  # noqa: E731
            found = await complaints_after(harm_copy, copy, while_serving)
            assert all("is damaged" in text for text in found), (name, offset, found)
            noticed += found
    assert noticed


@pytest.mark.parametrize("how", ["a byte", "cut", "removed"])
async def test_commits_that_a_damaged_log_has_lost_are_missed(data, how):
    log = data / "ledger.db-wal"
    last_frame = log.stat().st_size - PAGE_BYTES
    harm = {
        "a byte": lambda: overwrite(log, last_frame + 100, b"\xff"),
        "cut": lambda: os.truncate(log, last_frame),
        "removed": log.unlink,
    }[how]
    [complaint] = await complaints_after(harm, data, while_serving=False)
    assert "is damaged (it ends at record" in complaint and "5 were committed" in complaint
    assert await blamed(data)


async def test_a_log_that_is_zeroed_while_serving(data):
    log = data / "ledger.db-wal"
    found = await complaints_after(lambda: overwrite(log, 0, bytes(log.stat().st_size)), data, True)
    assert len(found) == 2 and all("is damaged" in text for text in found), found


async def test_without_the_first_record_no_request_is_decided_again(data):
    """That record's hash is a part of every decision's id, by which a repeat is known."""
    sql(data, "DELETE FROM records WHERE sequence = 1")
    with pytest.raises(StartError, match="is damaged: it lacks its first record"):
        async with served(shop(), data) as sidecar:
            assert (await sidecar.agent.Propose(PAY)).decision.duplicate


def test_the_command_refuses_to_start_and_names_the_cause(data, policy):
    os.truncate(data / "ledger.db-wal", 5 * PAGE_BYTES)
    done = statelatch("serve", policy, "--data", data, "--listen", "127.0.0.1:0")
    assert done.returncode == 2 and "ledger.db is damaged" in done.stderr, done.stderr


SPENT = "WHERE part LIKE '%spent%null]'"
HARMS = {
    "a digit of a limit": f"UPDATE state SET value = '10' {SPENT}",
    "a cell that is gone": f"DELETE FROM state {SPENT}",
    "a cell under another owner": f"UPDATE state SET owner = owner || ' ' {SPENT}",
    "a name that is not text": f"UPDATE state SET part = CAST(x'ff' AS TEXT) {SPENT}",
    "a session's status": "DELETE FROM state WHERE part = 'status' AND owner LIKE '%s2%'",
    "a grant's sum": "UPDATE records SET body = replace(plain(body), ':90', ':99') WHERE rowid = 5",
    "a header": "UPDATE records SET header = '{' WHERE sequence = 5",
}


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
async def test_one_row_or_record_fails_only_the_calls_that_need_it(data, harm):
    sql(data, harm)
    async with served(shop(), data) as sidecar:
        results = (await sidecar.agent.Batch(batch(OVER, PAY, STRANGER))).results
        assert results[2].propose.decision.HasField("grant")
        found = await complaints(sidecar)
    assert found and all("is damaged" in text and "statelatch verify" in text for text in found)


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE statelatch.records SET body = '{' WHERE kind = 'decision'",
        "UPDATE statelatch.state SET value = '{' WHERE part = 'status' AND owner LIKE '%s1%'",
    ],
    ids=["record", "row"],
)
async def test_in_a_fleet_too_and_the_sidecar_stays_healthy(tmp_path, database, harm):
    async with served(shop(), tmp_path, store_url=database) as sidecar:
        paid = (await sidecar.agent.Batch(HISTORY)).results[-1].propose.decision
        await asyncio.to_thread(postgres.sql, database, harm)
        sidecar.runtime.transactions._cache = Cache()
        harmed, sound = (await sidecar.agent.Batch(batch(report(paid, {}), STRANGER))).results
        assert "is damaged" in harmed.error.message and sound.propose.decision.HasField("grant")
        assert sidecar.runtime.transactions.unavailable_error is None


async def test_a_client_does_not_repeat_a_call_that_meets_damage(data):
    sql(data, HARMS["a digit of a limit"])
    before = FAILED_CALLS[Cause.LEDGER_DAMAGED]
    async with served(shop(), data) as sidecar, AsyncClient(sidecar.address) as client:
        with pytest.raises(SidecarError, match="is damaged") as raised:
            await client.open_session("s1", subject="u1")
    assert raised.value.reason == "LEDGER_DAMAGED"
    assert FAILED_CALLS[Cause.LEDGER_DAMAGED] == before + 1
