"""How a session, and the entities that it shares, differ between two moments."""

from typing import NamedTuple

from msgspec.structs import replace

from statelatch_sidecar.domain.entity import Change
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Header
from statelatch_sidecar.ledger.pages import Filter, read_all
from statelatch_sidecar.ledger.store import Entry, Reader


class Moment(NamedTuple):
    """Just after a record, or a time."""

    sequence: int | None = None
    time_us: int | None = None


class Written(NamedTuple):
    # Without its body.
    entry: Entry
    header: Header
    changes: tuple[Change, ...]


class Comparison(NamedTuple):
    # The session's last record at each moment, or None before it opened.
    before: Header | None
    after: Header | None
    differences: list[tuple[Change, Written]]
    end_sequence: int


async def compare(
    reader: Reader, session_id: str, start: Moment | None, end: Moment | None
) -> Comparison:
    history = await _history(reader, session_id)
    first = _sequence_at(history, start) if start else 0
    last = _sequence_at(history, end) if end else history[-1].header.sequence
    if start and end and first > last:
        raise CallError(Cause.INVALID_REQUEST, "`start` comes after `end`; swap them")

    cells: dict[tuple[str, str, str], tuple[Change, Written]] = {}
    for written in history:
        for change in written.changes if first < written.header.sequence <= last else ():
            cell = (change.entity, change.field, change.key or "")
            earlier = cells[cell][0] if cell in cells else change
            cells[cell] = (_spanning(earlier, change), written)
    differences = [cells[cell] for cell in sorted(cells)]
    if start:
        differences = [(c, written) for c, written in differences if c.old != c.new]

    def latest(sequence: int) -> Header | None:
        own = (w.header for w in reversed(history) if w.header.session_id == session_id)
        return next((header for header in own if header.sequence <= sequence), None)

    return Comparison(latest(first), latest(last), differences, last)


def _spanning(first: Change, last: Change) -> Change:
    """Two writes of one cell as one. What either marks as secret stays so."""
    secrets = tuple({*first.secrets, *last.secrets})
    secret_key = first.secret_key or last.secret_key
    return replace(last, old=first.old, secrets=secrets, secret_key=secret_key)


async def _history(reader: Reader, session_id: str) -> list[Written]:
    records, shared_keys = [], {}
    async for entry, record in read_all(reader, Filter(session_id, include_shared=True)):
        records.append(Written(entry._replace(body=b""), record.header, record.body.changes))
        if record.body.identity and record.header.session_id == session_id:
            shared_keys = record.body.identity.shared_keys
    if not records:
        raise CallError(Cause.SESSION_NOT_FOUND, f"the ledger has no session `{session_id}`")

    def concerns(change: Change, header: Header) -> bool:
        return (
            header.session_id == session_id or shared_keys.get(change.entity) == change.shared_key
        )

    return [
        w._replace(changes=tuple(c for c in w.changes if concerns(c, w.header))) for w in records
    ]


def _sequence_at(history: list[Written], moment: Moment) -> int:
    if moment.time_us is None:
        return moment.sequence or 0
    headers = (written.header for written in history)
    return max((h.sequence for h in headers if h.time_us <= moment.time_us), default=0)
