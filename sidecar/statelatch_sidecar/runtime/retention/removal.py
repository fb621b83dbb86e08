"""Removing sessions from the state and from the base, which an expiry and an erasure both do."""

import hashlib
import re
from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.domain.state import Key
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.compaction import Base, removal
from statelatch_sidecar.ledger.index import session_postings
from statelatch_sidecar.ledger.rows import lead_of, owner_of
from statelatch_sidecar.ledger.store import Row
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.commit_batch import CommitBatch
from statelatch_sidecar.runtime.retention import progress

# Alone or joined to other text. After a choice or a function, two people could have one key.
_OF_THE_SUBJECT = re.compile(r"([^?]*\+)?\s*session\.subject\s*(\+[^?]*)?")


def is_personal(policy: Policy, name: str, shared_key: str, subject: str) -> bool:
    """Whether a shared key that one of the subject's sessions has is made of the subject."""
    entity = policy.entities.get(name)
    if not (entity and entity.shared_by):
        return shared_key == subject
    # A finished session may have its key from an earlier policy.
    fits = subject and subject in shared_key
    return bool(fits and _OF_THE_SUBJECT.fullmatch(entity.shared_by.text))


async def load_sessions(batch: CommitBatch, ids: Collection[str]) -> list[Session]:
    """Return the sessions that exist among these ids."""
    await batch.load(("session", id_) for id_ in ids)
    return list(filter(None, map(batch.state.session, ids)))


async def keep_personal_keys(batch: CommitBatch, base: Base, session: Session) -> None:
    """Store the keys of a session's personal entities, so that an erasure finds them without it."""
    subject, policy = session.identity.subject, batch.policies.current
    pairs = {
        (name, shared_key)
        for name, shared_key in session.identity.shared_keys.items()
        if shared_key != subject and is_personal(policy, name, shared_key, subject)
    }
    if pairs:
        await _add_to_row(batch, base, session, ("keys", subject), pairs)


async def keep_last_record(batch: CommitBatch, base: Base, session: Session) -> None:
    """Store where a session ended, so that erasing its subject reaches its archived bodies."""
    if subject := session.identity.subject:
        await _add_to_row(batch, base, session, expired_key(subject), {session.last_record})


def expired_key(subject: str) -> Key:
    """Return the key of a subject's expired sessions.

    It is a digest, so the name itself can expire.
    """
    return ("expired", hashlib.sha256(subject.encode()).hexdigest())


async def _add_to_row(
    batch: CommitBatch, base: Base, session: Session, key: Key, members: set[Any]
) -> None:
    """Add members to a row that no record gives, in the base as well as in the state."""
    assert session.last_record
    await batch.load([key])
    value = tuple(sorted(members.union(batch.state.get(key) or ())))
    row = Row(*session.last_record, *lead_of(key), encode(value))
    batch.state.put(key, value)
    batch.writes.put([row])
    base.write(row)


async def remove(
    batch: CommitBatch, base: Base, keys: Sequence[Key], actor: str, message: str, **body: Any
) -> None:
    """Remove the keys' rows, and record that. `body` has more members for the last record."""
    batch.writes.put(removal(keys, await batch.reader.rows(list(map(owner_of, keys)))))
    await base.remove(keys)
    for key in keys:
        if key[0] == "session":
            batch.writes.removed_postings += session_postings(batch.state.items[key].identity)
            progress.add_record(batch, Kind.ERASURE, actor, key[1], message=message)
    retention = await progress.store_base(batch, await progress.current(batch), base)
    retention = replace(retention, removals=retention.removals + 1)
    progress.add_record(batch, Kind.RETENTION, actor, retention=retention, message=message, **body)
    for key in keys:
        batch.state.put(key, None)
