"""Reading parts of the state, and stored policies, back from a store."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterable, Sequence
from typing import Any

import msgspec

from statelatch_sidecar.domain.entity import Entity, EntityMeta, cell_bytes, put_cell
from statelatch_sidecar.domain.marks import Cell, Mark
from statelatch_sidecar.domain.record import PolicyText, Retention, decision_state_after
from statelatch_sidecar.domain.session import (
    Agent,
    Identity,
    Position,
    Session,
    Status,
    SubjectState,
)
from statelatch_sidecar.domain.state import AGENT, DROPPED, RETENTION, Key
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.rows import MARK, Queue, key_of, lead_of, owner_of, sessions_owner
from statelatch_sidecar.ledger.spans import is_large, load_large
from statelatch_sidecar.ledger.store import Entry, Reader, Row, RowReader, damaged_row

_PART_TYPES: dict[str, Any] = {
    "identity": Identity,
    "status": Status,
    "user_messages": tuple[str, ...],
    "standing": SubjectState,
    "agent": Agent,
    "retention": Retention,
    "adopted": str,
    # The entities, with their keys, that a subject's expired sessions had to themselves.
    "keys": tuple[tuple[str, str], ...],
    # The last record of each of a subject's expired sessions, whose bodies are in the archives.
    "expired": tuple[Position, ...],
}
_decode = msgspec.json.decode


async def load(
    reader: Reader, keys: Collection[Key], leads: Iterable[Row] | None = None
) -> dict[Key, Any]:
    """Return the value of each key, or None. `leads` has the keys' lead rows, if they were read."""
    loaded: dict[Key, Any] = {}
    if ids := [key[1] for key in keys if key[0] == "decision"]:
        decision_states = decision_states_from(await reader.entries_of_decisions(ids))
        loaded = {("decision", id_): decision_states.get(id_) for id_ in ids}
    if owned := [key for key in keys if key[0] != "decision"]:
        loaded.update(await load_rows(reader, owned, leads))
    return loaded


async def load_rows(
    reader: RowReader, keys: Collection[Key], leads: Iterable[Row] | None = None
) -> dict[Key, Any]:
    """Return the value of each key that is stored as rows. A large entity comes only in part."""
    large: dict[Key, Any] = {}
    if shared := {lead_of(key) for key in keys if key[0] == "shared"}:
        rows = await reader.rows_at(shared) if leads is None else leads
        metas = [_meta_from(row) for row in rows if (row.owner, row.part) in shared]
        if large_metas := list(filter(is_large, metas)):
            large = await load_large(reader, large_metas)
    whole = [key for key in keys if key not in large]
    rows = await reader.rows(list(map(owner_of, whole))) if whole else ()
    return large | values_from(whole, rows)


async def load_agent(reader: Reader) -> Agent:
    return (await load(reader, [AGENT]))[AGENT] or Agent()


async def load_retention(reader: Reader) -> Retention:
    return (await load(reader, [RETENTION]))[RETENTION] or Retention()


def values_from(keys: Iterable[Key], rows: Iterable[Row]) -> dict[Key, Any]:
    by_owner: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_owner[row.owner].append(row)
    return {key: from_rows(key, by_owner[owner_of(key)]) for key in keys}


async def by_owner(rows: AsyncIterable[Row]) -> AsyncIterator[tuple[Key, list[Row]]]:
    """Group rows by their owner's key. Each owner's rows must come together."""
    own: list[Row] = []
    async for row in rows:
        if own and row.owner != own[0].owner:
            yield key_of(own[0].owner), own
            own = []
        own.append(row)
    if own:
        yield key_of(own[0].owner), own


async def queued(reader: Reader, queue: Queue, after: str, limit: int) -> list[tuple[str, str]]:
    """Return the place and the id of each review, hold or call that waits in a queue."""
    return _places(await reader.rows_after(owner_of(("queue", queue)), after, None, limit))


async def sessions_of(
    reader: Reader, subject: str, after: str, limit: int
) -> list[tuple[str, str]]:
    """Return the place and the id of each of a subject's sessions. No subject stands for any."""
    return _places(await reader.rows_after(sessions_owner(subject), after, None, limit))


def _places(rows: list[Row]) -> list[tuple[str, str]]:
    return [(row.part, row.part.partition(" ")[2]) for row in rows]


def decision_states_from(entries: Iterable[Entry]) -> dict[str, Any]:
    """Return, by decision id, the decision state that these entries add up to, or `DROPPED`."""
    states: dict[str, Any] = {}
    for entry in entries:
        decision_id = entry.decision_id or ""
        before = states.get(decision_id)
        is_gone = entry.dropped or before is DROPPED
        states[decision_id] = DROPPED if is_gone else decision_state_after(before, unseal(entry))
    return states


async def stored_policies(reader: Reader) -> list[tuple[str, PolicyText]]:
    """Return the version and the text of each policy that has taken effect, in order."""
    records = map(unseal, await reader.policy_entries())
    return [(r.header.policy_version, r.body.policy) for r in records if r.body.policy]


def from_rows(key: Key, rows: Sequence[Row]) -> Any:
    """Return the value that one owner's rows hold, or None if it has no rows. Raises `Damaged`."""
    try:
        return _assembled(key, rows)
    except (ValueError, LookupError, TypeError):
        raise damaged_row(rows[0]) from None


def _meta_from(row: Row) -> EntityMeta:
    """Return the metadata in a shared entity's lead row. Raises `Damaged`."""
    try:
        return _decode(row.value or b"", type=EntityMeta)
    except ValueError:
        raise damaged_row(row) from None


def _assembled(key: Key, rows: Sequence[Row]) -> Any:
    parts: dict[str, Any] = {}
    metas: dict[str, EntityMeta] = {}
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
        if cell[2:] == [MARK]:
            marks.setdefault(name, {})[cell[0], cell[1]] = _decode(row.value, type=Mark)
        elif cell:
            value = _decode(row.value)
            put_cell(fields.setdefault(name, {}), cell[0], cell[1], value)
            sizes[name] += cell_bytes(cell[1], value)
        else:
            metas[name] = _decode(row.value, type=EntityMeta)

    # A cell that is lost would read as zero, and so as a limit that nobody has used.
    if sizes != Counter({name: meta.size_bytes for name, meta in metas.items()}):
        raise ValueError("an entity has other cells than its metadata counts")
    entities = {
        name: Entity(meta, fields.get(name, {}), marks.get(name, {}))
        for name, meta in metas.items()
    }
    if any(len(entity.marks) != entity.meta.mark_count for entity in entities.values()):
        raise ValueError("an entity has other marks than its metadata counts")
    if key[0] == "shared":
        return entities.get(key[1])
    if key[0] == "session" and rows:
        messages = parts.get("user_messages", ())
        return Session(parts["identity"], parts["status"], entities, messages, last)
    return next(iter(parts.values()), None)
