"""The state as rows: those that a record writes, and the state that rows make."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum, auto
from typing import Any

import msgspec

from statelatch_sidecar.domain.commands import SetFields
from statelatch_sidecar.domain.entity import Change, Entity, Head, cell_bytes, put_cell
from statelatch_sidecar.domain.marks import Cell, Mark
from statelatch_sidecar.domain.record import Kind, Record, Retention
from statelatch_sidecar.domain.session import Agent, Identity, Position, Session, Standing, Status
from statelatch_sidecar.domain.state import AGENT, RETENTION, Key, State
from statelatch_sidecar.domain.values import Json, encode, json_text
from statelatch_sidecar.ledger.store import Row, SharedWrite, damaged_row

# The version of the last policy to take effect.
ADOPTED: Key = ("adopted",)
# Has a row for each erasure, oldest first, with the hashes of the records that it emptied.
ERASURES: Key = ("erasures",)

_PART_TYPES: dict[str, Any] = {
    "identity": Identity,
    "status": Status,
    "user_messages": tuple[str, ...],
    "standing": Standing,
    "agent": Agent,
    "retention": Retention,
    "adopted": str,
    # The entities, with their keys, that a subject's expired sessions had to themselves.
    "keys": tuple[tuple[str, str], ...],
    # The last record of each of a subject's expired sessions, whose bodies are in the archives.
    "expired": tuple[Position, ...],
}
# Ends the name of the row that holds a cell's mark.
_MARK = "mark"
_LAST_US = 10**18 - 1
_decode = msgspec.json.decode


class Queue(StrEnum):
    REVIEWS = auto()
    HOLDS = auto()
    # Calls to backends that have no outcome yet.
    STARTED = auto()


def owner_of(key: Key) -> str:
    return json_text(key)


def key_of(owner: str) -> Key:
    return tuple(_decode(owner))


def sessions_owner(subject: str = "") -> str:
    """The list of a subject's sessions, or of all."""
    return owner_of(("sessions", subject))


def opened_before(time_us: int) -> str:
    """The place in a list of sessions after which come those that opened by this time."""
    return f"{_LAST_US - max(time_us, 0):018}"


def lead_of(key: Key) -> tuple[str, str]:
    """The row that is written whenever any of an owner's rows is."""
    parts = {"session": "status", "subject": "standing"}
    part = json_text([key[1]]) if key[0] == "shared" else parts.get(key[0], key[0])
    return owner_of(key), part


def cell_name(record: Record, change: Change) -> tuple[str, str]:
    own = ("session", record.header.session_id)
    key = ("shared", change.entity, change.shared_key) if change.shared_key else own
    return owner_of(key), json_text([change.entity, change.field, change.key])


def rows_of(record: Record, before: Session | None, state: State) -> Iterator[Row]:
    """What a sealed record writes. `before` is its session as it was; `state` has applied it."""
    header, body = record.header, record.body
    at, own = (header.chain, header.sequence), owner_of(("session", header.session_id))
    if body.status:
        yield Row(*at, own, "status", encode(body.status), body.status.due_us)
        yield from _session_rows(record, before, state, own)
    elif not header.session_id:
        # Nothing loads this row. With it every commit writes one, so a cut tail always shows.
        yield Row(*at, owner_of(("chain", str(header.chain))), "last", encode(header.kind))
    if header.kind is Kind.POLICY:
        yield Row(*at, *lead_of(ADOPTED), encode(header.policy_version))
    if body.agent:
        yield Row(*at, *lead_of(AGENT), encode(body.agent))
    if body.retention:
        yield from _retention_rows(record, body.retention, state)
    if body.subject:
        yield Row(*at, *lead_of(("subject", body.subject)), encode(body.standing))
    for head in body.heads:
        owner = _shared_owner(head) if head.shared_key else own
        yield Row(*at, owner, json_text([head.name]), encode(head))
    for change in body.changes:
        yield Row(
            *at, *cell_name(record, change), None if change.new is None else encode(change.new)
        )
    for mark in body.marks:
        owner = owner_of(("shared", mark.entity, mark.shared_key)) if mark.shared_key else own
        part = json_text([mark.entity, mark.field, mark.key, _MARK])
        yield Row(*at, owner, part, None if mark.is_blank else encode(mark))


def messages_row(at: Position, session: Session) -> Row:
    owner, messages = owner_of(("session", session.identity.session_id)), session.user_messages
    return Row(*at, owner, "user_messages", encode(messages) if messages else None)


def _retention_rows(record: Record, retention: Retention, state: State) -> Iterator[Row]:
    at, body = record.header.position, record.body
    yield Row(*at, *lead_of(RETENTION), encode(retention))
    for session in filter(None, map(state.session, body.kept_messages)):
        yield messages_row(at, session)
    if body.erased:
        # A restored ledger counts again from its backup, so the count alone would not be unique.
        part = f"{retention.removals:012} {record.header.time_us}"
        yield Row(*at, owner_of(ERASURES), part, encode(body.erased))


def _session_rows(record: Record, before: Session | None, state: State, own: str) -> Iterator[Row]:
    header, body = record.header, record.body
    at, session = (header.chain, header.sequence), state.session(header.session_id)
    assert session
    if body.identity:
        yield Row(*at, own, "identity", encode(body.identity))
    if body.user_message is not None:
        yield messages_row(header.position, session)
    if body.standing:
        yield Row(*at, *lead_of(("subject", session.identity.subject)), encode(body.standing))
    was, now = (
        (_queued(before.status), _queued(session.status)) if before else (set(), listed(session))
    )
    for name in sorted(was ^ now):
        yield Row(*at, *name, encode(header.session_id) if name in now else None)


def shared_writes_of(record: Record) -> list[SharedWrite]:
    heads, command = record.body.heads, record.body.command
    if isinstance(command, SetFields) and not record.header.session_id:
        # Even if it changed nothing, since an erasure finds a correction by this alone.
        heads = (Head(command.entity, command.shared_key),)
    owners = [_shared_owner(head) for head in heads if head.shared_key]
    if record.body.subject:
        owners.append(owner_of(("subject", record.body.subject)))
    return [SharedWrite(*record.header.position, owner) for owner in owners]


def listed(session: Session) -> set[tuple[str, str]]:
    """The rows that stand for a session in lists, whose parts sort newest first, and in queues."""
    identity = session.identity
    part = f"{opened_before(identity.time_us)} {identity.session_id}"
    return {(sessions_owner(s), part) for s in ("", identity.subject)} | _queued(session.status)


def from_rows(key: Key, rows: Sequence[Row]) -> Any:
    """What one owner's rows hold, or None when it has none. Raises `Damaged`."""
    try:
        return _assembled(key, rows)
    except (ValueError, LookupError, TypeError):
        raise damaged_row(rows[0]) from None


def _assembled(key: Key, rows: Sequence[Row]) -> Any:
    parts: dict[str, Any] = {}
    heads: dict[str, Head] = {}
    fields: dict[str, dict[str, Json]] = {}
    marks: dict[str, dict[Cell, Mark]] = {}
    sizes: Counter[str] = Counter()
    last = None
    for row in rows:
        assert row.value is not None
        if row.part in _PART_TYPES:
            parts[row.part] = _decode(row.value, type=_PART_TYPES[row.part])
            last = row.position if row.part == "status" else last
            continue
        name, *cell = _decode(row.part)
        if cell[2:] == [_MARK]:
            marks.setdefault(name, {})[cell[0], cell[1]] = _decode(row.value, type=Mark)
        elif cell:
            value = _decode(row.value)
            put_cell(fields.setdefault(name, {}), cell[0], cell[1], value)
            sizes[name] += cell_bytes(cell[1], value)
        else:
            heads[name] = _decode(row.value, type=Head)

    # A cell that is lost would read as zero, and so as a limit that nobody has used.
    if sizes != Counter({name: head.size_bytes for name, head in heads.items()}):
        raise ValueError("an entity has other cells than its head counts")
    entities = {
        name: Entity(head, fields.get(name, {}), marks.get(name, {}))
        for name, head in heads.items()
    }
    if any(len(entity.marks) != entity.head.mark_count for entity in entities.values()):
        raise ValueError("an entity has other marks than its head counts")
    if key[0] == "shared":
        return entities.get(key[1])
    if key[0] == "session" and rows:
        messages = parts.get("user_messages", ())
        return Session(parts["identity"], parts["status"], entities, messages, last)
    return next(iter(parts.values()), None)


def _queued(status: Status) -> set[tuple[str, str]]:
    """The rows that stand for what waits in a session. Their parts sort oldest first."""
    waiting = [(Queue.HOLDS, hold.time_us, hold.hold_id) for hold in status.holds]
    for pending in status.pending:
        if pending.started or (pending.review and not pending.approved):
            queue = Queue.STARTED if pending.started else Queue.REVIEWS
            waiting.append((queue, pending.time_us, pending.decision_id))
    return {(owner_of(("queue", queue)), f"{time_us:018} {id_}") for queue, time_us, id_ in waiting}


def _shared_owner(head: Head) -> str:
    return owner_of(("shared", head.name, head.shared_key))
