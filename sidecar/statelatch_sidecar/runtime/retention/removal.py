"""Removing sessions: a person's, or those that finished long ago.

Afterwards the ledger adds up as if they had never been, but for what they did to the entities that
others share and to the agent. A record keeps that as a residue, in place of its body.
"""

from collections.abc import Collection
from typing import NamedTuple

from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import SIDECAR, Body, Kind, Record
from statelatch_sidecar.domain.session import HoldCause, Session
from statelatch_sidecar.domain.state import Key
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.base import Base, removal
from statelatch_sidecar.ledger.chain import residue_digest, unseal
from statelatch_sidecar.ledger.loading import sessions_of
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.rows import owner_of
from statelatch_sidecar.ledger.store import Entry, Selection, extent_of
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.group import Group
from statelatch_sidecar.runtime.retention import marks

_SUBJECT = "session.subject"


class Erased(NamedTuple):
    session_count: int
    record_count: int
    erased_entities: list[str]
    kept_entities: list[str]


async def erase_subject(group: Group, subject: str, comment: str, actor: str) -> Erased:
    """In a turn that runs alone."""
    ids: list[str] = []
    place = ""
    while page := await sessions_of(group.reader, subject, place, 500):
        ids, place = [*ids, *(id_ for _, id_ in page)], page[-1][0]
    sessions = await _loaded(group, ids)
    for session in sessions:
        _require_settled(session)
    policy = group.policies.current
    shared: set[Key] = {("shared", name, subject) for name in _by_subject(policy, exactly=True)}
    shared |= {("shared", *pair) for s in sessions for pair in s.identity.shared_keys.items()}
    own = {key for key in shared if await _is_own(group, key, subject, ids)}
    await group.load([*shared, ("subject", subject)])
    gone = [key for key in (*own, ("subject", subject)) if group.state.get(key)]
    count = await _remove(group, ids, gone, actor, f"A subject was erased: {comment}")
    names = (
        sorted({key[1] for key in keys if key[0] == "shared"}) for keys in (gone, shared - own)
    )
    return Erased(len(ids), count, *names)


def has_expired(session: Session | None, group: Group, before_us: int) -> bool:
    """It is finished, nothing in it waits, and its bodies are gone."""
    if session is None or session.last_record is None:
        return False
    status, state = session.status, group.policies.current.states.get(session.status.state)
    return (
        (status.closed or (state is not None and state.final))
        and status.active_us < before_us
        and not status.waiting_ids
        and group.state.retention().has_dropped(session.last_record)
    )


async def expire_sessions(group: Group, ids: Collection[str], before_us: int) -> None:
    await marks.current(group)
    due = [s for s in await _loaded(group, ids) if has_expired(s, group, before_us)]
    message = "Finished sessions expired."
    await _remove(group, [session.identity.session_id for session in due], [], SIDECAR, message)


async def _remove(group: Group, ids: list[str], others: list[Key], actor: str, why: str) -> int:
    """Gives how many records lose their bodies."""
    keys = [*(("session", id_) for id_ in ids), *others]
    if not keys:
        return 0
    retention, writes, residues = await marks.current(group), group.writes, []
    shared = tuple(owner_of(key) for key in others if key[0] == "shared")
    selections = [*map(Selection, ids), *([Selection(owners=shared)] if shared else [])]
    for selection in selections:
        for entry in await _entries(group, selection):
            if entry.body is None or entry.position in writes.drops or entry.kind == Kind.ERASURE:
                continue
            record, in_base = unseal(entry), retention.has_dropped(entry.position)
            residue = writes.drops[entry.position] = None if in_base else _residue(record, others)
            if not in_base:
                residues.append((entry.position, residue_digest(record.header, residue)))
    writes.put(removal(keys, await group.reader.rows(list(map(owner_of, keys)))))
    if actor != SIDECAR:
        writes.erased += map(owner_of, keys)
    base = Base(group.reader)
    await base.remove(keys)
    for id_ in ids:
        marks.note(group, Kind.ERASURE, actor, id_, message=why)
    retention = await marks.with_base(group, retention, base)
    marks.note(
        group, Kind.RETENTION, actor, retention=retention, residues=tuple(residues), message=why
    )
    group.state.forget(*[key for key in group.state.items if key[0] == "ticket"])
    for key in keys:
        group.state.put(key, None)
    return len(writes.drops)


def _residue(record: Record, gone: list[Key]) -> bytes | None:
    body = record.body
    heads = tuple(
        head
        for head in body.heads
        if head.shared_key and ("shared", head.name, head.shared_key) not in gone
    )
    changes = tuple(c for c in body.changes if any(c.entity == head.name for head in heads))
    residue = Body(changes=changes, heads=heads, agent=body.agent)
    return None if residue == Body() else encode(residue)


def _require_settled(session: Session) -> None:
    """Its reservations could otherwise never be returned, nor its outcome known."""
    status = session.status
    if status.pending or any(hold.cause is HoldCause.UNKNOWN_OUTCOME for hold in status.holds):
        what = "an open grant or review" if status.pending else "an unknown outcome"
        message = f"session `{session.identity.session_id}` has {what}; settle it, then erase"
        raise CallError(Cause.CHANGE_REFUSED, message)


def _by_subject(policy: Policy, *, exactly: bool) -> set[str]:
    keys = {name: e.shared_by.text.strip() for name, e in policy.entities.items() if e.shared_by}
    return {n for n, text in keys.items() if (text == _SUBJECT if exactly else _SUBJECT in text)}


async def _is_own(group: Group, key: Key, subject: str, ids: list[str]) -> bool:
    """Its key is made of the subject, and no session of anyone else has written it."""
    _, name, shared_key = key
    policy = group.policies.current
    if name not in policy.entities:
        by_subject = shared_key == subject
    else:
        by_subject = name in _by_subject(policy, exactly=False) and subject in shared_key
    writers = await _entries(group, Selection(owners=(owner_of(key),))) if by_subject else []
    others = {e.session_id for e in writers if e.session_id and not e.dropped} - set(ids)
    return by_subject and not others


async def _entries(group: Group, selection: Selection) -> list[Entry]:
    until = extent_of(await group.reader.tips())
    return [e async for entries in batches(group.reader, {}, until, selection) for e in entries]


async def _loaded(group: Group, ids: Collection[str]) -> list[Session]:
    await group.load(("session", id_) for id_ in ids)
    return list(filter(None, map(group.state.session, ids)))
