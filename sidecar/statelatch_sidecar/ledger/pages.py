"""Reading records in order, a page at a time, from a cursor."""

import base64
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.limits import KIB
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.loading import load
from statelatch_sidecar.ledger.rows import owner_of
from statelatch_sidecar.ledger.store import CHAIN, GENESIS, Entry, Reader, Selection, Tip

PAGE_RECORDS = 200
_PAGE_BYTES = 512 * KIB


@dataclass(frozen=True)
class Filter:
    """`statelatch.v1.RecordFilter` explains each member."""

    session_id: str = ""
    decision_id: str = ""
    include_shared: bool = False
    kinds: frozenset[str] = frozenset()
    verdicts: frozenset[str] = frozenset()
    fields: frozenset[str] = frozenset()

    def passes(self, record: Record) -> bool:
        """The part of the filter that the store's indexes do not apply."""
        header, changes = record.header, record.body.changes
        return (
            (not self.kinds or header.kind in self.kinds)
            and (not self.verdicts or header.verdict in self.verdicts)
            and (
                not self.fields
                or any(self.fields & {c.entity, f"{c.entity}.{c.field}"} for c in changes)
            )
        )


class Page(NamedTuple):
    records: list[tuple[Entry, Record]]
    # The last record that was looked at, whether or not it passed.
    end: Tip
    more: bool


async def read_page(reader: Reader, after: Tip, wanted: Filter, most: int = PAGE_RECORDS) -> Page:
    # The tip comes first, so that nothing committed meanwhile is passed over.
    tip = await reader.tip()
    selection = Selection(
        wanted.session_id, await _shared_owners(reader, wanted), wanted.decision_id
    )
    entries, more = await reader.entries(after.sequence, tip.sequence, selection, most, _PAGE_BYTES)
    records = [(entry, record) for entry in entries if wanted.passes(record := unseal(entry))]
    return Page(records, Tip(entries[-1].sequence, entries[-1].hash) if more else tip, more)


async def read_all(reader: Reader, wanted: Filter) -> AsyncIterator[tuple[Entry, Record]]:
    page = Page([], GENESIS, more=True)
    while page.more:
        page = await read_page(reader, page.end, wanted)
        for found in page.records:
            yield found


def to_cursor(tip: Tip) -> str:
    """A list, because a fleet's cursor has a place in each chain."""
    return base64.urlsafe_b64encode(msgspec.msgpack.encode([(CHAIN, *tip)])).decode()


async def from_cursor(reader: Reader, cursor: str) -> Tip:
    if not cursor:
        return GENESIS
    try:
        packed = base64.urlsafe_b64decode(cursor)
        [(chain, *place)] = msgspec.msgpack.decode(packed, type=list[tuple[int, int, bytes]])
        tip = Tip._make(place)
        entry = await reader.entry(tip.sequence)
    except (ValueError, OverflowError, msgspec.DecodeError):
        message = "the cursor is not one that Statelatch gave; send it unchanged, or send none"
        raise CallError(Cause.INVALID_REQUEST, message) from None
    if chain != CHAIN or (tip != GENESIS and (entry is None or entry.hash != tip.hash)):
        message = f"this ledger does not have the cursor's record {tip.sequence}"
        advice = "it is another ledger, or was restored or changed; verify it, then start afresh"
        raise CallError(Cause.LEDGER_DIVERGED, f"{message}: {advice}")
    return tip


async def _shared_owners(reader: Reader, wanted: Filter) -> tuple[str, ...]:
    if not (wanted.include_shared and wanted.session_id):
        return ()
    key = ("session", wanted.session_id)
    session = (await load(reader, [key]))[key]
    keys = session.identity.shared_keys if session else {}
    return tuple(owner_of(("shared", name, shared_key)) for name, shared_key in keys.items())
