"""Opening and closing a session."""

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Command, GetEntity, Open, SetFields
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind, Source
from statelatch_sidecar.domain.session import Identity, Session, Status
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.policy.expressions import EvaluationError
from statelatch_sidecar.policy.model import EntityType, Policy


def open_session(policy: Policy, state: State, command: Open, actor: str, now_us: int) -> Draft:
    if policy.limits.by_subject and not command.subject:
        message = "the policy counts strikes by subject; open the session with a `subject`"
        raise CallError(Cause.INVALID_REQUEST, message)
    identity = Identity(
        command.session_id, command.salt, now_us, command.subject, command.attributes
    )
    draft = Draft(policy, state, Session(identity, Status(policy.initial, now_us)), now_us)
    draft.set(identity=identity)
    bind_shared(draft, required=True)
    draft.begin(command, actor, Source.HOST)
    draft.record(Kind.SESSION_OPENED)
    return draft


def no_session(command: Command, now_us: int) -> Session:
    """Stands in for a session where a command is about the agent, or about a shared entity."""
    keys = (
        {command.entity: command.shared_key} if isinstance(command, SetFields | GetEntity) else {}
    )
    return Session(Identity("", b"", now_us, shared_keys=keys), Status("", now_us))


def check_same(identity: Identity, command: Open) -> None:
    if (identity.subject, identity.attributes) != (command.subject, command.attributes):
        message = f"session `{command.session_id}` is open with another subject or other attributes"
        raise CallError(Cause.SESSION_EXISTS, f"{message}; choose a new session id")


def bind_shared(draft: Draft, *, required: bool) -> None:
    """Fix the key of each shared entity that the session does not have yet."""
    keys = draft.identity.shared_keys
    for name, entity in draft.policy.entities.items():
        if entity.shared_by is None or name in keys or not draft.identity.session_id:
            continue
        if key := shared_key(draft, entity):
            keys = {**keys, name: key}
        elif required:
            message = f"`{name}` is shared by `{entity.shared_by.text}`, which is empty or missing"
            raise CallError(Cause.INVALID_REQUEST, f"{message}; open the session with it")
    if keys is not draft.identity.shared_keys:
        draft.set(identity=replace(draft.identity, shared_keys=keys))


def shared_keys_at_opening(policy: Policy, command: Open) -> dict[str, str]:
    """The keys that a new session would get. They rest on its identity alone."""
    identity = Identity(command.session_id, b"", 0, command.subject, command.attributes)
    draft = Draft(policy, State(), Session(identity, Status(policy.initial, 0)), 0)
    bind_shared(draft, required=False)
    return draft.identity.shared_keys


def shared_key(draft: Draft, entity: EntityType) -> str | None:
    """None for an entity that is not shared, and for a key that is empty or missing."""
    try:
        key = entity.shared_by and entity.shared_by.evaluate(Scope(Edit(draft, draft.policy)))
    except EvaluationError:
        return None
    return key if key and isinstance(key, str) else None


def close_session(draft: Draft) -> None:
    if not draft.status.closed:
        draft.update(closed=True)
        draft.record(Kind.SESSION_CLOSED)
