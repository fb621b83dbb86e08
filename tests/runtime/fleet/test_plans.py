"""No query reads more of a ledger than it needs, though its plan was made when that was small."""

import pytest

from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger.postgres.store import PostgresStore
from statelatch_sidecar.ledger.postgres.writing import write
from statelatch_sidecar.ledger.store import Row, Selection, Stamp, Tip, Writes
from tests.support.postgres import sql

FILL = """SET search_path = statelatch;
    CREATE TEMPORARY TABLE n AS SELECT generate_series({first}, {last}) AS i;
    INSERT INTO records SELECT 1 + i % 4, 1 + i / 4, 'decision', 's' || i / 20, 'd' || i / 2, '', ''
        FROM n;
    UPDATE chains SET sequence = 1 + {last} / 4 WHERE chain <= 4;
    INSERT INTO state SELECT 1, 1, owner, 'p' || i, '', NULL, owner, 'p' || i
        FROM n, coalesce(CASE WHEN i % 5 > 0 THEN 'o' || i / 10 END, 'list') AS owner;
    INSERT INTO shared_writes SELECT 1 + i % 4, 1 + i / 4, 'o' || i / 10, 'o' || i / 10 FROM n;
    INSERT INTO postings SELECT i, 1 + i / 4, 1 + i % 4, 't' || i % 7 FROM n"""
# Index entries and table rows alike, in this transaction.
READ = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'statelatch'::regnamespace"""
LAST = 19_999
SELECTIONS = [("", (), ""), ("s900", (), ""), ("s900", ("o5",), ""), ("", (), "d9000")]
SELECTIONS += [("s450", ("o5",), "d4500")]


def queries(store):
    own, until = store.own, dict.fromkeys(range(1, 5), LAST // 4 + 1)
    removal = Writes(rows={("o9", "none"): Row(1, 1, "o9", "none", None)})
    removal.removed_postings.append(("t1", 9000, 1, 1))
    return {
        "lacks": lambda: own.lacks({4: Tip(4000, b"")}),
        "entries_at": lambda: own.entries_at([Position(1, 5), Position(4, 4000)]),
        "entries_of_decisions": lambda: own.entries_of_decisions(["d5", "d9000"]),
        "policy_entries": own.policy_entries,
        "rows": lambda: own.rows(["o5", "o999"]),
        "rows_at": lambda: own.rows_at([("o5", "p51"), ("o999", "p9991")]),
        "rows_after": lambda: own.rows_after("list", "", None, 10),
        "owners_due": lambda: own.owners_due(1 << 60, 10),
        "terms": lambda: own.terms("t", "", 10),
        "newest": lambda: own.newest(["t1", "t2", "none"], 0, Stamp(9000, 1, 1), 10),
        "record_count": lambda: own.record_count(["t1", "t2"], 5, 9000, 10),
        "decisions_starting": lambda: own.decisions_starting("d", 10),
        "write": lambda: write(store.connection, removal),
        **{s: lambda s=s: own.entries({}, until, Selection(*s), 10, 1 << 20) for s in SELECTIONS},
    }


@pytest.mark.parametrize("analyzed", [False, True])
async def test_a_query_reads_few_rows(database, analyzed):
    store = await PostgresStore.open(database)
    sql(database, FILL.format(first=0, last=39))
    if analyzed:
        sql(database, "ANALYZE")
    # The server keeps a statement's plan once it has run a few times.
    for query in [*queries(store).values()] * 7:
        await query()
    sql(database, FILL.format(first=40, last=LAST))

    counts = {}
    for name, query in queries(store).items():
        [(before,)] = await store.connection.fetch(f"BEGIN; {READ}")
        await query()
        [(after,)] = await store.connection.fetch(READ)
        await store.abandon()
        counts[name] = after - before
    await store.close()
    assert counts["rows_after"] >= 10
    assert {name: count for name, count in counts.items() if count > 200} == {}
