"""The engine with its state in memory: no server, no store, and a clock that the caller moves."""

import itertools
from collections.abc import Mapping

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Command, Propose
from statelatch_sidecar.domain.entity import Entity, EntityMeta
from statelatch_sidecar.domain.marks import WHOLE, Mark
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.engine import Policies, Result, as_if_run, carry_on, decide
from statelatch_sidecar.policy.model import Policy


class InMemoryEngine:
    """Runs commands, and applies their records to a state of its own."""

    def __init__(self, policy: Policy, now_us: int) -> None:
        self.policy = policy
        self.now_us = now_us
        self.state = State()
        self._known: dict[str, Policy] = {}
        self._numbers = itertools.count(1)

    @property
    def policies(self) -> Policies:
        self._known[self.policy.version] = self.policy
        return Policies(self.policy, self._known)

    def next_id(self) -> str:
        return f"d{next(self._numbers)}"

    def run(self, command: Command, actor: str = "local") -> Result:
        return self.apply(decide(self.policies, self.state, command, actor, self.now_us))

    def as_if_run(self, command: Propose) -> Result:
        """Decide on a proposal, and grant it whatever the verdict."""
        return self.apply(as_if_run(self.policies, self.state, command, self.now_us))

    def carry_on(self, session_id: str) -> None:
        self.apply(carry_on(self.policies, self.state, session_id, self.now_us, resumes=True))

    def apply(self, result: Result) -> Result:
        for record in result.records:
            self.state.apply(record)
        return result

    def give(self, session_id: str, name: str, values: Mapping[str, Json]) -> None:
        """Replace top-level fields of an entity, whoever may write them. None clears one."""
        session = self.state.session(session_id)
        assert session
        key = session.identity.shared_keys.get(name, "")
        old = self.state.shared(name, key) if key else session.entities.get(name)
        old = old or Entity(EntityMeta(name))
        version, versions = old.meta.version + 1, old.meta.field_versions
        versions = versions | {field: versions.get(field, 0) + 1 for field in values}
        # What is given is known, and counts as looked up.
        marks = {
            cell: replace(m, gaps=()) if m.field in values else m for cell, m in old.marks.items()
        }
        for field in values:
            mark = marks.get((field, None)) or Mark(name, field, None, key)
            marks[field, None] = replace(mark, supplied=(WHOLE,))
        meta = replace(old.meta, version=version, field_versions=versions, mark_count=len(marks))
        fields = {field: v for field, v in {**old.fields, **values}.items() if v is not None}
        new = Entity(meta, fields, marks)
        if key:
            self.state.put(("shared", name, key), new)
        else:
            entities = {**session.entities, name: new}
            self.state.put(("session", session_id), replace(session, entities=entities))
