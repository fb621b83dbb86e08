"""Opening and closing a session."""

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Open
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Identity, Session, Status
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.policy.expressions import EvaluationError
from statelatch_sidecar.policy.model import Policy


def new_session(policy: Policy, command: Open, now_us: int) -> Session:
    if policy.limits.by_subject and not command.subject:
        message = "the policy counts strikes by subject; open the session with a `subject`"
        raise CallError(Cause.INVALID_REQUEST, message)
    identity = Identity(
        command.session_id, command.salt, now_us, command.subject, command.attributes
    )
    return Session(identity, Status(policy.initial, now_us))


def check_same(identity: Identity, command: Open) -> None:
    if (identity.subject, identity.attributes) != (command.subject, command.attributes):
        message = f"session `{command.session_id}` is open with another subject or other attributes"
        raise CallError(Cause.SESSION_EXISTS, f"{message}; choose a new session id")


def bind_shared(draft: Draft) -> None:
    """Fix the key of each shared entity that the session does not have yet."""
    keys = draft.identity.shared_keys
    for name, entity in draft.policy.entities.items():
        if entity.shared_by is None or name in keys:
            continue
        try:
            key = entity.shared_by.evaluate(Scope(Edit(draft, draft.policy)))
        except EvaluationError:
            key = None
        if not key or not isinstance(key, str):
            message = f"`{name}` is shared by `{entity.shared_by.text}`, which is empty or missing"
            raise CallError(Cause.INVALID_REQUEST, f"{message}; open the session with it")
        keys = {**keys, name: key}
    if keys is not draft.identity.shared_keys:
        draft.set(identity=replace(draft.identity, shared_keys=keys))


def close_session(draft: Draft) -> None:
    if not draft.status.closed:
        draft.update(closed=True)
        draft.record(Kind.SESSION_CLOSED)
