"""A few connections for reading, which any number of tasks share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from statelatch_sidecar.ledger.formats import require_readable
from statelatch_sidecar.ledger.postgres.connection import Address, Connection
from statelatch_sidecar.ledger.postgres.queries import Queries
from statelatch_sidecar.ledger.postgres.schema import STEPS
from statelatch_sidecar.ledger.store import Aborted, StoreError

CONNECTIONS = 4
# A snapshot may be held while a ledger is verified, so it never takes the last connection.
_SNAPSHOTS = CONNECTIONS - 1
_WAIT_S = 10


class PostgresReader(Queries):
    """A reader that borrows a connection from a small pool for each query or snapshot."""

    def __init__(self, address: Address, writer: Connection | None = None) -> None:
        self._address, self._writer = address, writer
        self._idle: list[Connection] = []
        self._connections, self._snapshots = (
            asyncio.Semaphore(CONNECTIONS),
            asyncio.Semaphore(_SNAPSHOTS),
        )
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
    async def snapshot(self) -> AsyncIterator[Queries]:
        async with _within(self._snapshots), self._borrowed() as connection:
            await self._first(
                connection,
                """BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
                SET LOCAL idle_in_transaction_session_timeout = '60s'""",
            )
            try:
                yield Queries(connection)
            except BaseException:
                await connection.close()
                raise
            with suppress(StoreError):
                await connection.fetch("COMMIT")

    async def renew(self) -> None:
        """Close the idle connections.

        After a failover they may lead to a standby that is behind.
        """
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
