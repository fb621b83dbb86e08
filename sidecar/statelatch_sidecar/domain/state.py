"""What the records add up to.

`State.apply` is the only way in which state changes: in the server, in a replay, and when a ledger
is verified. So no change can be missing from the ledger.
"""

from typing import Any, TypeAlias

from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import DecisionState
from statelatch_sidecar.domain.entity import Entity, EntityMeta
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind, Record, Retention, decision_state_after
from statelatch_sidecar.domain.session import Agent, Session, SubjectState

# ("session", id), ("shared", entity, key), ("subject", subject), ("decision", id), or one of these
Key: TypeAlias = tuple[str, ...]
AGENT: Key = ("agent",)
RETENTION: Key = ("retention",)

# Stands for the state of a decision whose bodies are gone.
DROPPED = object()

_CLEAN_SUBJECT_STATE = SubjectState()
_CLEAN_AGENT = Agent()


class NotLoaded(Exception):
    """The state is a cache, and lacks this. Load it, then run the command again."""

    def __init__(self, *keys: Key) -> None:
        self.keys = keys


class _AllItems(dict[Key, Any]):
    def __missing__(self, key: Key) -> None:
        return None


class _SomeItems(dict[Key, Any]):
    def __missing__(self, key: Key) -> None:
        raise NotLoaded(key)


class State:
    """The state in memory. If it is whole, what it lacks does not exist.

    Otherwise it holds None for what does not exist, and raises `NotLoaded` for what it lacks.
    """

    def __init__(self, *, is_whole: bool = True) -> None:
        self.items: dict[Key, Any] = _AllItems() if is_whole else _SomeItems()

    def get(self, key: Key) -> Any:
        return self.items[key]

    def put(self, key: Key, value: object) -> None:
        self.items[key] = value

    def session(self, session_id: str) -> Session | None:
        session: Session | None = self.items["session", session_id]
        return session

    def decision_state(self, decision_id: str) -> DecisionState | None:
        progress: DecisionState | None = self.items["decision", decision_id]
        if progress is DROPPED:
            message = f"decision `{decision_id}` was made, but its records have lost their bodies"
            raise CallError(Cause.BODY_DROPPED, f"{message}; a new request needs a new request id")
        return progress

    def shared(self, name: str, key: str) -> Entity:
        return self.items["shared", name, key] or Entity(EntityMeta(name, key))

    def subject_state(self, subject: str) -> SubjectState:
        return self.items["subject", subject] or _CLEAN_SUBJECT_STATE

    def agent(self) -> Agent:
        return self.items[AGENT] or _CLEAN_AGENT

    def retention(self) -> Retention:
        return self.items[RETENTION] or Retention()

    def apply(self, record: Record) -> None:
        header, body = record.header, record.body
        if body.agent:
            self.put(AGENT, body.agent)
        if body.retention:
            self.put(RETENTION, body.retention)
            for session_id, count in body.kept_messages.items():
                self._keep_messages(session_id, count)
        if body.subject:
            self.put(("subject", body.subject), body.subject_state)
        for meta in body.metas:
            if meta.shared_key:
                entity = _after(self.shared(meta.name, meta.shared_key), meta, record)
                self.put(("shared", meta.name, meta.shared_key), entity)
        if body.status:
            session = self._session_after(record)
            self.put(("session", header.session_id), session)
            if body.subject_state:
                self.put(("subject", session.identity.subject), body.subject_state)
        key = ("decision", header.decision_id)
        if header.decision_id and (progress := decision_state_after(self.items.get(key), record)):
            self.put(key, progress)

    def _keep_messages(self, session_id: str, count: int) -> None:
        if session := self.session(session_id):
            kept = session.user_messages[-count:] if count else ()
            self.put(("session", session_id), replace(session, user_messages=kept))

    def _session_after(self, record: Record) -> Session:
        header, body = record.header, record.body
        assert body.status
        session = self.session(header.session_id)
        if session is None:
            assert body.identity
            session = Session(body.identity, body.status)
        entities, messages = session.entities, session.user_messages
        for meta in body.metas:
            if not meta.shared_key:
                entity = _after(entities.get(meta.name) or Entity(meta), meta, record)
                entities = {**entities, meta.name: entity}
        if body.user_message is not None:
            messages = (*messages, body.user_message)[-limits.USER_MESSAGES :]
        identity = body.identity or session.identity
        status, before = body.status, session.status
        if header.kind is not Kind.MIGRATION:
            successes = before.successes | status.successes
            status = replace(status, successes=successes, granted=before.granted | status.granted)
        return Session(identity, status, entities, messages, header.position)


def _after(entity: Entity, meta: EntityMeta, record: Record) -> Entity:
    changes = [change for change in record.body.changes if change.entity == meta.name]
    return entity.after(meta, changes, [m for m in record.body.marks if m.entity == meta.name])
