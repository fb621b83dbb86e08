"""The queries of a SQLite ledger, on whichever connection runs them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.ledger.compression import entries_from
from statelatch_sidecar.ledger.sqlite.damage import sound_rows
from statelatch_sidecar.ledger.sqlite.schema import APPLICATION_ID
from statelatch_sidecar.ledger.store import (
    LAST_CHARACTER,
    Entry,
    Extent,
    Place,
    Row,
    Selection,
    Stamp,
    Tip,
    fitting,
)

CHAIN = 1

# SQLite lets any column hold any type, so a damaged one is cast and then fails its digest.
_ENTRIES = f"""SELECT {CHAIN}, sequence, kind, session_id, decision_id, CAST(header AS BLOB),
    CAST(hash AS BLOB), CAST(salt AS BLOB), CAST(body AS BLOB), sequence FROM records"""
ROWS = f"""SELECT {CHAIN}, sequence, owner, part, CAST(state.value AS BLOB), due_us, checksum
    FROM state"""
STARTING = "owner = ?1 AND part >= ?2 AND part < ?2 || char(1114111)"
_LISTED = "IN (SELECT value FROM json_each(?))"
_NEXT = "sequence > :after AND sequence <= :until ORDER BY sequence LIMIT :limit"
# Each step seeks the next term, so the cost does not grow with a term's postings.
_TERMS = """WITH RECURSIVE found (term) AS (
        SELECT (SELECT min(term) FROM postings WHERE term > :after AND term < :end)
        UNION ALL SELECT (SELECT min(term) FROM postings WHERE term > found.term AND term < :end)
        FROM found WHERE found.term IS NOT NULL LIMIT :limit)
    SELECT CAST(term AS TEXT) FROM found WHERE term IS NOT NULL"""
# SQLite leaves a term as soon as one of its postings is too old to be among those that it keeps.
_NEWEST = f"""SELECT time_us, chain, sequence FROM postings
    WHERE term {_LISTED} AND time_us >= ? AND (time_us, chain, sequence) < (?, ?, ?)
    ORDER BY time_us DESC, chain DESC, sequence DESC LIMIT ?"""
_RECORD_COUNT = f"""SELECT count(*) FROM (SELECT DISTINCT sequence FROM postings
    WHERE term {_LISTED} AND time_us >= ? AND time_us < ? LIMIT ?)"""
_DECISIONS_STARTING = """SELECT min(sequence) FROM records
    WHERE decision_id >= ?1 AND decision_id < ?1 || char(1114111)
    GROUP BY decision_id ORDER BY decision_id LIMIT ?2"""


class Queries(ABC):
    """A `Reader`'s queries. A subclass says how to run one."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @abstractmethod
    async def fetch(self, query: str, parameters: Any = ()) -> list[Any]:
        """Run one statement to its end, since an open cursor would block checkpoints."""

    async def format(self) -> int:
        """Return the ledger's format, or 0 for an empty database."""
        query = "SELECT * FROM pragma_application_id, pragma_user_version"
        [(application, version)] = await self.fetch(query)
        if application == APPLICATION_ID:
            return int(version)
        if await self.fetch("SELECT 1 FROM sqlite_master"):
            raise StartError(f"{self._path} is not a Statelatch ledger; choose another data folder")
        return 0

    async def tips(self) -> dict[int, Tip]:
        query = "SELECT sequence, CAST(hash AS BLOB) FROM records ORDER BY sequence DESC LIMIT 1"
        last = await self.fetch(query)
        return {CHAIN: Tip._make(last[0])} if last else {}

    async def lacks(self, place: Place) -> list[Position]:
        query = "SELECT 1 FROM records WHERE sequence = ? AND hash = ?"
        return [
            Position(chain, tip.sequence)
            for chain, tip in place.items()
            if chain != CHAIN or not await self.fetch(query, tip)
        ]

    async def entries_at(self, positions: Collection[Position]) -> list[Entry]:
        sequences = [sequence for chain, sequence in positions if chain == CHAIN]
        return await self._entries(f"sequence {_LISTED}", json_text(sequences))

    async def entry_numbered(self, number: int) -> Entry | None:
        return next(iter(await self._entries("sequence = ?", number)), None)

    async def entries(
        self, after: Extent, until: Extent, selection: Selection, limit: int, limit_bytes: int
    ) -> tuple[list[Entry], bool]:
        parameters = selection._asdict() | {
            "owners": json_text(selection.owners),
            "after": after.get(CHAIN, 0),
            "until": until.get(CHAIN, 0),
            "limit": limit + 1,
        }
        sizes = await self.fetch(_sizes_query(selection), parameters)
        chosen = fitting(sizes[:limit], limit_bytes)
        entries = await self._entries(
            f"sequence {_LISTED}", json_text(chosen), limit_bytes=limit_bytes
        )
        return entries, len(entries) < len(sizes)

    async def entries_of_decisions(self, decision_ids: Collection[str]) -> list[Entry]:
        return await self._entries(f"decision_id {_LISTED}", json_text(list(decision_ids)))

    async def policy_entries(self) -> list[Entry]:
        return await self._entries("kind = 'policy'")

    async def rows(self, owners: Collection[str]) -> list[Row]:
        found = await self.fetch(f"{ROWS} WHERE owner {_LISTED}", [json_text(list(owners))])
        return sound_rows(found)

    async def rows_at(self, names: Collection[tuple[str, str]]) -> list[Row]:
        named = "json_extract(name.value, '$[0]'), json_extract(name.value, '$[1]')"
        query = f"{ROWS} WHERE (owner, part) IN (SELECT {named} FROM json_each(?) AS name)"
        return sound_rows(await self.fetch(query, [json_text(list(names))]))

    async def rows_starting(self, owner: str, prefix: str) -> list[Row]:
        return sound_rows(await self.fetch(f"{ROWS} WHERE {STARTING}", [owner, prefix]))

    async def rows_after(self, owner: str, part: str, value: bytes | None, limit: int) -> list[Row]:
        wanted = "owner = ? AND part > ? AND value = coalesce(?, value) ORDER BY part LIMIT ?"
        return sound_rows(await self.fetch(f"{ROWS} WHERE {wanted}", [owner, part, value, limit]))

    async def row_count(self, owner: str) -> int:
        [(count,)] = await self.fetch("SELECT count(*) FROM state WHERE owner = ?", [owner])
        return int(count)

    async def owners_due(self, now_us: int, limit: int) -> list[str]:
        query = "SELECT owner FROM state WHERE due_us <= ? ORDER BY due_us LIMIT ?"
        return [owner for (owner,) in await self.fetch(query, [now_us, limit])]

    async def terms(self, prefix: str, after: str, limit: int) -> list[str]:
        bounds = {"after": max(prefix, after), "end": prefix + LAST_CHARACTER, "limit": limit}
        return [term for (term,) in await self.fetch(_TERMS, bounds)]

    async def newest(
        self, terms: Sequence[str], start_us: int, before: Stamp, limit: int
    ) -> list[Stamp]:
        found = await self.fetch(_NEWEST, [json_text(terms), start_us, *before, limit])
        return list(map(Stamp._make, found))

    async def record_count(
        self, terms: Sequence[str], start_us: int, end_us: int, limit: int
    ) -> int:
        [(count,)] = await self.fetch(_RECORD_COUNT, [json_text(terms), start_us, end_us, limit])
        return int(count)

    async def decisions_starting(self, prefix: str, limit: int) -> list[Position]:
        found = await self.fetch(_DECISIONS_STARTING, [prefix, limit])
        return [Position(CHAIN, sequence) for (sequence,) in found]

    async def _entries(
        self, condition: str, *parameters: object, limit_bytes: float = math.inf
    ) -> list[Entry]:
        found = await self.fetch(f"{_ENTRIES} WHERE {condition} ORDER BY sequence", parameters)
        return entries_from(found, limit_bytes)


def _sizes_query(selection: Selection) -> str:
    conditions = ["decision_id = :decision_id"] if selection.decision_id else []
    if selection.owners and selection.decision_id:
        conditions.append(
            """(session_id = :session_id OR EXISTS (
                SELECT 1 FROM json_each(:owners) CROSS JOIN shared_writes AS w
                WHERE w.owner = value AND w.sequence = records.sequence))"""
        )
    elif selection.owners:
        conditions.append(
            f"""sequence IN (
                SELECT * FROM (SELECT sequence FROM records
                    WHERE session_id = :session_id AND {_NEXT})
                UNION SELECT * FROM (SELECT DISTINCT sequence FROM shared_writes
                    WHERE owner IN (SELECT value FROM json_each(:owners)) AND {_NEXT}))"""
        )
    elif selection.session_id:
        conditions.append("session_id = :session_id")
    where = " AND ".join([*conditions, _NEXT])
    size = "length(header) + coalesce(length(body), 0)"
    return f"SELECT sequence, {size} FROM records WHERE {where}"
