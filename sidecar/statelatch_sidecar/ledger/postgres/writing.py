"""A transaction's writes as statements. The usual ones make a single statement."""

from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.ledger.compression import compressed, stored_columns
from statelatch_sidecar.ledger.postgres.connection import ANSWER_S, Connection, columns
from statelatch_sidecar.ledger.postgres.schema import index_key
from statelatch_sidecar.ledger.postgres.sql import each
from statelatch_sidecar.ledger.store import Writes

# `unnest` keeps the order of its arrays, and that is the order in which numbers are given.
_WRITE = """WITH
    records AS (
        INSERT INTO statelatch.records SELECT * FROM unnest($1::int[], $2::bigint[], $3::text[],
            $4::text[], $5::text[], $6::bytea[], $7::bytea[], $8::bytea[], $9::bytea[])),
    rows (chain, sequence, owner, part, value, due_us, owner_key, part_key) AS (
        SELECT * FROM unnest($10::int[], $11::bigint[], $12::text[], $13::text[], $14::bytea[],
            $15::bigint[], $16::text[], $17::text[])),
    written AS (
        INSERT INTO statelatch.state SELECT * FROM rows WHERE value IS NOT NULL
        ON CONFLICT (owner_key, part_key) DO UPDATE SET chain = excluded.chain,
            sequence = excluded.sequence, value = excluded.value, due_us = excluded.due_us),
    removed AS (
        DELETE FROM statelatch.state
        WHERE (owner_key, part_key) IN (SELECT owner_key, part_key FROM rows WHERE value IS NULL)),
    shared AS (
        INSERT INTO statelatch.shared_writes
        SELECT * FROM unnest($18::int[], $19::bigint[], $20::text[], $21::text[])),
    posted AS (
        INSERT INTO statelatch.postings (term, time_us, chain, sequence)
        SELECT * FROM unnest($22::text[], $23::bigint[], $24::int[], $25::bigint[])
        ON CONFLICT DO NOTHING)
    UPDATE statelatch.chains SET sequence = $27, hash = $28 WHERE chain = $26"""
_EACH_POSTING = each(
    "SELECT ctid FROM statelatch.postings",
    term="text",
    time_us="bigint",
    chain="int",
    sequence="bigint",
)
_REMOVE_POSTINGS = f"DELETE FROM statelatch.postings WHERE ctid = ANY(ARRAY({_EACH_POSTING}))"
_DROP = """UPDATE statelatch.records SET salt = NULL, body = residue
    FROM unnest($1::int[], $2::bigint[], $3::bytea[]) AS drops (c, s, residue)
    WHERE chain = c AND sequence = s"""
_ERASE = "DELETE FROM statelatch.shared_writes WHERE owner_key = ANY($1::text[])"
_SLOWEST_BYTES_A_SECOND = 2 * MIB


async def write(connection: Connection, writes: Writes) -> None:
    entries, tip = writes.entries, (0, 0, b"")
    if entries:
        tip = (entries[-1].chain, *entries[-1].tip)
    rows = [(*row, index_key(row.owner), index_key(row.part)) for row in writes.rows.values()]
    shared = [(*write, index_key(write.owner)) for write in writes.shared_writes]
    size_bytes = sum(len(entry.body or b"") for entry in entries)
    await connection.fetch(
        _WRITE,
        *(*columns(stored_columns(entries), 9), *columns(rows, 8), *columns(shared, 4)),
        *(*columns(writes.postings, 4), *tip),
        answer_s=ANSWER_S + size_bytes / _SLOWEST_BYTES_A_SECOND,
    )
    if drops := [(*at, compressed(residue)) for at, residue in writes.drops.items()]:
        await connection.fetch(_DROP, *columns(drops, 3), answer_s=60)
    if writes.removed_postings:
        await connection.fetch(_REMOVE_POSTINGS, *columns(writes.removed_postings, 4), answer_s=60)
    if writes.erased:
        await connection.fetch(_ERASE, list(map(index_key, writes.erased)), answer_s=60)
