"""Writing a PostgreSQL ledger, beside other sidecars.

A transaction takes three things, always in this order, and has them until it ends:

1. the fleet's lock, which it shares with all others unless it must run alone;
2. a lock for each owner that it reads or writes, in the order of their keys;
3. the lease of a chain.

So transactions that have an owner in common take turns, and each numbers its records while it has
its locks. The server ends one that falls silent, so a lost sidecar holds nothing for long and can
commit nothing afterwards.
"""

import asyncio
import hashlib
import random
import time
from collections.abc import Collection
from contextlib import suppress

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.record import ENGINE_REVISION
from statelatch_sidecar.ledger import index
from statelatch_sidecar.ledger.formats import require_writable, steps_from
from statelatch_sidecar.ledger.postgres.connection import SILENCE_S, Address, Connection
from statelatch_sidecar.ledger.postgres.reader import ConnectionReader, PostgresReader
from statelatch_sidecar.ledger.postgres.schema import CHAINS, STEPS
from statelatch_sidecar.ledger.postgres.writing import write
from statelatch_sidecar.ledger.store import Aborted, Lease, StoreError, Tip, Writes

# The server's table of locks is small. A transaction that needs more runs alone.
MAX_LOCKS = 256

_FLEET = int.from_bytes(b"Stlt")
_BEGIN = f"""BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT set_config('idle_in_transaction_session_timeout', '{SILENCE_S}s', true),
        CASE current_setting('synchronous_commit')
            WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"""
_EXCLUSIVE = f"SELECT pg_advisory_xact_lock({_FLEET}, 0)"
_SHARED = f"SELECT pg_advisory_xact_lock_shared({_FLEET}, 0)"
_LEASE = """SELECT (SELECT version FROM statelatch.format),
    (SELECT engine_revision FROM statelatch.format), chain, sequence, hash
    FROM statelatch.chains"""
_REPLICATION = """SELECT current_setting('synchronous_standby_names') <> '',
    current_setting('synchronous_commit') <> 'local', (SELECT count(*) FROM pg_stat_replication)"""


class PostgresStore:
    """A `SharedStore` in PostgreSQL."""

    shared = True
    needs_wipe = False

    def __init__(self, address: Address) -> None:
        self.name = address.name
        self.connection = Connection(address)
        self.own = ConnectionReader(self.connection)
        self.reader = PostgresReader(address, self.connection)
        self._exclusive = False
        self._heard_s = 0.0

    @classmethod
    async def open(cls, url: str) -> "PostgresStore":
        store = cls(Address(url))
        try:
            await store._migrate()
            [(revision,)] = await store.own.fetch("SELECT engine_revision FROM statelatch.format")
            require_writable(revision, store.name)
        except BaseException as error:
            await store.close()
            if isinstance(error, StoreError):
                raise StartError(f"cannot use {store.name}: {error}") from None
            raise
        return store

    async def connect(self) -> None:
        if not self.connection.is_open:
            await self.connection.open()
            await self.reader.renew()

    async def begin(self, owners: Collection[str] | None) -> Lease:
        await self.connect()
        self._exclusive = owners is None or len(owners) > MAX_LOCKS
        locks = _EXCLUSIVE if self._exclusive else f"{_SHARED}; {_locks(owners or ())}"
        # The lowest that is free, so that a quiet fleet uses few. If none is, it waits for one.
        free = await self.connection.fetch(
            f"{_BEGIN}; {locks}; {_LEASE} ORDER BY chain LIMIT 1 FOR UPDATE SKIP LOCKED"
        )
        [(version, revision, chain, *tip)] = free or await self.connection.fetch(
            f"{_LEASE} WHERE chain = $1 FOR UPDATE", random.randint(1, CHAINS)
        )
        if version != len(STEPS):
            raise StoreError(f"a later release has moved the ledger to format {version}")
        if revision > ENGINE_REVISION:
            raise StoreError(f"a later release has moved the ledger to engine revision {revision}")
        if revision < ENGINE_REVISION:
            # This stops every sidecar of an earlier revision, so none may be in a transaction.
            if not self._exclusive:
                await self.connection.fetch("ROLLBACK")
                return await self.begin(None)
            statement = "UPDATE statelatch.format SET engine_revision = $1"
            await self.connection.fetch(statement, ENGINE_REVISION)
        self._heard_s = time.monotonic()
        return Lease(chain, Tip(*tip))

    async def lock(self, owners: Collection[str]) -> None:
        """Lock more owners.

        That is out of order and can deadlock, and the server then aborts one side.
        """
        needed = () if self._exclusive else owners
        if needed or time.monotonic() - self._heard_s > SILENCE_S / 4:
            await self.connection.fetch(_locks(needed))
            self._heard_s = time.monotonic()

    async def commit(self, writes: Writes) -> None:
        """Store the writes, and commit.

        With nothing to write, the lease still makes this wait for a synchronous standby. So a
        repeat's answer is never a decision that only a dying primary has.
        """
        if writes.entries:
            await write(self.connection, writes)
        try:
            await self.connection.fetch("COMMIT")
        except Aborted as error:
            raise StoreError(f"{error}, during the commit") from None

    async def abandon(self) -> None:
        with suppress(StoreError):
            await self.connection.fetch("ROLLBACK")

    async def wipe(self, between_commits: asyncio.Lock) -> None:
        """Do nothing: the files are the server's, and so is what deleted rows leave in them."""

    async def check(self) -> None:
        await self.connect()
        if await self.connection.fetch("SHOW transaction_read_only") != [("off",)]:
            await self.connection.close()
            raise StoreError("the database is read-only")

    async def replication_risk(self) -> str | None:
        [(has_names, waits, standby_count)] = await self.reader.fetch(_REPLICATION)
        if has_names and waits:
            return None
        why = "synchronous_commit is `local`" if has_names else "synchronous_standby_names is empty"
        what = "has only asynchronous standbys" if standby_count else "has no synchronous standby"
        return f"{what} ({why})"

    async def close(self) -> None:
        await self.connection.close()
        await self.reader.close()

    async def _migrate(self) -> None:
        await self.connect()
        if not steps_from(await self.own.format(), STEPS, self.name):
            return
        if await self.connection.fetch("SHOW server_encoding") != [("UTF8",)]:
            raise StoreError("its encoding must be UTF8")
        patiently = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 0"
        await self.connection.fetch(f"{patiently}; {_EXCLUSIVE}", answer_s=3600)
        # Making a schema takes a right that using one does not, even with IF NOT EXISTS.
        if not await self.connection.fetch(
            "SELECT 1 FROM pg_namespace WHERE nspname = 'statelatch'"
        ):
            await self.connection.fetch("CREATE SCHEMA statelatch")
        # Another sidecar may have done it while this one waited.
        version = await self.own.format()
        steps = steps_from(version, STEPS, self.name)
        setting = f"UPDATE statelatch.format SET version = {len(STEPS)}"
        await self.connection.fetch(";".join([*steps, setting]), answer_s=3600)
        if 0 < version < index.FIRST_FORMAT:
            async for postings in index.rebuilt_postings(self.own):
                await write(self.connection, Writes(postings=postings))
        await self.connection.fetch("COMMIT", answer_s=3600)


def _locks(owners: Collection[str]) -> str:
    digests = (hashlib.sha256(owner.encode()).digest() for owner in owners)
    keys = sorted({int.from_bytes(digest[:8], signed=True) for digest in digests})
    listed = ",".join(map(str, keys))
    return f"SELECT count(pg_advisory_xact_lock(key)) FROM unnest('{{{listed}}}'::bigint[]) AS key"
