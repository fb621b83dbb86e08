"""Reading records in order, a page at a time.

A page never holds a record without all that it depends on, in that page or an earlier one. So a
session's records come in their order, whichever chains they are in.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import NamedTuple

from statelatch_sidecar.domain.limits import KIB
from statelatch_sidecar.domain.record import Record, Retention
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.cursors import dropped_total, require_kept, require_present
from statelatch_sidecar.ledger.loading import load, load_retention
from statelatch_sidecar.ledger.masking import shown_changes
from statelatch_sidecar.ledger.rows import owner_of
from statelatch_sidecar.ledger.store import (
    GENESIS,
    Entry,
    Extent,
    Place,
    Reader,
    Selection,
    extent_of,
)

PAGE_RECORDS = 200
_PAGE_BYTES = 512 * KIB
_EVERY = Selection()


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
        """Whether a record passes the part of the filter that the store's indexes do not apply."""
        header, changes = record.header, shown_changes(record.body)
        # Another session's record may have only noted a reservation's end.
        others = self.include_shared and self.session_id not in ("", header.session_id)
        if others and record.body.metas and not any(change.shared_key for change in changes):
            return False
        return (
            (not self.kinds or header.kind in self.kinds)
            and (not self.verdicts or header.verdict in self.verdicts)
            and (
                not self.fields
                or any(self.fields & {c.entity, f"{c.entity}.{c.field}"} for c in changes)
            )
        )


class Page(NamedTuple):
    """The records that passed a filter, and where the next page starts."""

    records: list[tuple[Entry, Record]]
    # The last records that were looked at, whether or not they passed.
    end: Place
    more: bool
    # Whether any that was looked at has lost its body.
    has_dropped: bool = False


async def read_page(
    reader: Reader, after: Place, wanted: Filter, limit: int = PAGE_RECORDS
) -> Page:
    # The tips come first, so that nothing committed meanwhile is passed over.
    tips = await reader.tips()
    if tips == after:
        return Page([], after, more=False)
    owners = await _shared_owners(reader, wanted)
    selection = Selection(wanted.session_id, owners, wanted.decision_id)
    entries, more = await reader.entries(
        extent_of(after), extent_of(tips), selection, limit, _PAGE_BYTES
    )
    # A failover between two pages may have lost records that the first one gave.
    await require_present(reader, after)
    records = [(entry, record) for entry in entries if wanted.passes(record := unseal(entry))]
    reached = {entry.chain: entry.tip for entry in entries} if more else tips
    # A standby may have been behind `after` when it gave the tips.
    end = {**after, **{c: tip for c, tip in reached.items() if tip > after.get(c, GENESIS)}}
    return Page(records, end, more, any(entry.dropped for entry in entries))


async def read_kept_page(
    reader: Reader, after: Place, known: Retention, wanted: Filter, limit: int = PAGE_RECORDS
) -> tuple[Page, Retention]:
    """Read a page, and fail if retention has overtaken the reader since it stood at `known`."""
    page = await read_page(reader, after, wanted, limit)
    retention = await load_retention(reader) if page.has_dropped else known
    if after:
        require_kept(after, dropped_total(known), retention)
    return page, retention


async def batches(
    reader: Reader,
    after: Extent,
    until: Extent,
    selection: Selection = _EVERY,
    limit: int = PAGE_RECORDS,
) -> AsyncIterator[list[Entry]]:
    """Yield every selected entry between two extents, a page at a time."""
    reached, more = dict(after), True
    while more:
        entries, more = await reader.entries(reached, until, selection, limit, _PAGE_BYTES)
        for entry in entries:
            reached[entry.chain] = max(entry.sequence, reached.get(entry.chain, 0))
        if entries:
            yield entries


async def _shared_owners(reader: Reader, wanted: Filter) -> tuple[str, ...]:
    if not (wanted.include_shared and wanted.session_id):
        return ()
    key = ("session", wanted.session_id)
    session = (await load(reader, [key]))[key]
    keys = session.identity.shared_keys if session else {}
    if named := {field.partition(".")[0] for field in wanted.fields}:
        keys = {name: keys[name] for name in keys.keys() & named}
    return tuple(owner_of(("shared", name, shared_key)) for name, shared_key in keys.items())
