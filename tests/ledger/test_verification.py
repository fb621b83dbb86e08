import shutil
from collections import Counter, defaultdict

import pytest

from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.ledger.compression import decompressed
from tests.ledger.files import allow, blamed, forge, sql
from tests.server.calls import assert_intact, batch, opening, proposal, session, shop
from tests.support.sidecars import served

FIRST_DENIAL = "SELECT sequence FROM records WHERE instr(plain(header), 'GUARD_FAILED') LIMIT 1"


def every_row(data):
    tables = [t["name"] for t in sql(data, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    rows = [(table, row) for table in tables for row in sql(data, f"SELECT * FROM {table}")]
    assert {table for table, _ in rows} == set(tables), "the sample must fill every table"
    return rows


def rounds(data):
    """Every row, in groups of one table that can be changed together.

    A group's rows name records that are not next to each other, so none is blamed for another.
    """
    groups, seen = defaultdict(list), Counter()
    for table, row in every_row(data):
        seen[table, row["sequence"]] += 1
        groups[table, row["sequence"] % 2, seen[table, row["sequence"]]].append(row)
    return [(table, rows) for (table, *_), rows in groups.items()]


def where(row):
    return "WHERE " + " AND ".join(f"{column} IS ?" for column in row)


def altered(value):
    match value:
        case bytes():
            plain = decompressed(value)
            return plain[:-1] + bytes([plain[-1] ^ 1])
        case str():
            return value + "x"
    return (value or 0) + 1000


def restore(original, data):
    shutil.rmtree(data)
    shutil.copytree(original, data)


async def test_a_ledger_with_every_kind_of_record_verifies(data):
    assert {row["kind"] for row in sql(data, "SELECT kind FROM records")} == set(Kind)
    owners = {row["owner"] for row in sql(data, "SELECT owner FROM state")}
    assert {'["queue","reviews"]', '["queue","holds"]', '["agent"]'} <= owners
    assert not await blamed(data, decisions=True)


async def test_changing_any_column_of_any_row_names_its_record(original, data):
    for table, rows in rounds(original):
        for column in rows[0]:
            restore(original, data)
            for row in rows:
                statement = f"UPDATE {table} SET {column} = ? {where(row)}"
                sql(data, statement, altered(row[column]), *row.values())
            assert {row["sequence"] for row in rows} <= await blamed(data), (table, column)


@pytest.mark.parametrize("value", ["NULL", "x'ff'", "CAST(x'ff' AS TEXT)", "-1", "0.5"])
async def test_a_value_of_another_type_names_its_record(original, data, value):
    for table, row in dict(every_row(original)).items():
        for column in sql(original, f"PRAGMA table_info({table})"):
            name, is_rowid = column["name"], column["pk"] and not column["notnull"]
            if value == "NULL" and (column["notnull"] or row[name] is None):
                continue
            if is_rowid and value != "-1":
                continue
            restore(original, data)
            sql(data, f"UPDATE {table} SET {name} = {value} {where(row)}", *row.values())
            assert row["sequence"] in await blamed(data), (table, name)


async def test_deleting_any_row_names_its_record(original, data):
    for table, row in every_row(original):
        restore(original, data)
        sql(data, f"DELETE FROM {table} {where(row)}", *row.values())
        assert row["sequence"] in await blamed(data), (table, row["sequence"])


async def test_adding_a_row_to_any_table_names_a_record(original, data):
    for table, row in dict(every_row(original)).items():
        restore(original, data)
        first = "owner" if "owner" in row else "sequence"
        added = row | {first: altered(row[first])}
        sql(data, f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", *added.values())
        assert added["sequence"] in await blamed(data), table


async def test_cutting_the_tail_anywhere_names_the_first_record_lost(data):
    for row in sql(data, "SELECT sequence FROM records ORDER BY 1 DESC"):
        sql(data, "DELETE FROM records WHERE sequence = ?", row["sequence"])
        assert row["sequence"] in await blamed(data)


async def test_a_wrong_decision_with_right_hashes_is_caught_by_deriving_it(data):
    [denial] = sql(data, FIRST_DENIAL)
    forge(data, denial["sequence"], allow)
    assert not await blamed(data)
    assert await blamed(data, decisions=True) == {denial["sequence"]}


async def test_a_decision_that_another_release_worded_otherwise_is_derived(data):
    [denial] = sql(data, FIRST_DENIAL)

    def reword(_, body):
        body["decision"]["message"] = body["decision"]["findings"][0]["message"] = "No."

    forge(data, denial["sequence"], reword)
    assert not await blamed(data, decisions=True)
    forge(data, denial["sequence"], lambda _, b: b["decision"]["findings"][0].update(rule="other"))
    assert await blamed(data, decisions=True) == {denial["sequence"]}


@pytest.mark.parametrize(
    "edit",
    [
        lambda _, body: body["changes"][0].update(new="forged"),
        lambda _, body: body["changes"][0].update(old="forged"),
        lambda _, body: body.pop("heads"),
        lambda header, _: header.update(session_previous=[1, 2]),
    ],
    ids=["new value", "old value", "no head", "previous record"],
)
async def test_a_record_with_right_hashes_must_still_fit_its_session(data, edit):
    forge(data, 4, edit)
    assert await blamed(data) == {4}


async def test_a_write_with_no_session_must_still_fit_its_entity(data):
    [write] = sql(data, "SELECT sequence FROM records WHERE kind = 'write' LIMIT 1")
    forge(data, write["sequence"], lambda _, body: body["changes"][0].update(old=1))
    assert await blamed(data) == {write["sequence"]}


async def test_a_rejection_forged_into_an_approval_is_caught_by_deriving_it(data):
    [approval] = sql(data, "SELECT sequence FROM records WHERE instr(plain(body), '\"resolve\"')")
    forge(data, approval["sequence"], lambda _, body: body["command"].update(approve=False))
    assert approval["sequence"] in await blamed(data, decisions=True)


async def test_a_command_whose_records_span_pages_is_derived(tmp_path):
    async with served(shop(), tmp_path / "data") as sidecar:
        await sidecar.agent.Batch(batch(opening(), *(proposal() for _ in range(120))))
        sidecar.clock.advance(600)
        assert not (await session(sidecar)).open_decision_ids
        assert (await assert_intact(sidecar)).record_count == 242
