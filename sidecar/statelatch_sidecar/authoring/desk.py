"""The engine with its state in memory: no server, no store, and a clock that the caller moves."""

import itertools
from collections.abc import Mapping

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.entity import Entity, Head
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.engine.decide import Policies, Reply, decide
from statelatch_sidecar.policy.model import Policy


class Desk:
    def __init__(self, policy: Policy, now_us: int) -> None:
        self.policy = policy
        self.now_us = now_us
        self.state = State()
        self._known: dict[str, Policy] = {}
        self._numbers = itertools.count(1)

    def next_id(self) -> str:
        return f"d{next(self._numbers)}"

    def run(self, command: Command, actor: str = "local") -> Reply:
        self._known[self.policy.version] = self.policy
        reply = decide(Policies(self.policy, self._known), self.state, command, actor, self.now_us)
        for record in reply.records:
            self.state.apply(record)
        return reply

    def give(self, session_id: str, name: str, values: Mapping[str, Json]) -> None:
        """Replace top-level fields of an entity, whoever may write them. None clears one."""
        session = self.state.session(session_id)
        assert session
        key = session.identity.shared_keys.get(name)
        old = self.state.shared(name, key) if key else session.entities.get(name)
        old = old or Entity(Head(name))
        versions = old.head.field_versions
        versions = versions | {field: versions.get(field, 0) + 1 for field in values}
        head = replace(old.head, version=old.head.version + 1, field_versions=versions)
        fields = {**old.fields, **values}
        new = Entity(head, {field: value for field, value in fields.items() if value is not None})
        if key:
            self.state.put(("shared", name, key), new)
        else:
            entities = {**session.entities, name: new}
            self.state.put(("session", session_id), replace(session, entities=entities))
