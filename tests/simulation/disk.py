"""Real SQLite on real files, behind connections that fail and crash when the seed says so."""

import asyncio
import gzip
import json
import sqlite3
from contextlib import closing

from statelatch_sidecar.ledger.compression import decompressed
from tests.simulation.loop import Killed

_connect = sqlite3.connect
_FULL = 2
# Few commits hold these, so a fault would otherwise seldom meet one.
_RARE_KINDS = {"policy", "retention", "claim", "release"}


class Disk:
    def __init__(self, folder, world, kill):
        self._folder, self._world, self._kill = folder, world, kill
        self._path = folder / "ledger.db"
        self._connections = []
        self._witness = None
        self._left = {}
        # No write succeeds before this time.
        self.full_until_s = 0.0
        self.record_count = 0

    def connect_writer(self, path, **options):
        """In place of `sqlite3.connect`."""
        writer = self._open(path, factory=_Writer, **options)
        writer.disk = self
        # Another connection sees only what is committed, whatever the store believes.
        self._witness = self._open(path)
        return writer

    async def connect_reader(self, path, **options):
        """In place of `aiosqlite.connect`."""
        return _Reader(self._open(path, **options))

    def crash(self):
        """Closing a connection tidies its log, so `recover` puts back the files as they are now."""
        files = (self._path, self._path.with_suffix(".db-wal"))
        self._left = {path: path.read_bytes() for path in files if path.exists()}
        self._close()

    def recover(self):
        self._close()
        for path, content in self._left.items():
            path.write_bytes(content)
        self._left = {}

    def hazard(self, place, rate=1.0):
        world = self._world
        if world.strikes(f"crash {place}", 0.003 * rate):
            self._kill()
            raise Killed
        if world.strikes(f"error {place}", 0.006 * rate):
            raise sqlite3.OperationalError("disk I/O error")

    def before_write(self):
        if asyncio.get_running_loop().time() < self.full_until_s:
            self._world.seen["write to a full disk"] += 1
            raise sqlite3.OperationalError("database or disk is full")
        self.hazard("in a transaction", 0.3)

    def before_read(self):
        if self._world.strikes("error in a read", 0.001):
            raise sqlite3.OperationalError("disk I/O error")

    def witness(self, writer):
        """Notes the records of a commit, and gives their kinds."""
        query = "SELECT sequence, header, hash, salt, body FROM records WHERE sequence > ?"
        records = [
            {
                "sequence": n,
                "header": decompressed(h).decode(),
                "hash": x.hex(),
                "salt": s.hex(),
                "body": decompressed(b).decode(),
            }
            for n, h, x, s, b in self._witness.execute(query, [self.record_count]).fetchall()
        ]
        self.record_count += len(records)
        [[synchronous]] = writer.execute("PRAGMA synchronous").fetchall()
        self._world.note("commit", records=records, synced=synchronous >= _FULL)
        return {json.loads(record["header"])["kind"] for record in records}

    def note_what_is_kept(self):
        """With no sidecar running."""
        query = "SELECT lower(hex(hash)), body IS NOT NULL FROM records ORDER BY sequence"
        with closing(_connect(self._path)) as connection:
            rows = connection.execute(query).fetchall()
        archives = sorted(self._folder.glob("archives/*.gz"))
        lines = (
            line for path in archives for line in gzip.decompress(path.read_bytes()).splitlines()
        )
        archived = {
            record["hash"] for record in map(json.loads, lines) if record["body"] is not None
        }
        self._world.note("kept", records=rows, archived=sorted(archived))

    def _open(self, path, **options):
        self._connections.append(_connect(path, **options))
        return self._connections[-1]

    def _close(self):
        while self._connections:
            self._connections.pop().close()


class _Writer(sqlite3.Connection):
    def execute(self, statement, parameters=()):
        if statement.startswith(("INSERT", "REPLACE", "UPDATE", "DELETE")):
            self.disk.before_write()
        elif not statement.startswith("PRAGMA"):
            self.disk.before_read()
        return super().execute(statement, parameters)

    def commit(self):
        self.disk.hazard("before a commit")
        super().commit()
        kinds = self.disk.witness(self)
        self.disk.hazard("after a commit", 10 if kinds & _RARE_KINDS else 1)

    def rollback(self):
        self.disk.hazard("before a rollback", 5)
        super().rollback()


class _Reader:
    """What the store uses of aiosqlite, which would start a thread."""

    def __init__(self, connection):
        self._connection = connection

    async def execute_fetchall(self, query, parameters):
        return await asyncio.to_thread(
            lambda: self._connection.execute(query, parameters).fetchall()
        )

    async def execute(self, query, parameters):
        return _Cursor(await asyncio.to_thread(self._connection.execute, query, parameters))

    async def close(self):
        self._connection.close()


class _Cursor:
    def __init__(self, cursor):
        self._cursor = cursor

    async def fetchmany(self, most):
        return await asyncio.to_thread(self._cursor.fetchmany, most)
