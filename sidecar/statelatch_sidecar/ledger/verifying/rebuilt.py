"""The state that the records so far add up to, as a check of the ledger rebuilds it."""

from collections.abc import Callable, Collection
from typing import TypeVar

from statelatch_sidecar.domain.entity import Span, SpanNotLoaded
from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.state import DROPPED, Key, NotLoaded
from statelatch_sidecar.ledger.cache import EXPANSION, Cache, weight_bytes
from statelatch_sidecar.ledger.index import postings_of
from statelatch_sidecar.ledger.loading import decision_states_from, load_rows
from statelatch_sidecar.ledger.rows import rows_of, shared_writes_of
from statelatch_sidecar.ledger.spans import load_spans, wanted_spans
from statelatch_sidecar.ledger.store import Extent, Reader, Writes
from statelatch_sidecar.ledger.verifying.scratch import Scratch

CACHE_BYTES = 4 * MIB

Value = TypeVar("Value")


class RebuiltState:
    """A cache over the rows in a `Scratch`. Decision states come from the ledger's own records."""

    def __init__(self, scratch: Scratch, reader: Reader, base: Extent) -> None:
        self.cache = Cache(CACHE_BYTES)
        self.reader = reader
        self._scratch = scratch
        # By chain, the last record whose effect this has.
        self._applied = dict(base)
        self._writes, self._loaded_bytes = Writes(), 0

    async def read(self, reading: Callable[[], Value]) -> Value:
        """Call a function that reads `cache`, again after each load that it asks for."""
        miss_count = 0
        while True:
            try:
                return reading()
            except NotLoaded as missing:
                await self.load(missing.keys)
            except SpanNotLoaded as missing:
                miss_count += 1
                spans = await wanted_spans(self._scratch, reading, missing.span, miss_count)
                await self._load_spans(spans)

    async def prefetch(self, record: Record) -> None:
        """Load what a record changes. `apply` needs that, and the record's checks read it."""
        header, body = record.header, record.body
        keys: list[Key] = [("session", id_) for id_ in (header.session_id, *body.kept_messages)]
        keys += [("shared", meta.name, meta.shared_key) for meta in body.metas if meta.shared_key]
        await self.load(keys)
        spans = [
            Span(change.entity, change.shared_key, change.field, change.key, is_cell=True)
            for change in body.changes
            if change.key is not None and ("shared", change.entity, change.shared_key) in keys
        ]
        if spans := [span for span in spans if not self.cache.shared(*span[:2]).has(span)]:
            await self._load_spans(spans)

    async def load(self, keys: Collection[Key]) -> None:
        missing = {key for key in keys if key not in self.cache.items}
        owned = {key for key in missing if key[0] != "decision"}
        values = await load_rows(self._scratch, owned) if owned else {}
        if ids := [key[1] for key in missing - owned]:
            entries, applied = await self.reader.entries_of_decisions(ids), self._applied
            found = decision_states_from(
                entry for entry in entries if 0 < entry.sequence <= applied.get(entry.chain, 0)
            )
            for id_ in ids:
                values["decision", id_] = None if found.get(id_) is DROPPED else found.get(id_)
        for key, value in values.items():
            self.cache.put(key, value)
            self._loaded_bytes += weight_bytes(value)

    async def _load_spans(self, spans: Collection[Span]) -> None:
        self._loaded_bytes += EXPANSION * await load_spans(self._scratch, self.cache, spans)

    def apply(self, record: Record) -> None:
        header = record.header
        before = self.cache.session(header.session_id)
        self.cache.apply(record)
        self._applied[header.chain] = header.sequence
        self._writes.put(rows_of(record, before, self.cache))
        self._writes.shared_writes += shared_writes_of(record)
        if self._loaded_bytes > CACHE_BYTES:
            self.flush()

    async def post(self, record: Record, *, dropped: bool) -> None:
        """Note a record's postings. One that the base has passed is in the index too."""
        session_id = "" if dropped else record.header.session_id
        if session_id:
            await self.load([("session", session_id)])
        session = self.cache.session(session_id) if session_id else None
        self._writes.postings += postings_of(record, session.identity.subject if session else "")

    def flush(self) -> None:
        """Write what the cache has changed to the scratch, and trim the cache."""
        self._scratch.put_rows(self._writes.rows.values())
        self._scratch.shared_writes.add(self._writes.shared_writes)
        self._scratch.postings.add(self._writes.postings)
        self._writes, self._loaded_bytes = Writes(), 0
        self.cache.trim()
