"""Filling an empty PostgreSQL ledger from a SQLite one, whole or not at all."""

from collections.abc import AsyncIterator
from typing import TypeVar

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.postgres.store import PostgresStore
from statelatch_sidecar.ledger.postgres.writing import write
from statelatch_sidecar.ledger.store import Snapshot, Writes, extent_of

_ROWS_A_STATEMENT = 200
_POSTINGS_A_STATEMENT = 2000

Item = TypeVar("Item")


async def copy_into(store: PostgresStore, source: Snapshot) -> None:
    """Copy a ledger into an empty store.

    The chain, the state, the index and the records' numbers stay as they are.
    """
    connection = store.connection
    await store.begin(None)
    if await store.own.tips():
        raise StartError(f"{store.name} has a ledger already; copy into an empty database")
    await connection.fetch(
        """SET LOCAL idle_in_transaction_session_timeout = '60s';
        ALTER TABLE statelatch.records ALTER number RESTART"""
    )
    async for entries in batches(source, {}, extent_of(await source.tips()), limit=1000):
        await write(connection, Writes(entries))
    async for rows in _chunks(source.all_rows(), _ROWS_A_STATEMENT):
        await write(connection, Writes(rows={(row.owner, row.part): row for row in rows}))
    async for shared_writes in _chunks(source.all_shared_writes(), _ROWS_A_STATEMENT):
        await write(connection, Writes(shared_writes=shared_writes))
    async for postings in _chunks(source.all_postings(), _POSTINGS_A_STATEMENT):
        await write(connection, Writes(postings=postings))
    tables = "statelatch.records, statelatch.state, statelatch.shared_writes, statelatch.postings"
    await connection.fetch(f"ANALYZE {tables}; COMMIT", answer_s=600)


async def _chunks(items: AsyncIterator[Item], size: int) -> AsyncIterator[list[Item]]:
    chunk = []
    async for item in items:
        chunk.append(item)
        if len(chunk) == size:
            yield chunk
            chunk = []
    yield chunk
