"""A ledger's file, as someone with a SQLite shell sees it."""

import hashlib
import json
import sqlite3
from contextlib import closing, suppress

import msgspec

from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.ledger.chain import read_body, read_header
from statelatch_sidecar.ledger.compression import decompressed
from statelatch_sidecar.ledger.index import identity_in, postings_of
from statelatch_sidecar.ledger.rows import owner_of
from statelatch_sidecar.ledger.sqlite.reader import SqliteReader
from statelatch_sidecar.ledger.verifying.verify import verify


def sql(data, statement, *parameters):
    """In the statement, `plain(header)` and `plain(body)` are those columns uncompressed."""
    with closing(sqlite3.connect(data / "ledger.db", isolation_level=None)) as database:
        database.row_factory = sqlite3.Row
        database.execute("PRAGMA synchronous = OFF")
        database.create_function("plain", 1, decompressed)
        return [dict(row) for row in database.execute(statement, parameters)]


def forge(data, sequence, edit):
    """Change a record, and make the index, its digest and all the hashes from it on fit."""
    before = sql(data, "SELECT hash FROM records WHERE sequence = ?", sequence - 1)
    previous = before[0]["hash"] if before else bytes(32)
    for row in sql(data, "SELECT * FROM records WHERE sequence >= ? ORDER BY 1", sequence):
        header, body = (json.loads(decompressed(row[c]) or "null") for c in ("header", "body"))
        if row["sequence"] == sequence:
            edit(header, body)
        if body := body and json.dumps(body).encode():
            header["body_digest"] = hashlib.sha256(row["salt"] + body).hexdigest()
        header = json.dumps(header | {"previous_hash": previous.hex()}).encode()
        previous = hashlib.sha256(header).digest()
        statement = "UPDATE records SET header = ?, hash = ?, body = ? WHERE sequence = ?"
        sql(data, statement, header, previous, body, row["sequence"])
    _index_again(data, sequence)


def allow(header, body):
    """An edit for `forge`, which turns a decision into an allow."""
    header["verdict"] = body["decision"]["verdict"] = "allow"


def _index_again(data, sequence):
    [row] = sql(
        data,
        "SELECT *, plain(header) AS h, plain(body) AS b FROM records WHERE sequence = ?",
        sequence,
    )
    owner = owner_of(("session", row["session_id"]))
    stored = sql(data, "SELECT value FROM state WHERE owner = ? AND part = 'identity'", owner)
    subject = identity_in(stored[0]["value"]).subject if stored and row["salt"] else ""
    sql(data, "DELETE FROM postings WHERE sequence = ?", sequence)
    with suppress(msgspec.DecodeError):
        record = Record(read_header(row["h"]), read_body(row["b"] or b"{}"))
        for posting in postings_of(record, subject):
            sql(data, "INSERT INTO postings VALUES (?, ?, ?, ?)", *posting)


async def verified(data, *, decisions=False):
    async with SqliteReader.opened(data) as reader:
        return await verify(reader, decisions=decisions)


async def blamed(data, *, decisions=False):
    """The sequence of each record that `verify` names."""
    return {at.sequence for at, _ in (await verified(data, decisions=decisions)).problems}
