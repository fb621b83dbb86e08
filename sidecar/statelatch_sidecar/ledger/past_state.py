"""The state as it was just before one record, as far as that record's session can read it.

The session is added up from its own records. A shared entity may be large and may have a history as
long as the ledger, so it is loaded as it is now, and the writes since are undone.
"""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from statelatch_sidecar.domain.entity import Change, Entity, EntityMeta, SpanNotLoaded
from statelatch_sidecar.domain.marks import Cell
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.state import Key, NotLoaded, State
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.ledger.chain import read_header, unseal
from statelatch_sidecar.ledger.compaction import Base
from statelatch_sidecar.ledger.cursors import place_before
from statelatch_sidecar.ledger.loading import load
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.rows import owner_of
from statelatch_sidecar.ledger.spans import load_spans, wanted_spans
from statelatch_sidecar.ledger.store import Entry, Selection, Snapshot, extent_of

T = TypeVar("T")

# In a fleet, a later write may bear an earlier time.
_CLOCK_SKEW_US = 300 * SECOND_US
# Up to this many writes, reading them all costs less than a search of each chain for the moment.
_FEW_WRITES = 1000


@dataclass
class _LaterWrites:
    """What has been written to one shared entity since the moment."""

    # For each cell, the change that puts its value back.
    undoing: dict[Cell, Change] = field(default_factory=dict)
    has_new_marks: bool = False
    # The fields with writes that were not read.
    unread: frozenset[str] = frozenset()


class PastState(State):
    """The state before a record. Read it through `run`, which loads what is missing."""

    def __init__(self, snapshot: Snapshot, entry: Entry, max_shared_writes: int) -> None:
        """With `max_shared_writes`, no more than that many writes to one entity are undone."""
        super().__init__()
        self._snapshot, self._entry, self._limit = snapshot, entry, max_shared_writes
        self._present = State(is_whole=False)
        # By the entity's name, since one session reads each name under one key.
        self._later: dict[str, _LaterWrites] = {}

    async def run(self, reading: Callable[[], T]) -> T:
        await self._load_session()
        miss_count = 0
        while True:
            try:
                return reading()
            except NotLoaded as missing:
                for key in missing.keys:
                    await self._load_shared(key)
            except SpanNotLoaded as missing:
                miss_count += 1
                spans = await wanted_spans(self._snapshot, reading, missing.span, miss_count)
                await load_spans(self._snapshot, self._present, spans)

    def shared(self, name: str, key: str) -> Entity:
        entity, later = self._present.shared(name, key), self._later[name]
        # A mark does not say what it replaced, so one that may be newer is left out.
        meta = replace(entity.meta, mark_count=0) if later.has_new_marks else entity.meta
        return entity.after(meta, list(later.undoing.values()))

    def is_lost(self, name: str, field: str | None, key: str | None) -> bool:
        """Whether a cell, a field or a whole entity may hold a later value than it had then."""
        later = self._later.get(name)
        if later is None or field is None:
            return bool(later and later.unread)
        return field in later.unread and (field, key) not in later.undoing

    async def _load_session(self) -> None:
        session_id, snapshot = self._entry.session_id or "", self._snapshot
        key: Key = ("session", session_id)
        own = Base(snapshot)
        await own.load([key])
        until = extent_of(await snapshot.tips())
        async for entries in batches(snapshot, {}, until, Selection(session_id)):
            for entry in entries:
                if entry.number < self._entry.number and not entry.dropped:
                    if entry.kind == Kind.SESSION_OPENED:
                        own.put(key, None)
                    own.apply(unseal(entry))
            if entries[-1].number >= self._entry.number:
                break
        self.put(key, own.get(key))

    async def _load_shared(self, key: Key) -> None:
        _, name, shared_key = key
        self._present.put(key, (await load(self._snapshot, [key]))[key])
        meta = self._present.shared(name, shared_key).meta
        versions = meta.field_versions
        later = self._later[name] = _LaterWrites()
        reached: dict[str, int] = {}
        count = 0
        async for entry in self._writes_since(key, meta):
            count += 1
            if entry.body is None or count > self._limit > 0:
                later.unread = frozenset(f for f in versions if versions[f] != reached.get(f))
                later.has_new_marks = True
                return
            body = unseal(entry).body
            for change in body.changes:
                if (change.entity, change.shared_key) == (name, shared_key):
                    undoing = replace(change, new=change.old)
                    later.undoing.setdefault((change.field, change.key), undoing)
            later.has_new_marks |= any(mark.entity == name for mark in body.marks)
            reached = next((m.field_versions for m in body.metas if m.name == name), reached)

    async def _writes_since(self, key: Key, meta: EntityMeta) -> AsyncIterator[Entry]:
        """Yield the records that wrote a shared entity, from the moment's own record on."""
        snapshot, first = self._snapshot, self._entry
        after, until = {first.chain: first.sequence - 1}, extent_of(await snapshot.tips())
        if len(until) > 1 and meta.version > _FEW_WRITES:
            time_us = read_header(first.header).time_us - _CLOCK_SKEW_US
            after = extent_of(await place_before(snapshot, time_us)) | after
        async for entries in batches(snapshot, after, until, Selection(owners=(owner_of(key),))):
            for entry in entries:
                if entry.number >= first.number:
                    yield entry
