"""A whole policy, with its states, limits and properties."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.policy.expressions import Site, VariableKind
from statelatch_sidecar.policy.expressions.display import Displays
from statelatch_sidecar.policy.model.actions import Action, Event
from statelatch_sidecar.policy.model.backends import Backend
from statelatch_sidecar.policy.model.entities import EntityType, FieldName
from statelatch_sidecar.policy.model.prompting import Prompting
from statelatch_sidecar.policy.model.rules import Mode
from statelatch_sidecar.policy.pins import Pins
from statelatch_sidecar.policy.searchable import Searchable
from statelatch_sidecar.policy.shapes import (
    MessageShape,
)
from statelatch_sidecar.policy.shapes.catalogue import Catalogue


@dataclass(frozen=True)
class StateType:
    """One state of the state machine."""

    name: str
    # Its own actions, and those of `anytime`.
    actions: tuple[str, ...]
    final: bool = False


@dataclass(frozen=True)
class Limits:
    """When a session, a subject or the agent is stopped."""

    corrections: int
    strikes: int
    review_timeout_us: int
    by_subject: bool
    # So many trips within the window pause the agent. Zero never does.
    agent_trips: int
    agent_window_us: int


@dataclass(frozen=True)
class Property:
    """A claim about every path through the policy. It has one subject and makes one claim."""

    name: str
    action: str
    tag: str
    state: str
    only_after: str
    never_after: str
    at_most: int | None
    # The labels that, once a session has them all, leave no grant without a review.
    reviewed_after: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Policy:
    """A checked and compiled policy."""

    name: str
    version: str
    text: PolicyText
    mode: Mode
    constants: Mapping[str, Any]
    entities: Mapping[str, EntityType]
    initial: str
    states: Mapping[str, StateType]
    actions: Mapping[str, Action]
    events: Mapping[str, Event]
    backends: Mapping[str, Backend]
    limits: Limits
    prompting: Prompting
    # None when no field is searchable.
    searchable: Searchable | None
    # By name, what each tag and each label means.
    tags: Mapping[str, str]
    labels: Mapping[str, str]
    exits: tuple[str, ...]
    properties: tuple[Property, ...]
    # By old name, the name of today. A removed state has an entry too.
    state_moves: Mapping[str, str]
    action_moves: Mapping[str, str]
    # The actions whose successes any expression reads. None stands for all.
    counted: frozenset[str | None]
    # None when it pins no tools.
    pins: Pins | None = field(repr=False)
    # The YAML file, then the protos, as they were found.
    files: tuple[Path, ...]
    displays: Displays = field(repr=False)
    types: Catalogue = field(repr=False)

    def state(self, name: str) -> StateType:
        """Return a state. One that the policy lacks is final: only a finished session is in it."""
        return self.states.get(name) or StateType(name, (), final=bool(name))

    def depends_on_outcome(self, name: str) -> bool:
        """Whether a reservation, a counter, a step or a rule depends on how an action ends."""
        if (action := self.actions.get(self.action_moves.get(name, name))) is None:
            return False
        is_counted = None in self.counted or action.name in self.counted
        return bool(
            action.reserve or action.counters or action.steps or action.postconditions or is_counted
        )

    def sent_sites(self, action: Action) -> list[Site]:
        """Return the fields of entities that an action's backend is sent."""
        sites = []
        for name, json_names in action.binding.reads.items() if action.binding else ():
            shape = self.entities[name].shape
            sites += [
                Site(name, VariableKind.ENTITY, shape, shape.by_json_name[n]) for n in json_names
            ]
        return sites

    @cached_property
    def has_origins(self) -> bool:
        """Whether sessions must remember where they have seen values."""
        return any(guard.origin for action in self.actions.values() for guard in action.guards)

    @cached_property
    def origin_kinds(self) -> tuple[str, ...]:
        """The kinds of value that its origin rules look for in results."""
        guards = (guard for action in self.actions.values() for guard in action.guards)
        kinds = {kind for guard in guards for kind, _ in guard.origin}
        kinds |= {"email", "url"} if "links" in kinds else set()
        return tuple(sorted(kinds - {"links", "any_word"}))

    @cached_property
    def trust_digests(self) -> dict[str, tuple[str, ...]]:
        """By action, the digest of each expression in its `trusts`."""
        return {
            name: tuple(part.digest(self.constants) for part in action.trusts)
            for name, action in self.actions.items()
        }

    @cached_property
    def label_digests(self) -> dict[str, dict[str, str]]:
        """By action and label, the digest of the label's condition. Empty for none."""
        return {
            name: {k: when.digest(self.constants) if when else "" for k, when in a.labels.items()}
            for name, a in self.actions.items()
        }

    @cached_property
    def timed(self) -> dict[FieldName, frozenset[str]]:
        """The fields that a rule wants fresh, each with the actions and events that refresh it."""
        timed: dict[FieldName, frozenset[str]] = {}
        for rule in (r for action in self.actions.values() for r in action.preconditions):
            for name in rule.awaited if rule.within_us else ():
                timed[name] = timed.get(name, frozenset()).union(rule.sources)
        return timed

    @cached_property
    def proposal_shape(self) -> MessageShape:
        return self.types.built_in("Proposal")

    @cached_property
    def awaited(self) -> dict[FieldName, bool]:
        """The fields that a rule must not read before a lookup, and whether any awaits a part."""
        rules = [rule for action in self.actions.values() for rule in action.preconditions]
        in_part = {name: True for rule in rules for name, _ in rule.awaited_parts}
        return {name: False for rule in rules for name in rule.awaited} | in_part

    @cached_property
    def shadows_some(self) -> bool:
        return self.mode.shadows_some or any(a.mode.shadows_some for a in self.actions.values())

    @cached_property
    def shared_entities(self) -> frozenset[str]:
        return frozenset(name for name, entity in self.entities.items() if entity.shared_by)

    @cached_property
    def has_secrets(self) -> bool:
        """Whether free text, which no type describes, might hold a secret."""
        has_whole_secrets = any(action.secret_inputs for action in self.actions.values())
        return has_whole_secrets or bool(self.types.secret_field_names)
