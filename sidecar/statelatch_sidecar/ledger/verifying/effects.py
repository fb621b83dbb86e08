"""The check that each record follows from the state before it."""

from statelatch_sidecar.domain.entity import Change, digest_after, fingerprint
from statelatch_sidecar.domain.record import Kind, Record
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.domain.state import State


def effect_problem(state: State, record: Record, *, erased: bool) -> str | None:
    """Say why a record cannot be applied to the state, or return None if it can."""
    header, body = record.header, record.body
    changed = {change.entity for change in body.changes} | {mark.entity for mark in body.marks}
    if changed - {meta.name for meta in body.metas}:
        return "it changes an entity without giving its version"
    if erased or not header.session_id or header.kind is Kind.ERASURE:
        return _wrong_old_value(state, None, body.changes)
    return _discontinuity(state, record)


def _discontinuity(state: State, record: Record) -> str | None:
    """Check that a record starts from where its session stood, and ends where it says."""
    header, body = record.header, record.body
    session = state.session(header.session_id)
    identity = session.identity if session else body.identity
    if identity is None or body.status is None:
        return "its session was never opened"
    if header.session_previous != (session and session.last_record):
        return "it does not name its session's previous record"
    if problem := _wrong_old_value(state, session, body.changes):
        return problem
    salt, digest = identity.salt, session.status.digest if session else bytes(32)
    before = fingerprint(salt, digest, session.status.state) if session else ""
    digest = digest_after(salt, digest, body.changes)
    after = fingerprint(salt, digest, body.status.state)
    claimed = (header.fingerprint_before, header.fingerprint_after, body.status.digest)
    return None if claimed == (before, after, digest) else "its fingerprints do not fit its changes"


def _wrong_old_value(
    state: State, session: Session | None, changes: tuple[Change, ...]
) -> str | None:
    written = set()
    for change in changes:
        name, cell = change.entity, (change.field, change.key)
        own = session.entities.get(name) if session else None
        entity = state.shared(name, change.shared_key) if change.shared_key else own
        if (name, cell) not in written and (entity and entity.cell(*cell)) != change.old:
            return f"{name}.{change.field} did not have the old value that it gives"
        written.add((name, cell))
    return None
