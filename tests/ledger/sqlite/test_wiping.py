"""SQLite moves rows between pages as its trees grow and shrink, and does not wipe behind them."""

import asyncio
import random
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from statelatch_sidecar.ledger.sqlite import store, wiping
from statelatch_sidecar.ledger.sqlite.copying import copy_ledger
from statelatch_sidecar.ledger.sqlite.schema import PAGE_BYTES
from tests.ledger.files import blamed
from tests.runtime.retention.calls import begin, erase, firm, pay, round_after, traces
from tests.server.calls import assert_intact, batch, failure, note
from tests.support.sidecars import served

PEOPLE = [f"person-{n:02}-name" for n in range(8)]
SESSIONS = 80


def notes(pick, people):
    numbers = [n for n in pick.choices(range(SESSIONS), k=100) if PEOPLE[n % 8] in people]
    texts = [(PEOPLE[n % 8] * pick.randint(1, 60), f"s{n}") for n in numbers]
    return batch(*(note(pick.choice("abcdef"), *text) for text in texts))


@pytest.fixture
async def busy(tmp_path):
    pick = random.Random(1)
    async with served(firm(), tmp_path / "data") as sidecar:
        for number in range(SESSIONS):
            await begin(sidecar, f"s{number}", PEOPLE[number % 8])
        for _ in range(8):
            await sidecar.agent.Batch(notes(pick, PEOPLE))
        await round_after(sidecar, 31)
        yield sidecar


async def test_until_the_wipe_fragments_stay_but_reach_no_backup(busy, monkeypatch, tmp_path):
    def fail(*_):
        raise OSError("Input/output error")

    monkeypatch.setattr(wiping.Wipe, "_wipe_page", fail)
    for person in PEOPLE[:4]:
        assert await failure(erase(busy, person)) == ("UNAVAILABLE", "STORE_FAILED")
    assert await traces(busy, "", *PEOPLE[:4])
    backup = SimpleNamespace(data=tmp_path / "backup")
    copy_ledger(busy.data, backup.data)
    assert await traces(backup, "", *PEOPLE) == set(PEOPLE[4:])
    assert not await blamed(backup.data)


async def test_no_copy_stays_while_decisions_go_on_between_the_slices(busy, monkeypatch):
    monkeypatch.setattr(wiping, "SLICE_BYTES", 16 * PAGE_BYTES)
    pick, commits = random.Random(2), 0
    for person in PEOPLE[:4]:
        erasing = asyncio.ensure_future(erase(busy, person))
        while not erasing.done():
            await busy.agent.Batch(notes(pick, PEOPLE[4:]))
            commits += 1
        await erasing
        assert not await traces(busy, "", person)
    await busy.agent.Batch(notes(pick, PEOPLE[4:]))
    assert await traces(busy, "", *PEOPLE) == set(PEOPLE[4:]) and commits > 12
    await assert_intact(busy)


async def test_a_file_whose_pages_cannot_be_told_apart_is_vacuumed(busy, monkeypatch):
    monkeypatch.setattr(wiping, "_MAX_PAGES", 0)
    for person in PEOPLE[:4]:
        await erase(busy, person)
        assert not await traces(busy, "", person)


async def test_an_erasure_waits_for_a_reader_and_fails_if_that_never_ends(tmp_path, monkeypatch):
    async with served(firm(), tmp_path / "data") as sidecar:
        await begin(sidecar, "s1", PEOPLE[0])
        await begin(sidecar, "s2", PEOPLE[1])
        with closing(sqlite3.connect(sidecar.data / "ledger.db")) as reader:
            reader.executescript("BEGIN; SELECT count(*) FROM records")
            with monkeypatch.context() as patched:
                patched.setattr(store, "READER_WAIT_S", 0)
                assert await failure(erase(sidecar, PEOPLE[0])) == ("UNAVAILABLE", "STORE_FAILED")
            erasing = asyncio.ensure_future(erase(sidecar, PEOPLE[0]))
            assert (await pay(sidecar, 1, "s2")).HasField("grant") and not erasing.done()
        await erasing
        assert not await traces(sidecar, "", PEOPLE[0])
