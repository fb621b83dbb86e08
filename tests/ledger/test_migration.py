"""A ledger of each format opens, and a start either brings it up to date or leaves it alone."""

import sqlite3
from contextlib import closing

import pytest

from statelatch.v1.decision_pb2 import OUTCOME_FAILED, VERDICT_ALLOW
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.postgres import schema as postgres_schema
from statelatch_sidecar.ledger.sqlite import schema as sqlite_schema
from tests.ledger.formats.make import fixture_path, postgres_text, sqlite_text
from tests.runtime.retention.calls import DAY_S, erase, firm, round_after, session_ids, shared
from tests.server.calls import assert_intact, propose, report
from tests.server.people import claim, list_holds, list_reviews, release, resolve
from tests.support import postgres
from tests.support.sidecars import Clock, served

LATEST = len(sqlite_schema.STEPS)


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
    yield ledger
    del ledger.steps[LATEST:]


def test_each_format_has_a_fixture_for_each_store():
    assert len(postgres_schema.STEPS) == LATEST
    paths = [fixture_path(n + 1, store) for n in range(LATEST) for store in ("sqlite", "postgres")]
    assert all(path.is_file() for path in paths), "run python -m tests.ledger.formats.make"


@pytest.mark.parametrize("version", range(1, LATEST + 1))
async def test_a_ledger_of_each_format_verifies_and_goes_on(stored, version):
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


async def test_the_released_steps_make_the_tables_of_the_fixture(stored):
    """A step that is edited, and not added, would reach no ledger that exists."""

    def tables(text):
        return [line.strip() for line in text.splitlines() if not line.startswith(("INS", "SEL"))]

    await (await Location(stored.data, stored.url).open_store()).close()
    fixture = fixture_path(LATEST, "postgres" if stored.url else "sqlite")
    assert tables(stored.text()) == tables(fixture.read_text(encoding="utf-8"))


async def test_an_added_step_runs_once_at_the_start(stored):
    stored.load(LATEST)
    stored.steps.append(f"CREATE TABLE {stored.prefix}added (n integer)")
    assert "earlier ledger format" in await stored.refusal(Location.open_reader)
    for _ in range(2):
        async with stored.serve() as sidecar:
            await assert_intact(sidecar)
    assert f"CREATE TABLE {stored.prefix}added" in stored.text()


async def test_a_step_that_fails_changes_nothing(stored):
    stored.load(LATEST)
    before = stored.text()
    stored.steps.append(f"DELETE FROM {stored.prefix}state")
    stored.steps.append(f"DROP TABLE {stored.prefix}absent")
    assert "absent" in await stored.refusal(Location.open_store)
    assert stored.text() == before


async def test_a_later_format_is_refused_untouched(stored):
    stored.load(LATEST)
    setting = "UPDATE statelatch.format SET version" if stored.url else "PRAGMA user_version"
    stored.run(f"{setting} = {LATEST + 1}")
    read = stored.text if stored.url else (stored.data / "ledger.db").read_bytes
    before = read()
    for opening in (Location.open_store, Location.open_reader):
        assert f"has ledger format {LATEST + 1}" in await stored.refusal(opening)
    assert read() == before
