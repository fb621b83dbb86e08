"""How a session, and the entities that it shares, differ between two moments."""

from collections import defaultdict
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from statelatch_sidecar.domain.entity import ORIGINS, Change
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.marks import Mark
from statelatch_sidecar.domain.record import Header, Kind
from statelatch_sidecar.domain.session import Position, Session
from statelatch_sidecar.domain.state import Key
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.compaction import base_rows
from statelatch_sidecar.ledger.loading import load, load_retention
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.rows import cell_name, mark_in, owner_of
from statelatch_sidecar.ledger.store import Entry, Reader, Row, Selection, Snapshot, extent_of


class Moment(NamedTuple):
    """Just after a record, or a time."""

    number: int | None = None
    time_us: int | None = None


class Written(NamedTuple):
    """A record, reduced to the changes that it made to a session and its shared entities."""

    # Without its body.
    entry: Entry
    header: Header
    changes: tuple[Change, ...]
    marks: tuple[Mark, ...] = ()


class Comparison(NamedTuple):
    """How a session differs between two moments."""

    # The session's last record at each moment, or None before it opened.
    before: Header | None
    after: Header | None
    differences: list[tuple[Change, Written]]
    end_number: int
    # The shared entities whose writes were too many to read.
    busy: list[str]
    # The fields that are unknown at the end, in whole or in part, as `entity.field`.
    unknown: list[str]


async def compare(
    reader: Reader, session_id: str, start: Moment | None, end: Moment | None, max_writes: int = 0
) -> Comparison:
    """Compare a session at two moments.

    A shared entity that has had more than `max_writes` writes, if that is set, is taken as it
    stands now.
    """
    async with reader.snapshot() as snapshot:
        session = (await load(snapshot, [("session", session_id)]))["session", session_id]
        if session is None:
            raise CallError(Cause.SESSION_NOT_FOUND, f"the ledger has no session `{session_id}`")
        shared: list[Key] = [("shared", *pair) for pair in session.identity.shared_keys.items()]
        entities = await load(snapshot, shared if max_writes else ())
        busy = [key for key, found in entities.items() if found and found.meta.version > max_writes]
        history, horizon = await _history(snapshot, session, [k for k in shared if k not in busy])
        rows = await snapshot.rows(list(map(owner_of, busy))) if busy else []
        last_writes = [found async for found in _last_writes(snapshot, busy, rows)] if busy else []
        busy_marks = list(filter(None, map(mark_in, rows)))
    first = _number_at(history, start) if start else 0
    last = _number_at(history, end) if end else history[-1].entry.number
    if start and end and first > last:
        raise CallError(Cause.INVALID_REQUEST, "`start` comes after `end`; swap them")
    if any(history[0].entry.number <= number < horizon for number in (first, last)):
        message = (
            f"the bodies up to record {horizon} are dropped; choose that moment or a later one"
        )
        raise CallError(Cause.BODY_DROPPED, message)

    cells: dict[tuple[str, str, str], tuple[Change, Written]] = {}
    for written in history:
        for change in written.changes if first < written.entry.number <= last else ():
            cell = (change.entity, change.field, change.key or "")
            earlier = cells[cell][0] if cell in cells else change
            cells[cell] = (_spanning(earlier, change), written)
    for change, written in last_writes:
        cells[change.entity, change.field, change.key or ""] = (change, written)
    differences = [cells[cell] for cell in sorted(cells) if cell[0] != ORIGINS]
    if start:
        differences = [(c, written) for c, written in differences if c.old != c.new]

    # An earlier session may have had its id, and been removed.
    own = [written for written in history if written.header.session_id == session_id]
    opened = max((w.entry.number for w in own if w.header.kind is Kind.SESSION_OPENED), default=0)

    def latest(number: int) -> Header | None:
        return next((w.header for w in reversed(own) if opened <= w.entry.number <= number), None)

    marks = [mark for written in history if written.entry.number <= last for mark in written.marks]
    standing = {(mark.entity, mark.field, mark.key): mark for mark in marks + busy_marks}
    unknown = sorted({f"{mark.entity}.{mark.field}" for mark in standing.values() if mark.gaps})
    names = [key[1] for key in busy]
    return Comparison(latest(first), latest(last), differences, last, names, unknown)


def _spanning(first: Change, last: Change) -> Change:
    """Merge two writes of one cell. What either marks as secret stays so."""
    secrets = tuple({*first.secrets, *last.secrets})
    secret_key = first.secret_key or last.secret_key
    return replace(last, old=first.old, secrets=secrets, secret_key=secret_key)


async def _last_writes(
    snapshot: Snapshot, keys: list[Key], stored: list[Row]
) -> AsyncIterator[tuple[Change, Written]]:
    """Yield the last write of each of these entities' cells."""
    rows = {(row.owner, row.part): row for row in stored}
    dropped: dict[Position, list[Change]] = defaultdict(list)
    for row, change, _ in await base_rows(snapshot, keys):
        dropped[row.position] += [change] if change else []
    for entry in await snapshot.entries_at({row.position for row in rows.values()}):
        record = unseal(entry)
        written = Written(entry._replace(body=None), record.header, ())
        for change in record.body.changes or dropped[entry.position]:
            last = rows.get(cell_name(record, change))
            if last and last.value and last.position == entry.position:
                yield replace(change, old=None, new=msgspec.json.decode(last.value)), written


async def _history(
    snapshot: Snapshot, session: Session, shared: list[Key]
) -> tuple[list[Written], int]:
    """Return a session's history, and the number of its last record that retention has passed.

    For a record that retention has passed, only the writes that the base still has are known.
    """
    session_id, retention = session.identity.session_id, await load_retention(snapshot)
    own: Key = ("session", session_id)
    last_writes: dict[Position, list[Change]] = defaultdict(list)
    last_marks: dict[Position, list[Mark]] = defaultdict(list)
    for row, change, _ in await base_rows(snapshot, [own, *shared]):
        last_marks[row.position] += filter(None, [mark_in(row)])
        if change and row.value:
            last_writes[row.position].append(replace(change, new=msgspec.json.decode(row.value)))

    history, horizon, owners = [], 0, set(map(owner_of, [own, *shared]))
    selection = Selection(session_id, tuple(map(owner_of, shared)))
    async for entries in batches(snapshot, {}, extent_of(await snapshot.tips()), selection):
        for entry in entries:
            record = unseal(entry)
            changes, marks = record.body.changes, record.body.marks
            if retention.has_dropped(entry.position):
                changes, horizon = tuple(last_writes[entry.position]), entry.number
                marks = tuple(last_marks[entry.position])
            else:
                changes = tuple(c for c in changes if cell_name(record, c)[0] in owners)
                marks = tuple(m for m in marks if cell_name(record, m)[0] in owners)
            history.append(Written(entry._replace(body=None), record.header, changes, marks))
    return history, horizon


def _number_at(history: list[Written], moment: Moment) -> int:
    if moment.time_us is None:
        return moment.number or 0
    return max((w.entry.number for w in history if w.header.time_us <= moment.time_us), default=0)
