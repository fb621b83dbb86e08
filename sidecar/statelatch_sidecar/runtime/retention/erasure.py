"""The transaction that erases a person, or one session, from the ledger.

Afterwards the ledger adds up as if the erased sessions had never been, but for what they did to the
state that stays. A record keeps that part as a residue, in place of its body. `eraser.py` then
takes the same bytes out of the files.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Body, Kind
from statelatch_sidecar.domain.session import HoldCause, Position, Session
from statelatch_sidecar.domain.state import Key
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.chain import residue_digest, unseal
from statelatch_sidecar.ledger.compaction import Base
from statelatch_sidecar.ledger.index import forget_bodies
from statelatch_sidecar.ledger.loading import sessions_of
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.rows import lead_of, owner_of
from statelatch_sidecar.ledger.store import Entry, Reader, Selection, SharedWrite, extent_of
from statelatch_sidecar.runtime.commit_batch import CommitBatch
from statelatch_sidecar.runtime.retention import progress
from statelatch_sidecar.runtime.retention.removal import (
    expired_key,
    is_personal,
    keep_personal_keys,
    load_sessions,
    remove,
)


class ErasureRequest(NamedTuple):
    """Exactly one of `subject` and `session_id` is set."""

    subject: str
    session_id: str
    comment: str
    actor: str


@dataclass
class ArchivedTraces:
    """What the archives hold of an erasure's target.

    The store no longer knows whose the sessions were that format 1 erased or let expire.
    """

    # Of the records of the target's sessions.
    hashes: set[bytes] = field(default_factory=set)
    # The shared entities of those sessions.
    shared: set[Key] = field(default_factory=set)
    # By each shared entity whose key has the subject in it, the hashes of its corrections.
    corrections: dict[Key, set[bytes]] = field(default_factory=dict)


class Erasure(NamedTuple):
    """What an erasure took from the store."""

    session_count: int
    record_count: int
    erased_entities: list[str]
    kept_entities: list[str]
    # The parts of the state that are the target's alone, whether or not the store had them.
    keys: list[Key]


async def erase(batch: CommitBatch, request: ErasureRequest, archived: ArchivedTraces) -> Erasure:
    """Erase a subject or a session. The batch must be exclusive."""
    reader, base, subject = batch.reader, Base(batch.reader), request.subject
    sessions = await load_sessions(batch, await _session_ids(reader, request))
    for session in sessions:
        _require_settled(session)
    shared: set[Key] = {("shared", *p) for s in sessions for p in s.identity.shared_keys.items()}
    if subject:
        shared |= await _other_shared_entities(batch, subject, archived)
        own = [key for key in sorted(shared) if await _is_own(batch, key, subject, sessions)]
        keys = [*(("session", s.identity.session_id) for s in sessions), *own]
        keys += [("subject", subject), ("keys", subject), expired_key(subject)]
        await batch.load(keys)
        ends = [*(s.last_record for s in sessions), *(batch.state.get(expired_key(subject)) or ())]
        entries = await _entries_of_sessions(reader, list(filter(None, ends)))
        for key in (*own, ("subject", subject)):
            entries += await _writes_to(reader, key)
    else:
        own, keys = [], [("session", request.session_id)]
        entries = await _entries(reader, Selection(request.session_id))
        for session in sessions:
            await _require_no_subject_hold(batch, session)
            await keep_personal_keys(batch, base, session)
            subject = session.identity.subject

    await batch.load(keys)
    present = [key for key in keys if batch.state.get(key)]
    entries = [entry for entry in entries if entry.kind != Kind.ERASURE]
    whole = {entry.position for entry in entries if not entry.dropped}
    hashes = archived.hashes.union(*(archived.corrections.get(key, ()) for key in own))
    if present or whole or hashes:
        batch.writes.erased += map(owner_of, keys)
        await remove(
            batch,
            base,
            present,
            request.actor,
            f"A {'subject' if request.subject else 'session'} was erased: {request.comment}",
            residues=await _drop_bodies(batch, entries, keys, subject),
            erased=tuple(sorted(hashes.union(entry.hash for entry in entries))),
        )
    erased = sorted({key[1] for key in own if key in present})
    kept = sorted({key[1] for key in shared if key not in own})
    return Erasure(len(sessions), len(whole), erased, kept, keys)


async def has_traces(reader: Reader, request: ErasureRequest, erasure: Erasure) -> bool:
    """Whether another copy of the ledger, such as a backup, holds anything that was erased."""
    # Another person may once have had the id of one of the subject's sessions.
    keys = [key for key in erasure.keys if not (request.subject and key[0] == "session")]
    if await reader.rows_at(list(map(lead_of, keys))):
        return True
    if request.subject and await sessions_of(reader, request.subject, "", 1):
        return True
    writes = [entry for key in keys for entry in await _writes_to(reader, key)]
    return any(entry.body for entry in writes)


async def _session_ids(reader: Reader, request: ErasureRequest) -> list[str]:
    if request.session_id:
        return [request.session_id]
    ids: list[str] = []
    place = ""
    while page := await sessions_of(reader, request.subject, place, 500):
        ids += (id_ for _, id_ in page)
        place = page[-1][0]
    return ids


def _require_settled(session: Session) -> None:
    """Refuse a session with an unsettled grant, whose reservations and locks could never end."""
    status = session.status
    if status.pending or any(hold.cause is HoldCause.UNKNOWN_OUTCOME for hold in status.holds):
        what = "an open grant or review" if status.pending else "an unknown outcome"
        message = f"session `{session.identity.session_id}` has {what}; settle it, then erase"
        raise CallError(Cause.CHANGE_REFUSED, message)


async def _require_no_subject_hold(batch: CommitBatch, session: Session) -> None:
    """Refuse a session that holds its subject.

    Only through that session can the hold be released.
    """
    subject, session_id = session.identity.subject, session.identity.session_id
    await batch.load([("subject", subject)])
    if any(hold.session_id == session_id for hold in batch.state.subject_state(subject).holds):
        message = f"session `{session_id}` has a hold that stops its subject's other sessions"
        raise CallError(Cause.CHANGE_REFUSED, f"{message}; release it, or erase the subject")


async def _other_shared_entities(
    batch: CommitBatch, subject: str, archived: ArchivedTraces
) -> set[Key]:
    """Return the subject's personal entities that may have no session in the store."""
    policy = batch.policies.current
    await batch.load([("keys", subject)])
    keys = {("shared", *pair) for pair in batch.state.get(("keys", subject)) or ()}
    keys.update(key for key in archived.shared if is_personal(policy, key[1], key[2], subject))
    for name, entity in policy.entities.items():
        # A correction can make one before its first session, and it outlasts the last.
        if entity.shared_by and entity.shared_by.text.strip() == "session.subject":
            keys.add(("shared", name, subject))
    return keys


async def _is_own(batch: CommitBatch, key: Key, subject: str, sessions: list[Session]) -> bool:
    """Whether a shared entity is personal, and no session of anyone else has written it."""
    if not is_personal(batch.policies.current, key[1], key[2], subject):
        return False
    ids = {None, *(session.identity.session_id for session in sessions)}
    return all(e.dropped or e.session_id in ids for e in await _writes_to(batch.reader, key))


async def _drop_bodies(
    batch: CommitBatch, entries: list[Entry], gone: Collection[Key], subject: str
) -> tuple[tuple[Position, str], ...]:
    """Replace each body with its residue, and return the residues' digests.

    A record whose effect is in the base needs no residue.
    """
    retention, digests = await progress.current(batch), {}
    await forget_bodies(batch.reader, entries, batch.writes)
    for entry in entries:
        if entry.body is None:
            continue
        record, stored = unseal(entry), None
        if not retention.has_dropped(entry.position):
            residue = _residue(record.body, gone, record.body.subject or subject)
            stored = None if residue == Body() else encode(residue)
            digests[entry.position] = residue_digest(record.header, stored)
            if residue.subject and not entry.dropped:
                owner = owner_of(("subject", residue.subject))
                batch.writes.shared_writes.append(SharedWrite(*entry.position, owner))
        batch.writes.drops[entry.position] = stored
    return tuple(digests.items())


def _residue(body: Body, gone: Collection[Key], subject: str) -> Body:
    """Return what a body did to the parts of the state that stay."""
    metas = tuple(
        meta
        for meta in body.metas
        if meta.shared_key and ("shared", meta.name, meta.shared_key) not in gone
    )
    names = {meta.name for meta in metas}
    residue = Body(
        changes=tuple(change for change in body.changes if change.entity in names),
        metas=metas,
        marks=tuple(mark for mark in body.marks if mark.entity in names),
        agent=body.agent,
    )
    if body.subject_state is None or ("subject", subject) in gone:
        return residue
    holds = tuple(
        replace(hold, message="") if ("session", hold.session_id) in gone else hold
        for hold in body.subject_state.holds
    )
    return replace(residue, subject=subject, subject_state=replace(body.subject_state, holds=holds))


async def _entries_of_sessions(reader: Reader, ends: list[Position]) -> list[Entry]:
    """Return the records of the sessions that end at these, and of no other that had their ids."""
    found = []
    for last in await reader.entries_at(ends):
        assert last.session_id
        entries = await _entries(reader, Selection(last.session_id))
        entries = [entry for entry in entries if entry.number <= last.number]
        openings = (at for at, entry in enumerate(entries) if entry.kind == Kind.SESSION_OPENED)
        found += entries[max(openings, default=0) :]
    return found


async def _writes_to(reader: Reader, key: Key) -> list[Entry]:
    return await _entries(reader, Selection(owners=(owner_of(key),)))


async def _entries(reader: Reader, selection: Selection) -> list[Entry]:
    until = extent_of(await reader.tips())
    return [entry async for page in batches(reader, {}, until, selection) for entry in page]
