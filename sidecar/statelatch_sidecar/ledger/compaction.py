"""The base: a snapshot of the state at the last record that retention dropped.

Verifying starts from it, and so does a session's history. It is kept as a second set of rows, and
each `retention` record holds their digest.
"""

import os
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from statelatch_sidecar.domain.entity import Change, Entity, EntityMeta
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.session import FORGOTTEN
from statelatch_sidecar.domain.state import Key, State
from statelatch_sidecar.domain.values import Frozen, encode
from statelatch_sidecar.ledger.loading import by_owner, from_rows, values_from
from statelatch_sidecar.ledger.rows import cell_name, list_rows, messages_row, owner_of, rows_of
from statelatch_sidecar.ledger.set_digest import SetDigest
from statelatch_sidecar.ledger.store import Damaged, Reader, Row, Snapshot

PREFIX = "base "


class _Stored(Frozen, frozen=True):
    # Without it, the step between two digests would give away an erased row.
    salt: bytes
    value: bytes
    due_us: int | None = None
    # For a cell, its last write without the values: why it was made, and what is secret.
    change: Change | None = None


class BaseRow(NamedTuple):
    """One row of the base, decoded."""

    # As it once was in the current state.
    row: Row
    change: Change | None
    # What the base's digest covers of it.
    stored: bytes


async def base_rows(reader: Reader, keys: Iterable[Key]) -> list[BaseRow]:
    return list(map(_opened, await reader.rows([PREFIX + owner_of(key) for key in keys])))


async def base_items(rows: AsyncIterable[BaseRow]) -> AsyncIterator[tuple[Key, Any]]:
    """Yield each part of the state that a decision can read, as the base has it."""
    async for key, own in by_owner(found.row async for found in rows):
        if key[0] in ("session", "shared", "subject", "agent"):
            yield key, from_rows(key, own)


async def all_base_rows(snapshot: Snapshot) -> AsyncIterator[BaseRow]:
    async for stored in snapshot.all_rows(PREFIX):
        yield _opened(stored)


class Base(State):
    """A change to the base, which loads the sessions that it needs."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(is_whole=False)
        self._reader = reader
        self._rows: dict[tuple[str, str], Row] = {}

    def shared(self, name: str, key: str) -> Entity:
        """Return an empty entity: a record alone gives the rows that it writes to a shared one."""
        return Entity(EntityMeta(name, key))

    async def load(self, keys: Collection[Key]) -> list[Row]:
        missing = {key for key in keys if key not in self.items}
        rows = [found.row for found in await base_rows(self._reader, missing)] if missing else []
        self.items.update(values_from(missing, rows))
        return rows

    async def advance(self, records: list[Record]) -> None:
        """Apply the records that come next after the base."""
        ids = {id_ for r in records for id_ in (r.header.session_id, *r.body.kept_messages)}
        await self.load([("session", id_) for id_ in ids])
        for record in records:
            before = self.session(record.header.session_id)
            self.apply(record)
            changes = {cell_name(record, change): change for change in record.body.changes}
            for row in rows_of(record, before, self):
                self.write(row, changes.get((row.owner, row.part)))

    async def forget_messages(self, session_ids: Collection[str]) -> list[str]:
        """Replace these sessions' user messages with `FORGOTTEN`. Return the ids that had any."""
        await self.load([("session", id_) for id_ in session_ids])
        ids = []
        for session in filter(None, map(self.session, session_ids)):
            blanks = (FORGOTTEN,) * len(session.user_messages)
            if session.user_messages != blanks and session.last_record:
                ids.append(session.identity.session_id)
                self.put(("session", ids[-1]), blank := replace(session, user_messages=blanks))
                self.write(messages_row(session.last_record, blank))
        return ids

    async def remove(self, keys: Collection[Key]) -> None:
        for row in removal(keys, await self.load(keys)):
            self.write(row)

    async def finish(self, digest: bytes) -> tuple[list[Row], bytes]:
        """Return the rows to store, and the digest that the whole base will then have."""
        whole = SetDigest(digest)
        for old in await self._reader.rows_at(self._rows):
            whole.remove(encode(old))
        for new in self._rows.values():
            if new.value is not None:
                whole.add(encode(new))
        return list(self._rows.values()), bytes(whole)

    def write(self, row: Row, change: Change | None = None) -> None:
        bare = change and replace(change, old=None, new=None)
        value = row.value and encode(_Stored(os.urandom(16), row.value, row.due_us, bare))
        stored = row._replace(owner=PREFIX + row.owner, value=value, due_us=None)
        self._rows[stored.owner, stored.part] = stored


def removal(keys: Collection[Key], rows: list[Row]) -> list[Row]:
    """Return the writes that delete these rows, and their sessions' places in lists and queues."""
    names = {(row.owner, row.part) for row in rows}
    for key, value in values_from(keys, rows).items():
        if key[0] == "session" and value:
            names |= list_rows(value)
    return [Row(0, 0, *name, None) for name in names]


def _opened(stored: Row) -> BaseRow:
    try:
        content = msgspec.json.decode(stored.value or b"", type=_Stored)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Damaged("a row of the base is damaged") from None
    owner = stored.owner.removeprefix(PREFIX)
    row = stored._replace(owner=owner, value=content.value, due_us=content.due_us)
    return BaseRow(row, content.change, encode(stored))
