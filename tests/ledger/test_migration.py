"""A ledger of each format opens, and a start either brings it up to date or leaves it alone."""

import asyncio
import gzip
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from statelatch.v1.audit_service_pb2 import ExplainRecordRequest
from statelatch.v1.decision_pb2 import OUTCOME_FAILED, VERDICT_ALLOW
from statelatch.v1.record_pb2 import RECORD_KIND_DECISION
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.postgres import schema as postgres_schema
from statelatch_sidecar.ledger.sqlite import schema as sqlite_schema
from statelatch_sidecar.ledger.verifying.verify import verify
from tests.ledger.files import sql, verified
from tests.ledger.formats.make import fixture_path, postgres_text, sqlite_text
from tests.runtime.retention.calls import (
    DAY_S,
    archives_of,
    erase,
    firm,
    round_after,
    session_ids,
    shared,
    traces,
)
from tests.server.calls import assert_intact, propose, records, report
from tests.server.people import claim, list_holds, list_reviews, release, resolve
from tests.server.test_finding import listed, search
from tests.support import postgres
from tests.support.sidecars import Clock, served

LATEST = len(sqlite_schema.STEPS)
RELEASED = [1]
# It opens a ledger, and kills itself after that many of SQLite's instructions.
KILLED_START = """
import asyncio, itertools, os, pathlib, signal, sqlite3, sys
from statelatch_sidecar.ledger.sqlite import repacking, store

def connect(*arguments, real=sqlite3.connect, counter=itertools.count(1), **options):
    def step():
        if next(counter) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
    connection = real(*arguments, **options)
    connection.set_progress_handler(step, 1)
    return connection

async def start():
    await (await store.SqliteStore.open(pathlib.Path(sys.argv[1]))).close()

sqlite3.connect, repacking._RECORDS_A_COMMIT = connect, 5
asyncio.run(start())
"""


class Stored:
    def __init__(self, data, url):
        self.data, self.url = data, url
        self.steps = (postgres_schema if url else sqlite_schema).STEPS
        self.prefix = "statelatch." if url else ""
        self.clock = Clock()
        self.clock.advance(32 * DAY_S)
        data.mkdir()

    def load(self, version):
        path = fixture_path(version, "postgres" if self.url else "sqlite")
        self.run(path.read_text(encoding="utf-8"))
        if not self.url:
            self.run("PRAGMA journal_mode = WAL")

    async def upgrade(self):
        await (await Location(self.data, self.url).open_store()).close()

    async def load_upgraded(self):
        self.load(RELEASED[-1])
        await self.upgrade()

    def run(self, script):
        if self.url:
            postgres.sql(self.url, script)
        else:
            with closing(sqlite3.connect(self.data / "ledger.db")) as database:
                database.executescript(script)

    def text(self):
        return postgres_text(self.url) if self.url else sqlite_text(self.data)

    def serve(self):
        return served(firm(), self.data, self.clock, store_url=self.url)

    async def refusal(self, opening):
        with pytest.raises(StartError) as raised:
            await opening(Location(self.data, self.url))
        return str(raised.value)


@pytest.fixture
def stored(tmp_path, store_url):
    ledger = Stored(tmp_path / "data", store_url)
    steps = list(ledger.steps)
    yield ledger
    ledger.steps[:] = steps


def test_both_stores_count_formats_alike():
    assert len(postgres_schema.STEPS) == LATEST


@pytest.mark.parametrize("version", RELEASED)
async def test_a_released_ledger_is_read_and_verified_untouched(stored, version):
    stored.load(version)
    before = stored.text()
    reader = await Location(stored.data, stored.url).open_reader()
    found = await verify(reader, decisions=True)
    await reader.close()
    assert (found.problems, found.record_count, stored.text()) == ([], 22, before)
    assert found.derived_count and not found.revised


@pytest.mark.parametrize("version", RELEASED)
async def test_a_released_ledger_verifies_and_goes_on(stored, version):
    stored.load(version)
    async with stored.serve() as sidecar:
        assert (await assert_intact(sidecar)).derived_count >= 5
        assert sorted(await session_ids(sidecar)) == ["asked", "granted", "held"]
        assert (await shared(sidecar, "tenant", "acme"))["used"] == 60

        [review] = (await list_reviews(sidecar)).reviews
        await resolve(sidecar, review.decision_id)
        assert (await claim(sidecar, review.decision_id)).verdict == VERDICT_ALLOW
        granted = await propose(sidecar, "pay", {"amount": 10}, "granted", "r1")
        assert granted.duplicate
        await sidecar.agent.Report(report(granted, error="declined"))
        [held] = (await list_holds(sidecar)).holds
        await release(sidecar, held.hold.hold_id, outcome=OUTCOME_FAILED)
        assert (await shared(sidecar, "tenant", "acme"))["used"] == 20

        assert (await erase(sidecar, "expired")).record_count == 0
        assert (await erase(sidecar, "held")).session_count == 1
        await round_after(sidecar, 31)
        await assert_intact(sidecar)


async def test_the_decisions_and_sessions_of_format_1_are_found_after_its_migration(stored):
    stored.load(1)
    where = ("--store", stored.url) if stored.url else ("--data", str(stored.data))
    assert await asyncio.to_thread(main, ["decisions", *where]) == 2
    async with stored.serve() as sidecar:
        decided = await records(sidecar, kinds=[RECORD_KIND_DECISION])
        assert {row.record.number for row in await listed(sidecar)} == {r.number for r in decided}
        [row] = await listed(sidecar, rule="cheap", subject="asked")
        assert row.record.session_id == "asked"
        assert [s.session_id for s in (await search(sidecar, "GRA")).sessions] == ["granted"]


async def test_a_damaged_record_or_session_does_not_stop_the_migration(tmp_path):
    stored = Stored(tmp_path / "data", "")
    stored.load(1)
    stored.run("UPDATE records SET body = x'ff' WHERE session_id = 'held' AND kind = 'decision'")
    stored.run("""UPDATE state SET value = x'ff' WHERE owner = '["session","granted"]'""")
    await stored.upgrade()
    assert sql(stored.data, "SELECT 1 FROM postings WHERE term LIKE 'uasked%cheap%'")
    assert (await verified(stored.data)).problems


async def test_what_format_1_left_of_erased_people_and_old_messages_goes(stored):
    stored.load(1)
    archive = fixture_path(1, "postgres" if stored.url else "sqlite", "jsonl").read_bytes()
    async with stored.serve() as sidecar:
        name = f"{sidecar.runtime.ledger_id.hex()[:8]}-20260101T000000Z-{1:012}-{7:012}.jsonl.gz"
        archives_of(sidecar).mkdir()
        (archives_of(sidecar) / name).write_bytes(gzip.compress(archive))
        words = ("words-of-expired", "words-of-granted")
        assert await traces(sidecar, stored.url, *words, in_archives=False) == {words[1]}
        await round_after(sidecar, 1)
        assert (await erase(sidecar, "expired")).archived_record_count == 3
        assert not await traces(sidecar, stored.url, *words, in_archives=False)
        assert await traces(sidecar, stored.url, *words) == {words[1]}
        await assert_intact(sidecar)


async def test_the_released_steps_make_the_tables_of_the_fixture(stored):
    """A step that is edited, and not added, would reach no ledger that exists."""

    def tables(text):
        return [
            line.strip() for line in text.splitlines() if not line.startswith(("INS", "SEL", "PRA"))
        ]

    del stored.steps[RELEASED[-1] :]
    fixture = fixture_path(RELEASED[-1], "postgres" if stored.url else "sqlite")
    stored.run(";".join(["CREATE SCHEMA statelatch"] * bool(stored.url) + stored.steps))
    assert tables(stored.text()) == tables(fixture.read_text(encoding="utf-8"))


async def test_an_added_step_runs_once_at_the_start(stored):
    await stored.load_upgraded()
    stored.steps.append(f"CREATE TABLE {stored.prefix}added (n integer)")
    for _ in range(2):
        async with stored.serve() as sidecar:
            await assert_intact(sidecar)
    assert f"CREATE TABLE {stored.prefix}added" in stored.text()


async def test_a_step_that_fails_changes_nothing(stored):
    await stored.load_upgraded()
    before = stored.text()
    stored.steps.append(f"DELETE FROM {stored.prefix}state")
    stored.steps.append(f"DROP TABLE {stored.prefix}absent")
    assert "absent" in await stored.refusal(Location.open_store)
    assert stored.text() == before


async def test_a_later_format_is_refused_untouched(stored):
    await stored.load_upgraded()
    setting = "UPDATE statelatch.format SET version" if stored.url else "PRAGMA user_version"
    stored.run(f"{setting} = {LATEST + 1}")
    read = stored.text if stored.url else (stored.data / "ledger.db").read_bytes
    before = read()
    for opening in (Location.open_store, Location.open_reader):
        assert f"has ledger format {LATEST + 1}" in await stored.refusal(opening)
    assert read() == before


async def test_a_lost_connection_half_way_leaves_the_earlier_format(tmp_path, database):
    stored = Stored(tmp_path / "data", database)
    stored.load(1)
    before = stored.text()
    stored.steps.append("SELECT pg_terminate_backend(pg_backend_pid())")
    try:
        assert "terminating" in await stored.refusal(Location.open_store)
    finally:
        stored.steps.pop()
    assert stored.text() == before


def packing(data):
    """The page size, and how many records are not compressed."""
    plain = "SELECT count(*) FROM records WHERE header = plain(header) OR body = plain(body)"
    [row] = sql(data, f"SELECT page_size, ({plain}) FROM pragma_page_size")
    return tuple(row.values())


async def test_a_kill_anywhere_in_the_upgrade_loses_nothing(tmp_path):
    original = Stored(tmp_path / "original", "")
    original.load(1)
    expected, left_behind = await verified(original.data), set()
    for instructions in range(1, 10_000, 400):
        data = shutil.copytree(original.data, tmp_path / str(instructions))
        start = subprocess.run([sys.executable, "-c", KILLED_START, data, str(instructions)])
        left_behind.add(packing(shutil.copytree(data, tmp_path / f"{instructions}-seen")))
        await (await Location(data).open_store()).close()
        assert await verified(data) == expected and packing(data) == (16384, 0)
        if start.returncode != -signal.SIGKILL:
            break
    assert start.returncode == 0
    assert {(4096, 22), (4096, 0), (16384, 0)} < left_behind


async def test_a_file_that_another_program_has_open_is_repacked_at_a_later_start(tmp_path, caplog):
    stored = Stored(tmp_path / "data", "")
    stored.load(1)
    reader = await Location(stored.data).open_reader()
    async with stored.serve() as sidecar:
        await assert_intact(sidecar)
    await reader.close()
    assert "until the next start" in caplog.text and packing(stored.data) == (4096, 0)
    await stored.upgrade()
    assert packing(stored.data) == (16384, 0)


def test_a_backup_of_format_1_is_restored(tmp_path):
    backup = Stored(tmp_path / "backup", "")
    backup.load(1)
    assert main(["restore", str(backup.data), "--data", str(tmp_path / "restored")]) == 0
    assert main(["verify", "--decisions", "--data", str(tmp_path / "restored")]) == 0


async def test_a_review_of_the_released_format_has_its_rules_values(stored):
    await stored.load_upgraded()
    async with stored.serve() as sidecar:
        kept = [r for r in await records(sidecar) if '"facts"' in r.body_json]
        assert kept
        for record in kept:
            request = ExplainRecordRequest(number=record.number)
            found = await sidecar.audit.ExplainRecord(request, metadata=sidecar.admin)
            assert [rule.rule for rule in found.rules] == [f.rule for f in record.findings]
            values = {v.name: json.loads(v.value_json) for r in found.rules for v in r.values}
            facts = {f["name"]: f["value"] for f in json.loads(record.body_json)["review"]["facts"]}
            common = values.keys() & facts.keys()
            assert common and all(values[name] == facts[name] for name in common)
