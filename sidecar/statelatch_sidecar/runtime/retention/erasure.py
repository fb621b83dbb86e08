"""Erasing a person.

Afterwards the ledger adds up as if they had never been, but for what they did to the entities that
others share and to the agent. A record keeps that as a residue, in place of its body.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Body, Kind, Record
from statelatch_sidecar.domain.session import HoldCause, Position, Session
from statelatch_sidecar.domain.state import Key
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.chain import residue_digest, unseal
from statelatch_sidecar.ledger.compaction import Base
from statelatch_sidecar.ledger.loading import sessions_of
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.rows import owner_of
from statelatch_sidecar.ledger.store import Entry, Selection, extent_of
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.commit_batch import CommitBatch
from statelatch_sidecar.runtime.retention import progress
from statelatch_sidecar.runtime.retention.removal import loaded, remove

# Alone or joined to other text. After a choice or a function, two people could have one key.
_OF_THE_SUBJECT = re.compile(r"([^?]*\+)?\s*session\.subject\s*(\+[^?]*)?")


class Erased(NamedTuple):
    session_count: int
    record_count: int
    erased_entities: list[str]
    kept_entities: list[str]


def is_personal(policy: Policy, name: str, shared_key: str, subject: str) -> bool:
    """Whether a key that one of the subject's sessions has is made of the subject."""
    entity = policy.entities.get(name)
    if not (entity and entity.shared_by):
        return shared_key == subject
    # A finished session may have its key from an earlier policy.
    fits = subject and subject in shared_key
    return bool(fits and _OF_THE_SUBJECT.fullmatch(entity.shared_by.text))


async def erase_subject(batch: CommitBatch, subject: str, comment: str, actor: str) -> Erased:
    """In a turn that runs alone."""
    sessions = await _sessions(batch, subject)
    for session in sessions:
        _require_settled(session)
    ids = [session.identity.session_id for session in sessions]
    own, kept = await _shared_entities(batch, subject, sessions)
    keys = [*(("session", id_) for id_ in ids), *own, ("subject", subject), ("keys", subject)]
    await batch.load(keys)
    present = [key for key in keys if batch.state.get(key)]

    entries = [entry for id_ in ids for entry in await _entries(batch, Selection(id_))]
    for key in own:
        entries += await _writes_to(batch, key)
    whole = {e.position for e in entries if not e.dropped and e.kind != Kind.ERASURE}
    if present or whole:
        residues = await _drop_bodies(batch, entries, own)
        batch.writes.erased += map(owner_of, keys)
        why = f"A subject was erased: {comment}"
        await remove(batch, Base(batch.reader), present, actor, why, residues)
    erased = sorted({key[1] for key in present if key in own})
    return Erased(len(ids), len(whole), erased, sorted({key[1] for key in kept}))


async def _sessions(batch: CommitBatch, subject: str) -> list[Session]:
    sessions, place = [], ""
    while page := await sessions_of(batch.reader, subject, place, 500):
        sessions += await loaded(batch, [id_ for _, id_ in page])
        place = page[-1][0]
    return sessions


def _require_settled(session: Session) -> None:
    """Its reservations could otherwise never be returned, nor its outcome known."""
    status = session.status
    if status.pending or any(hold.cause is HoldCause.UNKNOWN_OUTCOME for hold in status.holds):
        what = "an open grant or review" if status.pending else "an unknown outcome"
        message = f"session `{session.identity.session_id}` has {what}; settle it, then erase"
        raise CallError(Cause.CHANGE_REFUSED, message)


async def _shared_entities(
    batch: CommitBatch, subject: str, sessions: list[Session]
) -> tuple[set[Key], set[Key]]:
    """The person's own, which no session of anyone else has written, and the others they share."""
    policy, ids = batch.policies.current, {session.identity.session_id for session in sessions}
    await batch.load([("keys", subject)])
    pairs = {pair for session in sessions for pair in session.identity.shared_keys.items()}
    pairs.update(batch.state.get(("keys", subject)) or ())
    for name, entity in policy.entities.items():
        # A correction can make one before its first session, and it outlasts the last.
        if entity.shared_by and entity.shared_by.text.strip() == "session.subject":
            pairs.add((name, subject))
    own: set[Key] = set()
    kept: set[Key] = {("shared", *pair) for pair in pairs}
    for name, shared_key in pairs:
        if is_personal(policy, name, shared_key, subject):
            writes = await _writes_to(batch, key := ("shared", name, shared_key))
            if all(e.dropped or not e.session_id or e.session_id in ids for e in writes):
                own.add(key)
    return own, kept - own


async def _drop_bodies(
    batch: CommitBatch, entries: list[Entry], gone: Collection[Key]
) -> tuple[tuple[Position, str], ...]:
    """Gives the digest of each residue. A record whose effect is in the base needs none."""
    retention, digests = await progress.current(batch), {}
    for entry in entries:
        if entry.body is None or entry.kind == Kind.ERASURE:
            continue
        record, residue = unseal(entry), None
        if not retention.has_dropped(entry.position):
            residue = _residue(record, gone)
            digests[entry.position] = residue_digest(record.header, residue)
        batch.writes.drops[entry.position] = residue
    return tuple(digests.items())


def _residue(record: Record, gone: Collection[Key]) -> bytes | None:
    body = record.body
    heads = tuple(
        head
        for head in body.heads
        if head.shared_key and ("shared", head.name, head.shared_key) not in gone
    )
    changes = tuple(c for c in body.changes if any(c.entity == head.name for head in heads))
    kept = tuple(m for m in body.marks if any(m.entity == head.name for head in heads))
    residue = Body(changes=changes, heads=heads, marks=kept, agent=body.agent)
    return None if residue == Body() else encode(residue)


async def _writes_to(batch: CommitBatch, key: Key) -> list[Entry]:
    return await _entries(batch, Selection(owners=(owner_of(key),)))


async def _entries(batch: CommitBatch, selection: Selection) -> list[Entry]:
    until = extent_of(await batch.reader.tips())
    return [e async for entries in batches(batch.reader, {}, until, selection) for e in entries]
