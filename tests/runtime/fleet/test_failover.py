"""A primary and its standby, each a real server."""

import asyncio

import grpc
import pytest

from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch_sidecar.ledger.postgres.connection import Address
from statelatch_sidecar.ledger.postgres.reader import PostgresReader
from statelatch_sidecar.ledger.store import Selection, StoreError, extent_of
from tests.runtime.fleet.watching import STORE_FAILED, health_turns, someone_waits
from tests.server.calls import (
    assert_intact,
    entity,
    failure,
    opening,
    proposal,
)
from tests.support.postgres import running, sql

PAY = proposal("pay", {"amount": 60}, request_id="the one")


@pytest.fixture
def servers():
    with running() as primary, running(standby_of=primary) as standby:
        # The standby comes first, so a sidecar that took any server would take that.
        yield primary, standby, primary.url(ports=[standby.port, primary.port])


def catch_up(standby, primary):
    [(position,)] = sql(primary.url(), "SELECT pg_current_wal_lsn()")
    standby.wait_for(f"SELECT pg_last_wal_replay_lsn() >= '{position}'")


async def until_answered(sidecar, request):
    while True:
        try:
            return (await sidecar.agent.Propose(request)).decision
        except grpc.aio.AioRpcError as error:
            assert error.code() is grpc.StatusCode.UNAVAILABLE
            await asyncio.sleep(0.05)


def listing(sidecar, cursor=""):
    return sidecar.audit.ListRecords(ListRecordsRequest(page_token=cursor), metadata=sidecar.admin)


async def test_a_standby_that_is_behind_makes_no_gap_and_its_promotion_shows(servers, join):
    primary, standby, url = servers
    sidecar = await join(url=url)
    await sidecar.agent.OpenSession(opening())
    replicated = (await listing(sidecar)).cursor
    catch_up(standby, primary)
    standby.configure(primary_conninfo="")
    standby.wait_for("SELECT count(*) = 0 FROM pg_stat_wal_receiver")
    await sidecar.agent.Propose(PAY)
    ahead, tips = (await listing(sidecar)).cursor, await sidecar.runtime.store.reader.tips()

    behind = await PostgresReader.open(Address(standby.url()))
    with pytest.raises(StoreError, match="behind"):
        await behind.entries({}, extent_of(tips), Selection(), 10, 1 << 20)
    await behind.close()

    # A primary that takes no more connections is no reason to read what is stale.
    sql(primary.url("template1"), "ALTER DATABASE postgres ALLOW_CONNECTIONS false")
    await sidecar.runtime.store.reader.renew()
    assert await failure(listing(sidecar)) == STORE_FAILED

    primary.stop("immediate")
    await health_turns(sidecar, serving=False)
    assert await entity(sidecar, "account") == {"spent": 0}
    assert await failure(listing(sidecar, ahead)) == STORE_FAILED

    primary.start()
    sql(primary.url("template1"), "ALTER DATABASE postgres ALLOW_CONNECTIONS true")
    await health_turns(sidecar, serving=True)
    assert await entity(sidecar, "account") == {"spent": 60}
    assert (await sidecar.agent.Propose(PAY)).decision.duplicate

    primary.stop("immediate")
    standby.promote()
    # The commit is gone, from the sidecar's memory too, and its place is taken by another.
    assert not (await until_answered(sidecar, PAY)).duplicate
    assert (await failure(listing(sidecar, ahead)))[1] == "LEDGER_DIVERGED"
    assert len((await listing(sidecar, replicated)).records) == 1
    await assert_intact(sidecar)


async def test_without_its_synchronous_standby_nothing_is_granted_or_shown(servers, join):
    primary, standby, url = servers
    primary.replicate_synchronously()
    first, second = await join(url=url), await join(url=url)
    await first.agent.OpenSession(opening())
    standby.stop()
    paying = first.agent.Propose(PAY)
    await someone_waits(primary.url(), "SyncRep")
    assert await entity(second, "account") == {"spent": 0}

    # After a crash the primary shows that commit, though no standby has it.
    primary.stop("immediate")
    assert await failure(paying) == STORE_FAILED
    primary.start()
    await someone_waits(primary.url(), "SyncRep")
    repeat = asyncio.ensure_future(until_answered(second, PAY))
    assert await entity(second, "account") == {"spent": 60}
    assert not (await asyncio.wait([repeat], timeout=0.5))[0]

    standby.start()
    assert (await repeat).duplicate
    primary.stop("immediate")
    standby.promote()
    assert (await until_answered(first, PAY)).duplicate
    await assert_intact(first)


async def test_the_log_says_when_standbys_are_asynchronous(join, servers, caplog):
    primary, _, url = servers
    primary.wait_for("SELECT count(*) > 0 FROM pg_stat_replication")
    await join(url=url)
    assert "only asynchronous standbys (synchronous_standby_names is empty)" in caplog.text
    caplog.clear()
    primary.replicate_synchronously()
    await join(url=url)
    assert "standby" not in caplog.text
    await join(url=f"{url}?options=-csynchronous_commit%3Dlocal")
    assert "only asynchronous standbys (synchronous_commit is `local`)" in caplog.text
