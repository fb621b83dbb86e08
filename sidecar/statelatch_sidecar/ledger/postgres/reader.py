"""Reading a PostgreSQL ledger: on a small pool of connections, or on one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger.formats import require_readable
from statelatch_sidecar.ledger.postgres.connection import Address, Connection
from statelatch_sidecar.ledger.postgres.queries import Queries
from statelatch_sidecar.ledger.postgres.schema import STEPS, index_key
from statelatch_sidecar.ledger.store import Aborted, Posting, Row, SharedWrite, StoreError

CONNECTIONS = 4
# A snapshot may be held while a ledger is verified, so it never takes the last connection.
_SNAPSHOTS = CONNECTIONS - 1
_WAIT_S = 10
_ROW = ", ".join(Row._fields)
_SCAN_ROWS = 500


class PostgresReader(Queries):
    """A reader that borrows a connection from a small pool for each query or snapshot."""

    def __init__(self, address: Address, writer: Connection | None = None) -> None:
        self._address, self._writer = address, writer
        self._idle: list[Connection] = []
        self._connections = asyncio.Semaphore(CONNECTIONS)
        self._snapshots = asyncio.Semaphore(_SNAPSHOTS)
        # A connection from before the last `renew` is not used again.
        self._generation = 0

    @classmethod
    async def open(cls, address: Address) -> "PostgresReader":
        reader = cls(address)
        try:
            require_readable(await reader.format(), STEPS, address.name)
        except BaseException:
            await reader.close()
            raise
        return reader

    async def fetch(self, query: str, *values: object) -> list[Any]:
        async with self._borrowed() as connection:
            return await self._first(connection, query, *values)

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator["ConnectionReader"]:
        async with _within(self._snapshots), self._borrowed() as connection:
            await self._first(
                connection,
                """BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
                SET LOCAL idle_in_transaction_session_timeout = '60s'""",
            )
            try:
                yield ConnectionReader(connection)
            except BaseException:
                await connection.close()
                raise
            with suppress(StoreError):
                await connection.fetch("COMMIT")

    async def renew(self) -> None:
        """Close the idle connections, which after a failover may lead to a stale standby."""
        self._generation += 1
        while self._idle:
            await self._idle.pop().close()

    close = renew

    @asynccontextmanager
    async def _borrowed(self) -> AsyncIterator[Connection]:
        async with _within(self._connections):
            connection = self._idle.pop() if self._idle else Connection(self._address)
            generation = self._generation
            try:
                yield connection
            finally:
                if connection.is_open and generation == self._generation:
                    self._idle.append(connection)
                else:
                    await connection.close()

    async def _first(self, connection: Connection, query: str, *values: object) -> list[Any]:
        """Run a borrowed connection's first query, and connect again if it died while idle."""
        if connection.is_open:
            with suppress(Aborted):
                return await connection.fetch(query, *values)
        # While the writer has a primary, nothing would renew a connection that fell to a standby.
        await connection.open(or_read_only=not (self._writer and self._writer.is_open))
        return await connection.fetch(query, *values)


class ConnectionReader(Queries):
    """A `Reader`, and a `Snapshot`, on one connection and in whatever transaction that has."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def fetch(self, query: str, *values: object) -> list[Any]:
        return await self._connection.fetch(query, *values)

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator["ConnectionReader"]:
        """Yield this reader itself, since the ledger stands still for an exclusive transaction."""
        yield self

    async def all_rows(self, prefix: str = "") -> AsyncIterator[Row]:
        async for *values, _, _ in self._scan("state", _ROW, "owner_key, part_key", prefix, ""):
            if not (row := Row._make(values)).owner.startswith(prefix):
                return
            yield row

    async def all_shared_writes(self) -> AsyncIterator[SharedWrite]:
        key = "owner_key, chain, sequence"
        async for owner, _, chain, sequence in self._scan("shared_writes", "owner", key, "", 0, 0):
            yield SharedWrite(chain, sequence, owner)

    async def all_postings(self) -> AsyncIterator[Posting]:
        key = "term, time_us, chain, sequence"
        async for row in self._scan("postings", "NULL", key, "", 0, 0, 0):
            yield row[1:]

    async def strays(self) -> list[Position]:
        query = """SELECT r.chain, r.sequence FROM statelatch.records AS r
            LEFT JOIN statelatch.chains AS c USING (chain)
            WHERE r.sequence NOT BETWEEN 1 AND coalesce(c.sequence, 0) LIMIT 100"""
        return list(map(Position._make, await self._connection.fetch(query, answer_s=3600)))

    async def damage(self) -> list[str]:
        """Name the rows that a lookup would miss. Pages and indexes are left to `pg_amcheck`."""
        damage = []
        scan = self._scan("state", "owner, part", "owner_key, part_key", "", "")
        async for owner, part, *keys in scan:
            if keys != [index_key(owner), index_key(part)]:
                damage.append(f"a row of {owner} is filed under another name")
        scan = self._scan("shared_writes", "owner", "owner_key, chain, sequence", "", 0, 0)
        async for owner, key, *_ in scan:
            if key != index_key(owner):
                damage.append(f"a write to {owner} is filed under another name")
        return damage[:10]

    async def close(self) -> None:
        await self._connection.close()

    async def _scan(self, table: str, shown: str, key: str, *start: object) -> AsyncIterator[Any]:
        """Yield a table's rows, a page a statement, in the order of the key that ends each."""
        places = ", ".join(f"${n}" for n, _ in enumerate(start, 1))
        query = f"""SELECT {shown}, {key} FROM statelatch.{table}
            WHERE ({key}) > ({places}) ORDER BY {key} LIMIT {_SCAN_ROWS}"""
        while page := await self.fetch(query, *start):
            for row in page:
                yield row
            start = page[-1][-len(start) :]


@asynccontextmanager
async def _within(limit: asyncio.Semaphore) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_WAIT_S):
            await limit.acquire()
    except TimeoutError:
        raise StoreError(f"no connection to PostgreSQL was free for {_WAIT_S} s") from None
    try:
        yield
    finally:
        limit.release()
