"""A database that aborts transactions, turns read-only, goes away or falls silent."""

import asyncio

import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.admin_service_pb2 import GetPolicyRequest
from statelatch_sidecar.ledger.postgres import store as postgres_store
from statelatch_sidecar.ledger.postgres.connection import Address, Connection
from statelatch_sidecar.ledger.rows import owner_of
from statelatch_sidecar.ledger.store import StoreError
from tests.runtime.fleet.watching import (
    STORE_FAILED,
    get_decision,
    health_turns,
    is_serving,
    someone_waits,
    verdict,
)
from tests.server.calls import (
    assert_intact,
    entity,
    failure,
    opening,
    proposal,
    propose,
    records,
    report,
    until,
)
from tests.support.postgres import sql
from tests.support.proxy import proxied

PAY = proposal("pay", {"amount": 60}, request_id="the one")
# A sequence counts the attempts, since it outlasts their rollbacks.
ABORTING = """CREATE SEQUENCE attempts;
    CREATE FUNCTION abort() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF nextval('attempts') <= {times} THEN {how}; END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER abort BEFORE INSERT ON statelatch.records
        FOR EACH ROW EXECUTE FUNCTION abort()"""
SERIALIZATION = "RAISE serialization_failure"


@pytest.fixture
async def sidecar(join):
    joined = await join()
    await joined.agent.OpenSession(opening())
    return joined


@pytest.fixture
def proxy(postgres, database):
    with proxied(postgres.port) as running:
        running.url = database.replace(str(postgres.port), str(running.port))
        yield running


def alter(postgres, database, change):
    """Its connections are ended, since only new ones would know."""
    name = database.rpartition("/")[2]
    sql(postgres.url(), f"ALTER DATABASE {name} {change}")
    ending = "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = %s"
    sql(postgres.url(), ending, name)


async def assert_paid_once(sidecar):
    assert len(await records(sidecar, kinds=["RECORD_KIND_DECISION"])) == 1
    assert await entity(sidecar, "account") == {"spent": 60}
    await assert_intact(sidecar)


@pytest.mark.parametrize("how", [SERIALIZATION, "PERFORM pg_terminate_backend(pg_backend_pid())"])
async def test_three_aborts_are_not_noticed(sidecar, database, how):
    sql(database, ABORTING.format(times=3, how=how))
    decision = (await sidecar.agent.Propose(PAY)).decision
    assert verdict(decision) == "ALLOW" and not decision.duplicate
    await assert_paid_once(sidecar)


@pytest.mark.parametrize(("how", "attempts"), [(SERIALIZATION, 4), ("RAISE disk_full", 1)])
async def test_a_fourth_abort_or_any_other_error_fails_the_call(sidecar, database, how, attempts):
    sql(database, ABORTING.format(times=attempts, how=how))
    assert await failure(sidecar.agent.Propose(PAY)) == STORE_FAILED
    assert sql(database, "SELECT last_value FROM attempts") == [(attempts,)]
    await until(lambda: not sidecar.runtime.transactions.unavailable_error)
    assert not (await sidecar.agent.Propose(PAY)).decision.duplicate
    await assert_paid_once(sidecar)


async def test_the_victim_of_a_deadlock_runs_again(sidecar, database):
    rival = await postgres_store.PostgresStore.open(database)
    await rival.begin([owner_of(("session", "s1"))])
    paying = sidecar.agent.Propose(PAY)
    await someone_waits(database)
    # The sidecar shares the fleet's lock, so only its abort lets this return.
    await rival.connection.fetch(
        f"SET LOCAL deadlock_timeout = '1min'; {postgres_store._EXCLUSIVE}"
    )
    await rival.close()
    assert verdict((await paying).decision) == "ALLOW"
    await assert_paid_once(sidecar)


async def test_a_commit_whose_answer_is_lost_is_found_by_a_repeat_elsewhere(sidecar, proxy, join):
    unlucky = await join(url=proxy.url)
    proxy.cut_after(b"COMMIT\0")
    assert await failure(unlucky.agent.Propose(PAY)) == STORE_FAILED
    await until(lambda: not unlucky.runtime.transactions.unavailable_error)
    for each in (sidecar, unlucky):
        decision = (await each.agent.Propose(PAY)).decision
        assert decision.duplicate and decision.HasField("grant")
    await assert_paid_once(unlucky)


async def test_a_frozen_sidecar_loses_its_locks_and_commits_nothing_later(sidecar, proxy, join):
    frozen = await join(url=proxy.url)
    await sidecar.agent.OpenSession(opening("s2"))
    proxy.freeze_at(b"COMMIT\0")
    late = frozen.agent.Propose(proposal("pay", {"amount": 70}, "s2"))
    await until(lambda: proxy.is_frozen)
    assert verdict((await sidecar.agent.Propose(PAY)).decision) == "ALLOW"
    proxy.thaw()
    assert await failure(late) == STORE_FAILED
    await assert_paid_once(sidecar)
    await until(lambda: not frozen.runtime.transactions.unavailable_error)
    assert verdict(await propose(frozen, "pay", {"amount": 70}, "s2")) == "GUARD_FAILED"


async def test_a_query_to_a_silent_server_ends_at_its_time_or_when_cancelled(proxy):
    timed, cancelled = Connection(Address(proxy.url)), Connection(Address(proxy.url))
    await asyncio.gather(timed.open(), cancelled.open())
    proxy.freeze()
    asking = asyncio.create_task(cancelled.fetch("SELECT 1", answer_s=3600))
    with pytest.raises(StoreError, match="no answer"):
        await timed.fetch("SELECT 1", answer_s=0.05)
    asking.cancel()
    await asyncio.wait([asking])
    assert asking.cancelled() and not (timed.is_open or cancelled.is_open)


async def test_a_read_only_database_serves_reads_and_grants_nothing(sidecar, postgres, database):
    ended = await propose(sidecar)
    await sidecar.agent.Report(report(ended))
    still_open = await propose(sidecar)
    alter(postgres, database, "SET default_transaction_read_only = on")
    await health_turns(sidecar, serving=False)
    assert await is_serving(sidecar, "liveness")
    assert not await is_serving(sidecar, "statelatch.v1.AgentService")

    assert await failure(sidecar.agent.Propose(PAY)) == STORE_FAILED
    assert await entity(sidecar, "account") == {"spent": 0}
    assert (await get_decision(sidecar, ended)).decision.outcome
    assert await failure(get_decision(sidecar, still_open)) == STORE_FAILED
    await assert_intact(sidecar)
    sidecar.clock.advance(601)
    overdue = sidecar.agent.GetSession(pb.GetSessionRequest(session_id="s1"))
    assert await failure(overdue) == STORE_FAILED

    alter(postgres, database, "RESET default_transaction_read_only")
    await health_turns(sidecar, serving=True)
    assert verdict((await sidecar.agent.Propose(PAY)).decision) == "ALLOW"


async def test_an_unreachable_database_leaves_only_the_policy(sidecar, postgres, database):
    alter(postgres, database, "ALLOW_CONNECTIONS false")
    await health_turns(sidecar, serving=False)
    assert await is_serving(sidecar, "liveness")
    assert await failure(sidecar.agent.Propose(PAY)) == STORE_FAILED
    reading = sidecar.agent.GetSession(pb.GetSessionRequest(session_id="s1"))
    assert await failure(reading) == STORE_FAILED
    assert (await sidecar.administer.GetPolicy(GetPolicyRequest(), metadata=sidecar.admin)).yaml

    alter(postgres, database, "ALLOW_CONNECTIONS true")
    await health_turns(sidecar, serving=True)
    await sidecar.agent.Propose(PAY)
    await assert_paid_once(sidecar)


async def test_a_later_releases_format_stops_a_running_sidecar(sidecar, database):
    sql(database, "UPDATE statelatch.format SET version = version + 1")
    assert await failure(sidecar.agent.Propose(PAY)) == STORE_FAILED
    await health_turns(sidecar, serving=False)


@pytest.mark.parametrize(("setting", "used"), [("off", "on"), ("local", "local")])
async def test_commits_are_synchronous_whatever_the_default(postgres, database, setting, used):
    alter(postgres, database, f"SET synchronous_commit = {setting}")
    store = await postgres_store.PostgresStore.open(database)
    await store.begin(())
    assert await store.connection.fetch("SHOW synchronous_commit") == [(used,)]
    await store.close()
