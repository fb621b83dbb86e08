"""Making a fleet's ledger, from nothing or from SQLite, and naming it."""

import asyncio
import sqlite3
from contextlib import closing

import grpc
import pytest

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger.postgres.connection import Address
from statelatch_sidecar.ledger.postgres.store import PostgresStore
from tests.cli.running import told
from tests.runtime.fleet.watching import verdict
from tests.runtime.retention.calls import erase
from tests.server.calls import (
    PROTO,
    YAML,
    assert_intact,
    entity,
    note,
    opening,
    propose,
    records,
    report,
    shop,
    take,
    watching,
)
from tests.support.policies import write_policy
from tests.support.ports import kept_port
from tests.support.postgres import sql
from tests.support.sidecars import served, spawned, statelatch


def run(*arguments, status):
    return asyncio.to_thread(told, *arguments, status=status)


async def test_sidecars_that_start_together_make_one_ledger(join, database):
    stores = await asyncio.gather(*(PostgresStore.open(database) for _ in range(4)))
    await asyncio.gather(*(store.close() for store in stores))
    fleet = await asyncio.gather(join(), join(), join())
    assert len(await records(fleet[0])) == len({s.runtime.ledger_id for s in fleet}) == 1


async def test_a_publication_of_all_tables_stops_nothing(join, database):
    sql(database, "CREATE PUBLICATION everything FOR ALL TABLES")
    sidecar = await join()
    await sidecar.agent.OpenSession(opening())
    await sidecar.agent.Report(report(await propose(sidecar, "pay", {"amount": 1}), {"paid": 1}))
    await erase(sidecar)
    await assert_intact(sidecar)
    unidentified = """SELECT relname FROM pg_class
        WHERE relnamespace = 'statelatch'::regnamespace AND relkind = 'r' AND relreplident <> 'f'
        AND oid NOT IN (SELECT indrelid FROM pg_index WHERE indisprimary)"""
    assert sql(database, unidentified) == []


async def test_the_log_says_when_a_ledger_is_new(tmp_path, store_url, caplog):
    for is_new in (True, False):
        caplog.clear()
        async with served(shop(), tmp_path, store_url=store_url):
            assert ("new ledger in" in caplog.text) == is_new


async def test_a_role_needs_only_to_own_the_schema(join, database):
    sql(database, "CREATE ROLE modest LOGIN CONNECTION LIMIT 5")
    url = database.replace("statelatch@", "modest@")
    with pytest.raises(StartError, match="permission denied"):
        await join(url=url)
    sql(database, "CREATE SCHEMA statelatch AUTHORIZATION modest")
    sidecar = await join(url=url)
    await sidecar.agent.OpenSession(opening())
    await asyncio.gather(*(entity(sidecar, "notes") for _ in range(20)), records(sidecar))
    await assert_intact(sidecar)


async def test_a_later_format_or_another_encoding_is_refused_untouched(join, postgres, database):
    await (await join()).stop()
    sql(database, "UPDATE statelatch.format SET version = 99")
    with pytest.raises(StartError, match="ledger format 99"):
        await join()
    assert sql(database, "SELECT version FROM statelatch.format") == [(99,)]
    sql(database, "CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    with pytest.raises(StartError, match="UTF8"):
        await join(url=postgres.url("latin"))
    assert sql(postgres.url("latin"), "SELECT to_regnamespace('statelatch')") == [(None,)]


async def test_a_copy_keeps_hashes_cursors_ids_and_open_grants(join, database, tmp_path):
    data, long_key = tmp_path / "sqlite", "长" * 2000
    copy = ("copy", "--data", data, "--store", database)
    async with served(shop(), data) as old:
        await old.agent.OpenSession(opening())
        await old.agent.SendEvent(note(long_key, "text"))
        granted = await propose(old, "pay", {"amount": 60}, request_id="r")
        before, cursor = await take(old.audit.WatchRecords(watching(), metadata=old.admin), 4)
        text = await run(*copy, status=2)
        assert "another sidecar is using" in text
    with pytest.raises(StartError, match="statelatch copy"):
        async with served(shop(), data, store_url=database):
            pass

    text = await run(*copy, status=0)
    assert "4 records copied" in text
    new = await join()
    assert await records(new) == before
    repeat = await propose(new, "pay", {"amount": 60}, request_id="r")
    assert repeat.duplicate and repeat.decision_id == granted.decision_id
    await new.agent.Report(report(granted, {"paid": 60}))
    assert verdict(await propose(new, "pay", {"amount": 60})) == "GUARD_FAILED"
    assert (await entity(new, "notes"))["texts"] == {long_key: "text"}
    later, _ = await take(new.audit.WatchRecords(watching(cursor), metadata=new.admin), 2)
    assert [record.number for record in later] == [5, 6]
    await assert_intact(new)

    text = await run(*copy, status=2)
    assert "has a ledger already" in text
    with pytest.raises(StartError, match="was copied to the database"):
        async with served(shop(), data):
            pass
    async with served(shop(), data, store_url=database) as beside_the_original:
        assert (await erase(beside_the_original)).backups == [str(data)]


async def test_a_copy_is_whole_or_nothing_and_takes_no_damaged_ledger(database, tmp_path):
    data = tmp_path / "sqlite"
    copy = ("copy", "--data", data, "--store", database)
    text = await run(*copy, status=2)
    assert "holds no ledger" in text and not data.exists()
    async with served(shop(), data) as old:
        await old.agent.OpenSession(opening())
    await (await PostgresStore.open(database)).close()

    sql(database, "ALTER TABLE statelatch.state ADD CONSTRAINT never CHECK (false)")
    await run(*copy, status=2)
    sql(database, "ALTER TABLE statelatch.state DROP CONSTRAINT never")
    with closing(sqlite3.connect(data / "ledger.db")) as file, file:
        file.execute("DELETE FROM state WHERE part = 'status'")
    text = await run(*copy, status=1)
    assert "Nothing is copied" in text
    assert sql(database, "SELECT count(*) FROM statelatch.records") == [(0,)]


@pytest.fixture
def closed_port():
    with kept_port() as port:
        yield port


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:p@hunter2@127.0.0.1/db",
        "postgresql://me:p/hunter2@127.0.0.1/db",
        "postgresql://me:hunter2%zz@127.0.0.1/db",
        "postgresql://127.0.0.1?password=p@hunter2",
        "postgres:/me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_a_url_that_is_malformed_is_not_quoted(url):
    with pytest.raises(StartError, match="not a URL") as raised:
        Address(url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url", ["me:hunter2%40@127.0.0.1:{}/db", "127.0.0.1:{}/d?password=hunter2"]
)
async def test_no_command_shows_the_password(closed_port, url):
    for command in ("verify", "export", "scorecard"):
        text = await run(command, "--store", f"postgresql://{url.format(closed_port)}", status=2)
        assert "127.0.0.1" in text and "hunter2" not in text


def test_serve_logs_no_password_and_exits_without_its_database(database, closed_port, tmp_path):
    policy, data = write_policy(tmp_path, YAML, PROTO), tmp_path / "data"
    with spawned(policy, data, env={"STATELATCH_STORE": f"{database}?password=hunter2"}) as sidecar:
        sql(database, "DROP SCHEMA statelatch CASCADE")
        with pytest.raises(grpc.RpcError) as raised:
            sidecar.agent.OpenSession(opening())
    assert "cannot be written" in sidecar.log.read_text()
    assert "hunter2" not in sidecar.log.read_text() + str(raised.value)
    assert [file.name for file in data.iterdir()] == ["admin.token"]

    url = f"postgresql://me:hunter2@127.0.0.1:{closed_port}/db"
    ended = statelatch("serve", policy, "--data", data, "--listen", "127.0.0.1:0", "--store", url)
    assert ended.returncode == 2 and "refused" in ended.stderr and "hunter2" not in ended.stderr
