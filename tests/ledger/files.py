"""A ledger's file, as someone with a SQLite shell sees it."""

import sqlite3
from contextlib import closing

from statelatch_sidecar.ledger.sqlite.reader import SqliteReader
from statelatch_sidecar.ledger.verifying.verify import verify


def sql(data, statement, *parameters):
    with closing(sqlite3.connect(data / "ledger.db", isolation_level=None)) as database:
        database.row_factory = sqlite3.Row
        database.execute("PRAGMA synchronous = OFF")
        return [dict(row) for row in database.execute(statement, parameters)]


async def blamed(data, *, decisions=False):
    """The sequence of each record that `verify` names."""
    reader = await SqliteReader.open(data)
    try:
        found = await verify(reader, decisions=decisions)
    finally:
        await reader.close()
    return {at.sequence for at, _ in found.problems}
