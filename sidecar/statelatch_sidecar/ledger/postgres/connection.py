"""A connection to PostgreSQL that is made when needed, and never waits for ever."""

import asyncio
import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import AsyncConnection, AsyncRawCursor
from psycopg.conninfo import conninfo_to_dict

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger.store import Aborted, StoreError

# How long the server lets a transaction be silent, and how long a sidecar lets the server be.
SILENCE_S, ANSWER_S = 3, 6.0
# The URL may set any of these otherwise.
_DEFAULTS = {"connect_timeout": 2, "application_name": "statelatch"}
_SETTINGS = f"""SELECT
    -- The server, too, must notice a sidecar that has vanished, and free what it held.
    set_config('tcp_user_timeout', '5000', false),
    set_config('tcp_keepalives_idle', '5', false),
    set_config('tcp_keepalives_interval', '1', false),
    -- A session that waits for a lock does not notice that its sidecar has hung up.
    set_config('lock_timeout', '{SILENCE_S + 1}s', false),
    set_config('jit', 'off', false),
    -- Every query walks an index. Tables start empty and grow faster than their statistics, so a
    -- planner that was free to choose would read them whole.
    set_config('enable_seqscan', 'off', false),
    set_config('enable_bitmapscan', 'off', false)"""
# With a stray `@`, libpq would take a part of the password for the host's or the database's name.
_URL = re.compile(r"postgres(ql)?://([^@/?]*@)?[^@/?]*(/[^@?]*(\?.*)?|\?[^@]*)?")
# A transaction rolled back or ran out of time; a lock or the lock table was not to be had.
_ABORTS = ("40", "25P03", "55P03", "53200")


class Address:
    """A libpq URL, which may name several hosts."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # Its text quotes the URL, and so the password.
            given = {}
        if not (given and _URL.fullmatch(url)):
            problem = "--store is not a URL such as postgresql://USER@HOST:5432/DATABASE"
            raise StartError(f"{problem}; percent-encode a password's `@/?%`")
        self.parameters: dict[str, Any] = _DEFAULTS | given
        self.name = f"the database `{given.get('dbname', '')}` at {given.get('host', 'its host')}"


class Connection:
    """One connection to the server, for one task at a time."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._connection: AsyncConnection[Any] | None = None

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    async def open(self, *, or_read_only: bool = False) -> None:
        """Connect to the first writable server or, failing that and if asked, to any."""
        if self._connection is None:
            try:
                self._connection = await self._connect("read-write")
            except StoreError:
                if not or_read_only:
                    raise
                self._connection = await self._connect("any")
            await self.fetch(_SETTINGS)

    async def fetch(self, query: str, *values: object, answer_s: float = ANSWER_S) -> list[Any]:
        """Return a query's rows. With no values it may be several statements, and the last counts.

        Any failure closes the connection, and with that ends its transaction.
        """
        connection = self._connection
        if connection is None:
            raise Aborted("the connection was lost")
        # psycopg must never be cancelled: see `_hang_up`.
        answer = asyncio.create_task(_ask(connection, query, values))
        try:
            async with asyncio.timeout(answer_s):
                return await asyncio.shield(answer)
        except BaseException as error:
            lost, self._connection = connection.broken, None
            _hang_up(connection)
            await asyncio.gather(answer, return_exceptions=True)
            await connection.close()
            if isinstance(error, TimeoutError):
                raise StoreError(f"PostgreSQL gave no answer in {answer_s:.0f} s") from None
            if isinstance(error, psycopg.Error):
                again = lost or (error.sqlstate or "").startswith(_ABORTS)
                raise (Aborted if again else StoreError)(_text(error)) from None
            raise

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    async def _connect(self, wanted: str) -> AsyncConnection[Any]:
        fixed = {"target_session_attrs": wanted, "client_encoding": "UTF8"}
        parameters: dict[str, Any] = self._address.parameters | fixed
        try:
            return await AsyncConnection.connect(**parameters, autocommit=True)
        except psycopg.Error as error:
            raise StoreError(_text(error)) from None


def columns(rows: Sequence[Sequence[object]], count: int) -> list[list[object]]:
    """Turn rows into one array for each column, for `unnest`."""
    return list(map(list, zip(*rows, strict=True))) if rows else [[]] * count


async def _ask(connection: AsyncConnection[Any], query: str, values: Sequence[object]) -> list[Any]:
    cursor = AsyncRawCursor(connection)
    await cursor.execute(query, values or None, prepare=bool(values), binary=bool(values))
    while cursor.nextset():
        pass
    return await cursor.fetchall() if cursor.description else []


def _hang_up(connection: AsyncConnection[Any]) -> None:
    """Shut a connection's socket down.

    A cancel request would need the network, and could end a commit's wait for its standby as if
    that had answered.
    """
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as own:
        own.shutdown(socket.SHUT_RDWR)


def _text(error: psycopg.Error) -> str:
    """Return an error's message without its detail, which may quote a row."""
    return error.diag.message_primary or str(error).partition("\n")[0]
