"""Opening and closing a session."""

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Command, GetEntity, Open, SetFields
from statelatch_sidecar.domain.entities import Entities
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Agent, Identity, Session, Status, SubjectState
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.view import SessionView
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import Policy


def new_session(policy: Policy, command: Command, session_id: str, now_us: int) -> Session:
    """Return the session that an `Open` makes. For any other command, raise that there is none."""
    if not isinstance(command, Open):
        message = f"there is no session `{session_id}`; open it with OpenSession"
        raise CallError(Cause.SESSION_NOT_FOUND, message)
    if policy.limits.by_subject and not command.subject:
        message = "the policy counts strikes by subject; open the session with a `subject`"
        raise CallError(Cause.INVALID_REQUEST, message)
    identity = Identity(session_id, command.salt, now_us, command.subject, command.attributes)
    identity = with_shared_keys(policy, identity, required=True)
    return Session(identity, Status(policy.initial, now_us))


def no_session(command: Command, now_us: int) -> Session:
    """Return a blank session, for a command about the agent or about a shared entity."""
    keys = {}
    if isinstance(command, SetFields | GetEntity):
        keys[command.entity] = command.shared_key
    return Session(Identity("", b"", now_us, shared_keys=keys), Status("", now_us))


def open_session(work: Workspace, command: Open, *, exists: bool) -> None:
    identity = work.session.identity
    if not exists:
        work.set(identity=identity)
        work.record(Kind.SESSION_OPENED)
    elif (identity.subject, identity.attributes) != (command.subject, command.attributes):
        message = f"session `{command.session_id}` is open with another subject or other attributes"
        raise CallError(Cause.SESSION_EXISTS, f"{message}; choose a new session id")


def close_session(work: Workspace) -> None:
    if not work.session.status.closed:
        work.update(closed=True)
        work.record(Kind.SESSION_CLOSED)


def with_shared_keys(policy: Policy, identity: Identity, required: bool) -> Identity:
    """Return the identity with a key for each shared entity. Its present keys stay."""
    keys = shared_keys(policy, identity) | identity.shared_keys
    for name, entity in policy.entities.items():
        if required and entity.shared_by and name not in keys:
            message = f"`{name}` is shared by `{entity.shared_by.text}`, which is empty or missing"
            raise CallError(Cause.INVALID_REQUEST, f"{message}; open the session with it")
    return replace(identity, shared_keys=keys)


def shared_keys(policy: Policy, identity: Identity) -> dict[str, str]:
    """Return each shared entity's key for an identity, unless the key is empty or missing."""
    status, keys = Status(policy.initial, 0), {}
    session = SessionView(
        policy, 0, identity, status, "", (), Entities({}), SubjectState(), Agent()
    )
    for name, entity in policy.entities.items():
        try:
            key = entity.shared_by and entity.shared_by.evaluate(Scope(session))
        except EvaluationError:
            continue
        if key and isinstance(key, str):
            keys[name] = key
    return keys
