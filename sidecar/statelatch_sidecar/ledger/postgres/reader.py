"""A few connections for reading, which any number of tasks share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger.formats import require_current
from statelatch_sidecar.ledger.postgres.link import Address, Link
from statelatch_sidecar.ledger.postgres.queries import Queries
from statelatch_sidecar.ledger.postgres.schema import STEPS
from statelatch_sidecar.ledger.store import Aborted, StoreError

LINKS = 4
# A snapshot may be held while a ledger is verified, so it never takes the last link.
_SNAPSHOTS = LINKS - 1
_WAIT_S = 10


class PostgresReader(Queries):
    def __init__(self, address: Address, writer: Link | None = None) -> None:
        self._address, self._writer = address, writer
        self._idle: list[Link] = []
        self._links, self._snapshots = asyncio.Semaphore(LINKS), asyncio.Semaphore(_SNAPSHOTS)
        # A link from before the last `renew` is not used again.
        self._generation = 0

    @classmethod
    async def open(cls, address: Address) -> "PostgresReader":
        reader = cls(address)
        try:
            if not (version := await reader.format()):
                raise StartError(f"{address.name} holds no ledger")
            require_current(version, STEPS, address.name)
        except BaseException:
            await reader.close()
            raise
        return reader

    async def fetch(self, query: str, *values: object) -> list[Any]:
        async with self._borrowed() as link:
            return await self._first(link, query, *values)

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Queries]:
        async with _within(self._snapshots), self._borrowed() as link:
            await self._first(
                link,
                """BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
                SET LOCAL idle_in_transaction_session_timeout = '60s'""",
            )
            try:
                yield Queries(link)
            except BaseException:
                await link.close()
                raise
            with suppress(StoreError):
                await link.fetch("COMMIT")

    async def renew(self) -> None:
        """The primary may be another server now, and a standby can lack what was just written."""
        self._generation += 1
        while self._idle:
            await self._idle.pop().close()

    close = renew

    @asynccontextmanager
    async def _borrowed(self) -> AsyncIterator[Link]:
        async with _within(self._links):
            link = self._idle.pop() if self._idle else Link(self._address)
            generation = self._generation
            try:
                yield link
            finally:
                if link.is_open and generation == self._generation:
                    self._idle.append(link)
                else:
                    await link.close()

    async def _first(self, link: Link, query: str, *values: object) -> list[Any]:
        """A link may have died while it was idle."""
        if link.is_open:
            with suppress(Aborted):
                return await link.fetch(query, *values)
        # While the writer has a primary, nothing would ever renew a link that fell to a standby.
        await link.open(or_read_only=not (self._writer and self._writer.is_open))
        return await link.fetch(query, *values)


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
