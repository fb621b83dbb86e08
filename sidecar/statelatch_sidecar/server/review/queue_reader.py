"""Finding the reviews and holds that match a filter, among thousands that wait.

A queue's rows say only whose session each item is in. The rest is read once for each item, from the
store and not through the engine, and in pieces between which decisions go on.
"""

import asyncio
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple, TypeVar

import msgspec

from statelatch_sidecar.domain.approvals import Person, Tally, requesters
from statelatch_sidecar.domain.decision import DecisionState
from statelatch_sidecar.domain.session import Identity, Position
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.loading import load
from statelatch_sidecar.ledger.rows import Queue, owner_of
from statelatch_sidecar.ledger.store import Reader, Row

_T = TypeVar("_T")
_ROWS_AT_ONCE = 250
_DECISIONS_AT_ONCE = 25


class ItemFilter(NamedTuple):
    """Which reviews or holds to list. An empty member lets any item pass."""

    session_id: str = ""
    subject: str = ""
    action: str = ""
    approver: Person | None = None


class _Item(NamedTuple):
    """What filters ask about one review or hold."""

    # A digest, so that an erased subject does not linger here.
    subject: bytes
    action: str
    # The digests of the names that asked for the action, and so cannot approve it.
    requesters: tuple[bytes, ...]
    tallies: list[Tally]
    # The session's last record when the tallies were read. Any answer makes a later one.
    as_of: Position | None

    def waits_for(self, person: Person) -> bool:
        is_own = _digest(person.identity or "") in self.requesters
        return not is_own and any(t.waits_for(person) for t in self.tallies)


class QueueReader:
    """Lists one queue's places, which sort oldest first and end with the item's id."""

    def __init__(self, queue: Queue) -> None:
        self._owner = owner_of(("queue", queue))
        self._items: dict[str, _Item] = {}
        # Callers who come together then read each item once between them.
        self._reading = asyncio.Lock()

    async def page(
        self, reader: Reader, wanted: ItemFilter, after: str, limit: int
    ) -> tuple[list[str], int]:
        """Return the first matching places after `after`, and how many match in the whole queue."""
        if not any(wanted):
            rows = await reader.rows_after(self._owner, after, None, limit)
            return [row.part for row in rows], await reader.row_count(self._owner)
        if wanted == ItemFilter(wanted.session_id):
            places = [row.part for row in await self._rows(reader, wanted.session_id)]
        else:
            async with self._reading:
                rows, known = await self._rows(reader), self._items
                self._items = {row.part: known[row.part] for row in rows if row.part in known}
                if wanted.session_id:
                    rows = [row for row in rows if row.value == encode(wanted.session_id)]
                await self._refresh(reader, rows, with_answers=wanted.approver is not None)
                places = self._matching([row.part for row in rows], wanted)
        return [place for place in places if place > after][:limit], len(places)

    def _matching(self, places: list[str], wanted: ItemFilter) -> list[str]:
        subject, action = _digest(wanted.subject), wanted.action.casefold()
        return [
            place
            for place in places
            if (item := self._items.get(place))
            and (not wanted.subject or item.subject == subject)
            and (not action or item.action == action)
            and (not wanted.approver or item.waits_for(wanted.approver))
        ]

    async def _rows(self, reader: Reader, session_id: str = "") -> list[Row]:
        rows: list[Row] = []
        only = encode(session_id) if session_id else None
        while True:
            after = rows[-1].part if rows else ""
            rows += (piece := await reader.rows_after(self._owner, after, only, _ROWS_AT_ONCE))
            if len(piece) < _ROWS_AT_ONCE:
                return rows

    async def _refresh(self, reader: Reader, rows: list[Row], *, with_answers: bool) -> None:
        """Read the items that are new and, if answers matter, those whose session has moved on."""
        candidates = rows if with_answers else [row for row in rows if row.part not in self._items]
        for piece in _pieces(candidates, _ROWS_AT_ONCE):
            owners = {
                r.part: owner_of(("session", msgspec.json.decode(r.value or b""))) for r in piece
            }
            statuses = await reader.rows_at({(owner, "status") for owner in owners.values()})
            last = {row.owner: row.position for row in statuses}
            stale = [
                (place, owner, last.get(owner))
                for place, owner in owners.items()
                if place not in self._items or self._items[place].as_of != last.get(owner)
            ]
            for some in _pieces(stale, _DECISIONS_AT_ONCE):
                await self._read(reader, some)

    async def _read(
        self, reader: Reader, items: Sequence[tuple[str, str, Position | None]]
    ) -> None:
        keys = {place: ("decision", decision_id_at(place)) for place, _, _ in items}
        decisions = await load(reader, set(keys.values()))
        subjects = {
            row.owner: msgspec.json.decode(row.value or b"", type=Identity).subject
            for row in await reader.rows_at({(owner, "identity") for _, owner, _ in items})
        }
        for place, owner, as_of in items:
            # Neither is there if the session was erased meanwhile.
            if isinstance(progress := decisions[keys[place]], DecisionState) and owner in subjects:
                self._items[place] = _Item(
                    _digest(subjects[owner]),
                    progress.decision.action.casefold(),
                    tuple(map(_digest, requesters(progress.proposer, subjects[owner]))),
                    progress.tallies,
                    as_of,
                )


def id_at(place: str) -> str:
    """Return the id of the review or the hold at a place in a queue."""
    return place.partition(" ")[2]


def decision_id_at(place: str) -> str:
    """Return the decision behind an item. A hold's id starts with its decision's."""
    return id_at(place).partition("-")[0]


def _digest(subject: str) -> bytes:
    return sha256(subject.encode()).digest()


def _pieces(items: Sequence[_T], size: int) -> Iterator[Sequence[_T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
