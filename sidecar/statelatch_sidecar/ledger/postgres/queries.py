"""The queries of a PostgreSQL ledger, on whichever connection runs them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import Any

from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger.compression import entries_from
from statelatch_sidecar.ledger.postgres import sql
from statelatch_sidecar.ledger.postgres.connection import columns
from statelatch_sidecar.ledger.postgres.schema import KEY_PREFIX_LENGTH, index_key
from statelatch_sidecar.ledger.store import (
    LAST_CHARACTER,
    Entry,
    Extent,
    Place,
    Row,
    Selection,
    Stamp,
    StoreError,
    Tip,
    fitting,
)

_ENTRIES = f"SELECT {', '.join(Entry._fields)} FROM statelatch.records"
_NUMBER = itemgetter(Entry._fields.index("number"))
_ROWS = f"SELECT {', '.join(Row._fields)} FROM statelatch.state"
_BEHIND = "only a standby can be reached, and it is behind"


class Queries(ABC):
    """A `Reader`'s queries. A subclass says how to run one."""

    @abstractmethod
    async def fetch(self, query: str, *values: object) -> list[Any]: ...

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
        query = sql.each(_ENTRIES, chain="bigint", sequence="bigint")
        return await self._entries(query, *columns(list(set(positions)), 2))

    async def entry_numbered(self, number: int) -> Entry | None:
        found = await self._entries(f"{_ENTRIES} WHERE number = $1::bigint", number)
        return found[0] if found else None

    async def entries(
        self, after: Extent, until: Extent, selection: Selection, limit: int, limit_bytes: int
    ) -> tuple[list[Entry], bool]:
        spans = [(c, after.get(c, 0), last) for c, last in until.items() if last > after.get(c, 0)]
        if not spans:
            return [], False
        owners = list(map(index_key, selection.owners))
        selected = (selection.session_id, selection.decision_id, owners)
        sizes = await self.fetch(
            sql.sizes_of_next(selection), *columns(spans, 3), limit + 1, *selected
        )
        if (None, None) in sizes:
            raise StoreError(_BEHIND)
        chosen = fitting(sizes[:limit], limit_bytes)
        found = await self.fetch(sql.each(_ENTRIES, number="bigint"), chosen) if chosen else []
        if len(found) < len(chosen):
            raise StoreError("records went missing between two reads, as after a failover")
        entries = entries_from(sorted(found, key=_NUMBER), limit_bytes)
        return entries, len(entries) < len(sizes)

    async def entries_of_decisions(self, decision_ids: Collection[str]) -> list[Entry]:
        return await self._entries(sql.each(_ENTRIES, decision_id="text"), list(set(decision_ids)))

    async def policy_entries(self) -> list[Entry]:
        return await self._entries(f"{_ENTRIES} WHERE kind = 'policy'")

    async def rows(self, owners: Collection[str]) -> list[Row]:
        return await self._rows(
            sql.each(_ROWS, owner_key="text"), list(set(map(index_key, owners)))
        )

    async def rows_at(self, names: Collection[tuple[str, str]]) -> list[Row]:
        keys = columns([(index_key(owner), index_key(part)) for owner, part in set(names)], 2)
        return await self._rows(sql.each(_ROWS, owner_key="text", part_key="text"), *keys)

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
        found = await self.fetch(sql.TERMS, max(prefix, after), prefix + LAST_CHARACTER, limit)
        return [term for (term,) in found]

    async def newest(
        self, terms: Sequence[str], start_us: int, before: Stamp, limit: int
    ) -> list[Stamp]:
        found = await self.fetch(sql.NEWEST, list(terms), start_us, *before, limit)
        return list(map(Stamp._make, found))

    async def record_count(
        self, terms: Sequence[str], start_us: int, end_us: int, limit: int
    ) -> int:
        [(count,)] = await self.fetch(sql.RECORD_COUNT, list(terms), start_us, end_us, limit)
        return int(count)

    async def decisions_starting(self, prefix: str, limit: int) -> list[Position]:
        found = await self.fetch(sql.DECISIONS_STARTING, prefix, prefix + LAST_CHARACTER, limit)
        return list(map(Position._make, found))

    async def _entries(self, query: str, *values: object) -> list[Entry]:
        return entries_from(sorted(await self.fetch(query, *values), key=_NUMBER), math.inf)

    async def _rows(self, query: str, *values: object) -> list[Row]:
        return list(map(Row._make, await self.fetch(query, *values)))
