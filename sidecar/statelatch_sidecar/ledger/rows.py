"""The state as rows: their names, and the rows that a record writes. `loading.py` reads them.

A row's owner is a key of the state, as JSON. Its part is a word such as `status`, or a JSON array:
`[entity]` for an entity's metadata, `[entity, field, key]` for a cell, and the same with `"mark"`
added for a cell's mark. A list or a queue is an owner whose parts sort in the order to be read.
"""

from collections.abc import Iterator
from enum import StrEnum, auto

import msgspec

from statelatch_sidecar.domain.commands import SetFields
from statelatch_sidecar.domain.entity import Change
from statelatch_sidecar.domain.marks import Mark
from statelatch_sidecar.domain.record import Kind, Record, Retention
from statelatch_sidecar.domain.session import (
    Position,
    Session,
    Status,
)
from statelatch_sidecar.domain.state import AGENT, RETENTION, Key, State
from statelatch_sidecar.domain.values import encode, json_text
from statelatch_sidecar.ledger.store import Row, SharedWrite

# The version of the last policy to take effect.
ADOPTED: Key = ("adopted",)
# Has a row for each erasure, oldest first, with the hashes of the records that it emptied.
ERASURES: Key = ("erasures",)

# Ends the name of the row that holds a cell's mark.
MARK = "mark"
_LAST_US = 10**18 - 1
_decode = msgspec.json.decode


class Queue(StrEnum):
    """The lists of what waits for a person or a backend."""

    REVIEWS = auto()
    HOLDS = auto()
    # Calls to backends that have no outcome yet.
    STARTED = auto()


def owner_of(key: Key) -> str:
    return encode(key).decode()


def key_of(owner: str) -> Key:
    return tuple(_decode(owner))


def sessions_owner(subject: str = "") -> str:
    """Return the owner of the list of a subject's sessions or, with no subject, of all sessions."""
    return owner_of(("sessions", subject))


def opened_before(time_us: int) -> str:
    """Return the place in a list of sessions after which all were opened by this time."""
    return f"{_LAST_US - max(time_us, 0):018}"


def lead_of(key: Key) -> tuple[str, str]:
    """Return the name of a key's lead row, which every record that changes the key writes."""
    parts = {"session": "status", "subject": "standing"}
    part = json_text([key[1]]) if key[0] == "shared" else parts.get(key[0], key[0])
    return owner_of(key), part


def cell_name(record: Record, change: Change | Mark) -> tuple[str, str]:
    own = ("session", record.header.session_id)
    key = ("shared", change.entity, change.shared_key) if change.shared_key else own
    return owner_of(key), json_text([change.entity, change.field, change.key])


def mark_in(row: Row) -> Mark | None:
    """Return the mark that a row holds, if it is a mark's row."""
    is_mark = row.part.endswith(f'"{MARK}"]') and _decode(row.part)[3:] == [MARK]
    return _decode(row.value, type=Mark) if is_mark and row.value else None


def rows_of(record: Record, before: Session | None, state: State) -> list[Row]:
    """Return what a sealed record writes. `state` has applied it to the session `before`."""
    header, body, rows = record.header, record.body, []
    at, own = (header.chain, header.sequence), encode(("session", header.session_id)).decode()
    if body.status:
        session: Session = state.items["session", header.session_id]
        rows.append(Row(*at, own, "status", encode(session.status), body.status.due_us))
        rows += _session_rows(record, before, session, own)
    elif not header.session_id:
        # Nothing loads this row. With it every commit writes one, so a cut tail always shows.
        rows.append(Row(*at, owner_of(("chain", str(header.chain))), "last", encode(header.kind)))
    if header.kind is Kind.POLICY:
        rows.append(Row(*at, *lead_of(ADOPTED), encode(header.policy_version)))
    if body.agent:
        rows.append(Row(*at, *lead_of(AGENT), encode(body.agent)))
    if body.retention:
        rows += _retention_rows(record, body.retention, state)
    if body.subject:
        rows.append(Row(*at, *lead_of(("subject", body.subject)), encode(body.subject_state)))
    if body.metas:
        rows += _entity_rows(record, own)
    return rows


def _entity_rows(record: Record, own: str) -> list[Row]:
    body, at = record.body, (record.header.chain, record.header.sequence)
    rows, owners = [], {}
    for meta in body.metas:
        shared = meta.shared_key and encode(("shared", meta.name, meta.shared_key)).decode()
        owners[meta.name] = shared or own
        rows.append(Row(*at, shared or own, encode([meta.name]).decode(), encode(meta)))
    for change in body.changes:
        part = encode([change.entity, change.field, change.key]).decode()
        value = None if change.new is None else encode(change.new)
        rows.append(Row(*at, owners[change.entity], part, value))
    for mark in body.marks:
        part = encode([mark.entity, mark.field, mark.key, MARK]).decode()
        rows.append(Row(*at, owners[mark.entity], part, None if mark.is_blank else encode(mark)))
    return rows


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


def _session_rows(record: Record, before: Session | None, session: Session, own: str) -> list[Row]:
    header, body, rows = record.header, record.body, []
    at = (header.chain, header.sequence)
    if body.identity:
        rows.append(Row(*at, own, "identity", encode(body.identity)))
    if body.user_message is not None:
        rows.append(messages_row(header.position, session))
    if body.subject_state:
        subject = ("subject", session.identity.subject)
        rows.append(Row(*at, *lead_of(subject), encode(body.subject_state)))
    was = _queued(before.status) if before else set()
    now = _queued(session.status) if before else list_rows(session)
    for name in sorted(was ^ now):
        rows.append(Row(*at, *name, encode(header.session_id) if name in now else None))
    return rows


def shared_writes_of(record: Record) -> list[SharedWrite]:
    """Return a record's entries in the index of writes to what sessions share."""
    header, body, command = record.header, record.body, record.body.command
    keys: list[Key] = [("shared", m.name, m.shared_key) for m in body.metas if m.shared_key]
    if isinstance(command, SetFields) and not header.session_id:
        # Even if it changed nothing, since an erasure finds a correction by this alone.
        keys = [("shared", command.entity, command.shared_key)]
    if body.subject:
        keys.append(("subject", body.subject))
    return [SharedWrite(header.chain, header.sequence, encode(key).decode()) for key in keys]


def list_rows(session: Session) -> set[tuple[str, str]]:
    """Return the names of a session's rows in queues, and in lists, which sort newest first."""
    identity = session.identity
    part = f"{opened_before(identity.time_us)} {identity.session_id}"
    return {(sessions_owner(s), part) for s in ("", identity.subject)} | _queued(session.status)


def _queued(status: Status) -> set[tuple[str, str]]:
    """Return the rows that stand for what waits in a session. Their parts sort oldest first."""
    names = set()
    for hold in status.holds:
        names.add((owner_of(("queue", Queue.HOLDS)), f"{hold.time_us:018} {hold.hold_id}"))
    for pending in status.pending:
        if pending.started or (pending.review and not pending.approved):
            queue = Queue.STARTED if pending.started else Queue.REVIEWS
            names.add((owner_of(("queue", queue)), f"{pending.time_us:018} {pending.decision_id}"))
    return names
