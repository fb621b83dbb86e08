"""The state as rows: those that a record writes, and the state that rows make."""

from collections.abc import Iterable, Iterator
from enum import StrEnum, auto
from typing import Any

import msgspec

from statelatch_sidecar.domain.entity import Entity, Head, put_cell
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.session import Agent, Identity, Position, Session, Standing, Status
from statelatch_sidecar.domain.state import Key, State
from statelatch_sidecar.domain.values import Json, encode, json_text
from statelatch_sidecar.ledger.store import CHAIN, Row, SharedWrite

_PART_TYPES: dict[str, Any] = {
    "identity": Identity,
    "status": Status,
    "user_messages": tuple[str, ...],
    "standing": Standing,
    "agent": Agent,
}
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


def rows_of(record: Record, before: Session | None, state: State) -> Iterator[Row]:
    """What a sealed record writes. `before` is its session as it was; `state` has applied it."""
    header, body = record.header, record.body
    sequence, own = header.sequence, owner_of(("session", header.session_id))
    if not body.status:
        # Nothing loads this row. With it every record writes one, so a cut tail always shows.
        yield Row(owner_of(("policy",)), "version", encode(header.policy_version), sequence)
    else:
        yield Row(own, "status", encode(body.status), sequence, body.status.due_us)
        was, now = _queued(before.status) if before else set(), _queued(body.status)
        for owner, part in sorted(was ^ now):
            yield Row(
                owner, part, encode(header.session_id) if (owner, part) in now else None, sequence
            )
    if body.identity:
        yield Row(own, "identity", encode(body.identity), sequence)
    if body.agent:
        yield Row(owner_of(("agent",)), "agent", encode(body.agent), sequence)
    if session := state.session(header.session_id) if body.status else None:
        if body.user_message is not None:
            yield Row(own, "user_messages", encode(session.user_messages), sequence)
        if body.standing:
            subject = owner_of(("subject", session.identity.subject))
            yield Row(subject, "standing", encode(body.standing), sequence)

    owners = {head.name: _shared_owner(head) if head.shared_key else own for head in body.heads}
    for head in body.heads:
        yield Row(owners[head.name], json_text([head.name]), encode(head), sequence)
    for change in body.changes:
        part = json_text([change.entity, change.field, change.key])
        value = None if change.new is None else encode(change.new)
        yield Row(owners[change.entity], part, value, sequence)


def shared_writes_of(record: Record) -> list[SharedWrite]:
    changed = {change.entity for change in record.body.changes}
    heads = (head for head in record.body.heads if head.shared_key and head.name in changed)
    return [SharedWrite(_shared_owner(head), record.header.sequence) for head in heads]


def from_rows(key: Key, rows: Iterable[Row]) -> Session | Entity | Standing | Agent | None:
    """What one owner's rows hold, or None when it has none."""
    parts: dict[str, Any] = {}
    heads: dict[str, Head] = {}
    fields: dict[str, dict[str, Json]] = {}
    last = 0
    for row in rows:
        assert row.value is not None
        last = max(last, row.sequence)
        if row.part in _PART_TYPES:
            parts[row.part] = _decode(row.value, type=_PART_TYPES[row.part])
            continue
        name, *cell = _decode(row.part)
        if cell:
            put_cell(fields.setdefault(name, {}), cell[0], cell[1], _decode(row.value))
        else:
            heads[name] = _decode(row.value, type=Head)

    entities = {name: Entity(head, fields.get(name, {})) for name, head in heads.items()}
    if key[0] == "shared":
        return entities.get(key[1])
    if key[0] == "session" and parts:
        messages = parts.get("user_messages", ())
        return Session(
            parts["identity"], parts["status"], entities, messages, Position(CHAIN, last)
        )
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
