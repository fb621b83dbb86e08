"""Which transitions the scenarios have taken, and which rules they have passed and failed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from statelatch_sidecar.domain.decision import Outcome
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.engine import RULE_OBSERVER
from statelatch_sidecar.policy.model import Policy, Rule


class Transition(NamedTuple):
    """An edge of the state machine."""

    state: str
    # An action or an event.
    by: str
    target: str


class RuleName(NamedTuple):
    """A rule as coverage counts it: once, however many actions share it."""

    # `guard`, `need` or `counter`.
    kind: str
    name: str
    # The actions that share it. Empty for a rule on all of them.
    actions: tuple[str, ...]


# One action's copy of a rule: its kind, the action and its name.
_RuleKey = tuple[str, str, str]


class Coverage:
    """The rules and transitions that some scenarios have reached."""

    def __init__(self, policy: Policy) -> None:
        self.transitions = list(dict.fromkeys(_transitions(policy)))
        self._names = dict(_rule_names(policy))
        # For each rule, the ways that it has gone: True for passed, and False for failed.
        self.rules: dict[RuleName, set[bool]] = {name: set() for name in self._names.values()}
        for key, rule in _rules(policy):
            if rule.require.text.strip() == "false":
                # Such a rule is written to fail, as for a review of every call.
                self.rules[self._names[key]].add(True)
        self._taken: set[Transition] = set()

    @property
    def untaken(self) -> list[Transition]:
        return [transition for transition in self.transitions if transition not in self._taken]

    @property
    def untried(self) -> dict[RuleName, str]:
        """The rules that have not gone both ways, each with the ways that it lacks, in words."""
        words = {True: "passed", False: "failed"}
        return {
            name: " or ".join(word for met, word in words.items() if met not in seen)
            for name, seen in self.rules.items()
            if len(seen) < len(words)
        }

    def note(self, records: Iterable[Record]) -> None:
        headers = (record.header for record in records)
        self._taken.update(
            Transition(h.state_before, _by(h.action, h.outcome is Outcome.FAILED), h.state_after)
            for h in headers
        )

    @contextmanager
    def watching(self, policy: Policy) -> Iterator[None]:
        """Count the rules of this policy, which may differ from the first in its constants."""
        names = {id(rule): self._names[key] for key, rule in _rules(policy)}

        def observe(rule: Rule, met: bool) -> None:
            if name := names.get(id(rule)):
                self.rules[name].add(met)

        token = RULE_OBSERVER.set(observe)
        try:
            yield
        finally:
            RULE_OBSERVER.reset(token)


def _transitions(policy: Policy) -> Iterator[Transition]:
    for name, state in policy.states.items():
        if state.final:
            continue
        causes = [
            (_by(action, failed), policy.actions[action].steps_after(succeeded=not failed))
            for action in state.actions
            for failed in (False, True)
        ]
        events = (e for e in policy.events.values() if e.states is None or name in e.states)
        for by, steps in causes + [(event.name, event.steps) for event in events]:
            yield from (Transition(name, by, s.goto) for s in steps if s.goto not in ("", name))


def _by(name: str, failed: bool) -> str:
    return f"{name} failing" if failed else name


def _rules(policy: Policy) -> Iterator[tuple[_RuleKey, Rule]]:
    for action in policy.actions.values():
        counters = tuple(counter.rule for counter in action.counters)
        for kind, rules in (
            ("need", action.needs),
            ("guard", action.guards),
            ("counter", counters),
        ):
            yield from (((kind, action.name, rule.name), rule) for rule in rules)


def _rule_names(policy: Policy) -> Iterator[tuple[_RuleKey, RuleName]]:
    """Yield each rule's name. Actions have their own copies of a shared rule, under one name."""
    for key, rule in _rules(policy):
        kind, action, _ = key
        actions = (action,) if rule.shared_with is None else rule.shared_with
        yield key, RuleName(kind, rule.name, actions)
