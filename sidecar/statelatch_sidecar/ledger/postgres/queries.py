"""Reading a PostgreSQL ledger."""

import math
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from operator import itemgetter
from typing import Any

from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger.compression import entries_from
from statelatch_sidecar.ledger.postgres import lookups
from statelatch_sidecar.ledger.postgres.connection import Connection, columns
from statelatch_sidecar.ledger.postgres.lookups import each, sizes_of_next
from statelatch_sidecar.ledger.postgres.schema import KEY_PREFIX_LENGTH, index_key
from statelatch_sidecar.ledger.store import (
    LAST_CHARACTER,
    Entry,
    Extent,
    Place,
    Posting,
    Row,
    Selection,
    SharedWrite,
    Stamp,
    StoreError,
    Tip,
    fitting,
)

_ENTRIES = f"SELECT {', '.join(Entry._fields)} FROM statelatch.records"
_NUMBER = itemgetter(Entry._fields.index("number"))
_ROW = ", ".join(Row._fields)
_ROWS = f"SELECT {_ROW} FROM statelatch.state"
_SCAN_ROWS = 500
_BEHIND = "only a standby can be reached, and it is behind"


class Queries:
    """The queries of a ledger, on one connection and in whatever transaction that has."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def fetch(self, query: str, *values: object) -> list[Any]:
        return await self._connection.fetch(query, *values)

    async def format(self) -> int:
        """Return the ledger's format, or 0 for a database with no ledger."""
        [(table,)] = await self.fetch("SELECT to_regclass('statelatch.format')")
        found = await self.fetch("SELECT version FROM statelatch.format") if table else [[0]]
        return int(found[0][0])

    async def tips(self) -> dict[int, Tip]:
        query = "SELECT chain, sequence, hash FROM statelatch.chains WHERE sequence > $1"
        return {chain: Tip(*tip) for chain, *tip in await self.fetch(query, 0)}

    async def lacks(self, place: Place) -> list[Position]:
        query = """SELECT c, s, pg_is_in_recovery()
            FROM unnest($1::int[], $2::bigint[], $3::bytea[]) AS asked (c, s, h)
            WHERE h IS DISTINCT FROM
                (SELECT hash FROM statelatch.records WHERE chain = c AND sequence = s)"""
        found = await self.fetch(query, *columns([(c, *tip) for c, tip in place.items()], 3))
        if any(standby for *_, standby in found):
            raise StoreError(_BEHIND)
        return [Position(chain, sequence) for chain, sequence, _ in found]

    async def entries_at(self, positions: Collection[Position]) -> list[Entry]:
        query = each(_ENTRIES, chain="bigint", sequence="bigint")
        return await self._entries(query, *columns(list(set(positions)), 2))

    async def entry_numbered(self, number: int) -> Entry | None:
        return next(
            iter(await self._entries(f"{_ENTRIES} WHERE number = $1::bigint", number)), None
        )

    async def entries(
        self, after: Extent, until: Extent, selection: Selection, limit: int, limit_bytes: int
    ) -> tuple[list[Entry], bool]:
        spans = [(c, after.get(c, 0), last) for c, last in until.items() if last > after.get(c, 0)]
        if not spans:
            return [], False
        owners = list(map(index_key, selection.owners))
        selected = (selection.session_id, selection.decision_id, owners)
        sizes = await self.fetch(sizes_of_next(selection), *columns(spans, 3), limit + 1, *selected)
        if (None, None) in sizes:
            raise StoreError(_BEHIND)
        chosen = fitting(sizes[:limit], limit_bytes)
        found = await self.fetch(each(_ENTRIES, number="bigint"), chosen) if chosen else []
        if len(found) < len(chosen):
            raise StoreError("records went missing between two reads, as after a failover")
        entries = entries_from(sorted(found, key=_NUMBER), limit_bytes)
        return entries, len(entries) < len(sizes)

    async def entries_of_decisions(self, decision_ids: Collection[str]) -> list[Entry]:
        return await self._entries(each(_ENTRIES, decision_id="text"), list(set(decision_ids)))

    async def policy_entries(self) -> list[Entry]:
        return await self._entries(f"{_ENTRIES} WHERE kind = 'policy'")

    async def rows(self, owners: Collection[str]) -> list[Row]:
        return await self._rows(each(_ROWS, owner_key="text"), list(set(map(index_key, owners))))

    async def rows_at(self, names: Collection[tuple[str, str]]) -> list[Row]:
        keys = columns([(index_key(owner), index_key(part)) for owner, part in set(names)], 2)
        return await self._rows(each(_ROWS, owner_key="text", part_key="text"), *keys)

    async def rows_starting(self, owner: str, prefix: str) -> list[Row]:
        query = f"{_ROWS} WHERE owner_key = $1 AND part_key >= $2 AND part_key < $2 || chr(1114111)"
        rows = await self._rows(query, index_key(owner), prefix[:KEY_PREFIX_LENGTH])
        return [row for row in rows if row.part.startswith(prefix)]

    async def rows_after(self, owner: str, part: str, value: bytes | None, limit: int) -> list[Row]:
        query = f"""{_ROWS} WHERE owner_key = $1 AND part_key > $2
            AND value = coalesce($3::bytea, value) ORDER BY part_key LIMIT $4"""
        return await self._rows(query, index_key(owner), part, value, limit)

    async def row_count(self, owner: str) -> int:
        query = "SELECT count(*) FROM statelatch.state WHERE owner_key = $1"
        [(count,)] = await self.fetch(query, index_key(owner))
        return int(count)

    async def owners_due(self, now_us: int, limit: int) -> list[str]:
        query = "SELECT owner FROM statelatch.state WHERE due_us <= $1 ORDER BY due_us LIMIT $2"
        return [owner for (owner,) in await self.fetch(query, now_us, limit)]

    async def terms(self, prefix: str, after: str, limit: int) -> list[str]:
        found = await self.fetch(lookups.TERMS, max(prefix, after), prefix + LAST_CHARACTER, limit)
        return [term for (term,) in found]

    async def newest(
        self, terms: Sequence[str], start_us: int, before: Stamp, limit: int
    ) -> list[Stamp]:
        found = await self.fetch(lookups.NEWEST, list(terms), start_us, *before, limit)
        return list(map(Stamp._make, found))

    async def record_count(
        self, terms: Sequence[str], start_us: int, end_us: int, limit: int
    ) -> int:
        [(count,)] = await self.fetch(lookups.RECORD_COUNT, list(terms), start_us, end_us, limit)
        return int(count)

    async def decisions_starting(self, prefix: str, limit: int) -> list[Position]:
        found = await self.fetch(lookups.DECISIONS_STARTING, prefix, prefix + LAST_CHARACTER, limit)
        return list(map(Position._make, found))

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator["Queries"]:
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

    async def _entries(self, query: str, *values: object) -> list[Entry]:
        return entries_from(sorted(await self.fetch(query, *values), key=_NUMBER), math.inf)

    async def _rows(self, query: str, *values: object) -> list[Row]:
        return list(map(Row._make, await self.fetch(query, *values)))

    async def _scan(self, table: str, shown: str, key: str, *start: object) -> AsyncIterator[Any]:
        """Yield a table's rows, a page a statement, in the order of the key that ends each."""
        places = ", ".join(f"${n}" for n, _ in enumerate(start, 1))
        query = f"""SELECT {shown}, {key} FROM statelatch.{table}
            WHERE ({key}) > ({places}) ORDER BY {key} LIMIT {_SCAN_ROWS}"""
        while page := await self.fetch(query, *start):
            for row in page:
                yield row
            start = page[-1][-len(start) :]
