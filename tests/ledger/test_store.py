"""The `Store` and `Reader` protocols, on both stores alike. A record may be any bytes."""

import hashlib
import random

import pytest

from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.store import (
    GENESIS,
    Entry,
    Lease,
    Row,
    Selection,
    SharedWrite,
    StoreError,
    Tip,
    Writes,
)

ALL = Selection()
MANY = 1 << 30
# It does not compress, so it fits no index entry.
LONG = random.Random(1).randbytes(6000).hex()
ODD = ["NULL", "a,b", "{x}", 'q"q', "back\\slash", "it's", "%s $1", " pad ", "é", "e\u0301", "会话"]
ODD += ["\U0001f600", "\U0010ffff", "\uffff", "\u202e", "İ", "a", "A", "007", "7"]


@pytest.fixture
def location(tmp_path, store_url):
    return Location(tmp_path / "data", store_url)


@pytest.fixture
async def store(location):
    opened = await location.open_store()
    yield opened
    await opened.close()


def entry(sequence, session_id=None, decision_id=None, kind="decision", body=b"\0\xff"):
    header = f"header {sequence:04}".encode()
    digest = hashlib.sha256(header).digest()
    return Entry(
        1, sequence, kind, session_id, decision_id, header, digest, b"salt", body, sequence
    )


def row(owner, part="part", value=b"value", due_us=None):
    return Row(1, 1, owner, part, value, due_us)


async def commit(store, entries=None, rows=(), **more):
    """Every commit has a record, so this adds one if none is given."""
    lease = await store.begin(["owner"])
    writes = Writes(entries or [entry(lease.tip.sequence + 1)], **more)
    writes.put(rows)
    await store.commit(writes)
    return writes.entries


async def page(store, selection=ALL, after=0, until=MANY, limit=1000, limit_bytes=MANY):
    entries, more = await store.reader.entries(
        {1: after}, {1: until}, selection, limit, limit_bytes
    )
    return [found.sequence for found in entries], more


async def listed(items):
    return [item async for item in items]


async def test_an_empty_store_has_nothing(store):
    reader = store.reader
    assert await store.begin(None) == Lease(1, GENESIS)
    await store.commit(Writes())
    assert await reader.tips() == {} and await page(store) == ([], False)
    assert await reader.entry_numbered(1) is None and await reader.row_count("owner") == 0
    for ask in (reader.entries_at, reader.entries_of_decisions, reader.rows, reader.rows_at):
        assert await ask([]) == []
    assert await reader.lacks({}) == await reader.policy_entries() == []


async def test_what_is_committed_is_read_back_by_any_reader_and_after_a_restart(location):
    entries = [entry(1, kind="policy"), entry(2, "s", "d"), entry(3, "s", "e"), entry(4, "s", "d")]
    rows = [row("a", due_us=1 << 60), row("b", value=b"")]
    first = await location.open_store()
    await commit(first, entries, rows)
    await first.close()
    store, outside = await location.open_store(), await location.open_reader()
    assert await store.begin(()) == Lease(1, entries[-1].tip)
    for reader in (store.own, store.reader, outside):
        assert await reader.tips() == {1: entries[-1].tip}
        assert await reader.entries({}, {1: 4}, ALL, 10, MANY) == (entries, False)
        asked = [Position(1, 3), Position(2, 1), Position(1, 2), Position(1, 3), Position(1, 9)]
        assert await reader.entries_at(asked) == entries[1:3]
        assert await reader.entry_numbered(2) == entries[1]
        assert await reader.entry_numbered((1 << 63) - 1) is None
        assert await reader.entries_of_decisions(["e", "d", "d", "none"]) == entries[1:]
        assert await reader.policy_entries() == entries[:1]
        assert sorted(await reader.rows(["a", "b", "a", "none"])) == rows
        assert await reader.rows_at([("a", "part"), ("a", "part"), ("b", "other")]) == rows[:1]
    await outside.close()
    await store.close()


async def test_a_commit_that_fails_stores_nothing_and_the_next_one_works(store):
    [first] = await commit(store, rows=[row("kept")])
    twice = [SharedWrite(1, 2, "shared")] * 2
    with pytest.raises(StoreError):
        await commit(store, rows=[row("new"), row("kept", value=None)], shared_writes=twice)
    await store.abandon()
    assert await store.begin(()) == Lease(1, first.tip)
    await store.commit(Writes())
    for reader in (store.own, store.reader):
        assert await reader.rows(["kept", "new"]) == [row("kept")]
    await commit(store)
    assert await page(store) == ([1, 2], False)


async def test_a_record_is_never_written_over(store):
    [first] = await commit(store)
    with pytest.raises(StoreError) as raised:
        await commit(store, [entry(1, body=b"a secret")])
    await store.abandon()
    assert "secret" not in str(raised.value) and await store.reader.entry_numbered(1) == first


async def test_pages_end_at_a_count_or_a_size_and_never_before_one_record(store):
    await commit(store, [entry(n, body=bytes(989 if n != 4 else 50_000)) for n in range(1, 8)])
    assert await page(store, limit=3) == ([1, 2, 3], True)
    assert await page(store, after=4, limit=3) == ([5, 6, 7], False)
    assert await page(store, after=1, until=3) == ([2, 3], False)
    assert await page(store, limit_bytes=2000) == ([1, 2], True)
    assert await page(store, limit_bytes=1999) == ([1], True)
    assert await page(store, after=3, limit_bytes=2000) == ([4], True)
    assert await page(store, after=7) == await page(store, after=5, until=2) == ([], False)


@pytest.mark.parametrize("limit", [1, 7])
async def test_each_selection_pages_through_exactly_its_records(store, limit):
    chance = random.Random(limit)
    entries = [entry(n, chance.choice("abc"), chance.choice("xyz")) for n in range(1, 61)]
    shared = [SharedWrite(1, n, o) for n in range(1, 61) for o in "pq" if chance.random() < 0.3]
    await commit(store, entries, shared_writes=shared)
    cases = [
        ("a", (), ""),
        ("", (), "x"),
        ("a", (), "x"),
        ("a", ("p", "q"), ""),
        ("b", ("q",), "y"),
    ]
    for session_id, owners, decision_id in cases:
        wrote = {write.sequence for write in shared if write.owner in owners}
        expected = [
            e.sequence
            for e in entries
            if (session_id in ("", e.session_id) or e.sequence in wrote)
            and decision_id in ("", e.decision_id)
        ]
        found, more = [0], True
        while more:
            selection = Selection(session_id, owners, decision_id)
            sequences, more = await page(store, selection, found[-1], limit=limit)
            found += sequences
        assert expected and found[1:] == expected


async def test_a_place_is_lacking_unless_its_hashes_match(store):
    first, second = await commit(store, [entry(1), entry(2)])
    lacks = store.reader.lacks
    assert await lacks({1: first.tip}) == []
    assert await lacks({1: Tip(1, second.hash)}) == [(1, 1)]
    assert await lacks({1: Tip(1 << 62, second.hash)}) == [(1, 1 << 62)]
    assert await lacks({1: second.tip, 900: first.tip}) == [(900, 1)]


async def test_rows_are_replaced_removed_and_come_due_in_order(store):
    await commit(store, rows=[row("a", due_us=30), row("b", due_us=10), row("c", due_us=20)])
    assert await store.reader.owners_due(20, 5) == ["b", "c"]
    assert await store.reader.owners_due(99, 1) == ["b"]
    replaced = Row(1, 2, "b", "part", b"other")
    await commit(store, rows=[replaced, row("c", value=None), row("never", value=None)])
    assert await store.reader.rows(["b", "c", "never"]) == [replaced]
    assert await store.reader.owners_due(99, 5) == ["a"]


async def test_any_text_names_a_row_and_parts_sort_by_code_point(store):
    rows = [row("list", text, text[0].encode()) for text in ODD]
    entries = [entry(n, text, text) for n, text in enumerate(ODD, 1)]
    await commit(store, entries, [*rows, *(row(text, text) for text in ODD)])
    reader, rows = store.reader, sorted(rows)
    for text, own in zip(ODD, entries, strict=True):
        assert (
            await reader.rows([text]) == await reader.rows_at([(text, text)]) == [row(text, text)]
        )
        assert await reader.entries_of_decisions([text]) == [own]
        assert await page(store, Selection(text)) == ([own.sequence], False)
    assert await reader.rows_after("list", "", None, 99) == rows
    assert await reader.rows_after("list", rows[2].part, None, 2) == rows[3:5]
    assert [found.part for found in await reader.rows_after("list", "", b"a", 9)] == ["a", "a,b"]
    assert await reader.row_count("list") == len(ODD)


async def test_long_map_keys_and_shared_keys_that_differ_only_at_their_ends(store):
    names = [json_text(["shared", f"\0{stem}{end}"]) for stem in (LONG, "会" * 400) for end in "ab"]
    rows = [row(owner, part) for owner in names for part in names]
    shared = [SharedWrite(1, n, owner) for n, owner in enumerate(names, 1)]
    await commit(store, [entry(n) for n in range(1, 5)], rows, shared_writes=shared)
    await commit(store, rows=[rows.pop()._replace(value=None)])
    assert sorted(await store.reader.rows(names[:1])) == sorted(rows[:4])
    assert await store.reader.rows_at([(names[0], names[1]), (names[3], names[3])]) == [rows[1]]
    assert await store.reader.row_count(names[3]) == 3
    assert await page(store, Selection("none", (names[1],))) == ([2], False)
    async with store.reader.snapshot() as snapshot:
        assert sorted(await listed(snapshot.all_rows('["shared",'))) == sorted(rows)
        assert sorted(await listed(snapshot.all_shared_writes())) == shared
        assert await snapshot.damage() == await snapshot.strays() == []


async def test_a_scan_gives_each_owners_rows_together(store):
    rows = [row(owner, f"{n:04}") for owner in ("a", "b1", "b2", "c") for n in range(400)]
    shared = [SharedWrite(1, n, owner) for owner in "pq" for n in range(1, 400)]
    await commit(store, rows=random.Random(0).sample(rows, len(rows)), shared_writes=shared)
    async with store.reader.snapshot() as snapshot:
        assert await listed(snapshot.all_rows()) == rows
        assert await listed(snapshot.all_rows("b")) == rows[400:1200]
        assert sorted(await listed(snapshot.all_shared_writes())) == sorted(shared)


async def test_a_snapshot_stands_still_while_other_readers_move_on(store):
    [first] = await commit(store, rows=[row("a")])
    async with store.reader.snapshot() as snapshot:
        assert await snapshot.tips() == {1: first.tip}
        [second] = await commit(store, rows=[row("a", value=None), row("b")])
        assert await store.reader.tips() == {1: second.tip}
        assert await snapshot.tips() == {1: first.tip}
        assert await listed(snapshot.all_rows()) == [row("a")]
    with pytest.raises(KeyError):
        async with store.reader.snapshot() as snapshot:
            assert await snapshot.rows(["a", "b"]) == [row("b")]
            raise KeyError
    [third] = await commit(store)
    assert await store.reader.tips() == {1: third.tip}


async def test_a_dropped_body_leaves_its_residue_and_an_erased_owner_no_writes(store):
    shared = [SharedWrite(1, 1, LONG), SharedWrite(1, 2, "kept")]
    first, second = await commit(store, [entry(1), entry(2)], shared_writes=shared)
    await commit(store, drops={first.position: None, second.position: b"left"}, erased=[LONG])
    assert await store.reader.entries_at([first.position, second.position]) == [
        first._replace(salt=None, body=None),
        second._replace(salt=None, body=b"left"),
    ]
    async with store.reader.snapshot() as snapshot:
        assert await listed(snapshot.all_shared_writes()) == shared[1:]
