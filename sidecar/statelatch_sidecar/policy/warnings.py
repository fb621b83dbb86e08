"""Warnings on a policy that loads but is likely wrong. A check that is in doubt does not warn."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from enum import StrEnum
from typing import NamedTuple

from statelatch_sidecar.policy.model import (
    ADMIN,
    HOST,
    Action,
    FieldName,
    Policy,
    Rule,
    Step,
    Write,
    overlap,
)
from statelatch_sidecar.policy.polarity import LOWER, UNKNOWN, FieldUse, field_uses, rule_uses
from statelatch_sidecar.policy.problems import Problem, listing
from statelatch_sidecar.policy.shapes import (
    UNTYPED,
    Field,
    MessageShape,
    fields_in,
    item_of,
)
from statelatch_sidecar.policy.syntax.document import Document

# A field is known by the last word of its name.
_MONEY = {
    "amount", "balance", "budget", "cost", "credit", "fare", "fee", "payment", "price", "refund",
    "salary", "subtotal", "cents", "dollars", "euros", "eur", "gbp", "usd",
}  # fmt: skip
_AMOUNTS = _MONEY | {"total", "quantity", "qty"}
_LAST_WORD = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)[\d_]*$")
_BOUNDS = {"gt", "gte", "const", "in", "cel", "cel_expression"}
_ARITHMETIC = {"_+_", "_-_", "_*_", "_/_"}


class Kind(StrEnum):
    """The mistakes that are looked for."""

    UNREACHABLE = "unreachable"
    NO_RULE = "no-rule"
    NO_LOWER_BOUND = "no-lower-bound"
    UNWRITTEN_FIELD = "unwritten-field"
    MONEY_IN_DOUBLE = "money-in-double"


class PolicyWarning(NamedTuple):
    """One likely mistake, and its place."""

    problem: Problem
    kind: Kind

    def __str__(self) -> str:
        return str(self.problem._replace(message=f"warning: {self.problem.message} [{self.kind}]"))


def find_warnings(policy: Policy) -> list[PolicyWarning]:
    """Return the warnings on a policy that was loaded from files, in the order of those files."""
    places = _Places(policy)
    checks = {
        Kind.UNREACHABLE: _unreachable_parts,
        Kind.NO_RULE: _actions_without_rules,
        Kind.NO_LOWER_BOUND: _unbounded_amounts,
        Kind.UNWRITTEN_FIELD: _unwritten_fields,
        Kind.MONEY_IN_DOUBLE: _money_in_doubles,
    }
    found = {
        PolicyWarning(p, kind) for kind, check in checks.items() for p in check(policy, places)
    }
    return sorted(found)


class _Places:
    """Finds where a policy declares its states, actions, rules and fields."""

    def __init__(self, policy: Policy) -> None:
        self._protos = policy.types.protos
        self._root = Document(str(policy.files[0]), policy.text.yaml).root.mapping()
        self._imported = [
            Document(os.path.normpath(policy.files[0].parent / name), text).root.mapping()
            for name, text in policy.text.imports.items()
        ]

    def state(self, name: str, message: str) -> Problem:
        return self._root["states"].mapping()[name].key.problem(message)

    def action(self, action: Action, message: str) -> Problem:
        return self._root["actions"].mapping()[action.name].key.problem(message)

    def guard(self, action: Action, rule: Rule, message: str) -> Problem:
        own = self._root["actions"].mapping()[action.name].mapping()
        for owner in (own, self._root, *self._imported):
            for node in owner["guards"].items() if "guards" in owner else ():
                if (name := node.mapping()["name"]).text() == rule.name:
                    return name.problem(message)
        return self.action(action, message)

    def field(self, field: Field, message: str) -> Problem:
        return self._protos.problem(field.descriptor.full_name, message)


def _unreachable_parts(policy: Policy, places: _Places) -> Iterator[Problem]:
    """Find the states that nothing leads to, and the actions that no state permits."""
    # A person can move a session to an exit, and a reload to a state that replaces another.
    entries = [policy.initial, *policy.exits, *policy.state_moves.values()]
    reached = _states_after(policy, entries, lambda _: True)
    for name in policy.states.keys() - reached:
        yield places.state(name, f"nothing that a session can do leads to `{name}`; add a `goto`")
    permitted = {name for state in policy.states.values() for name in state.actions}
    for name in policy.actions.keys() - permitted:
        advice = "add it to a state's `actions`, or to `anytime`"
        yield places.action(policy.actions[name], f"no state permits `{name}`; {advice}")


def _states_after(
    policy: Policy, entries: list[str], may_run: Callable[[Action], bool]
) -> list[str]:
    """Return the `entries`, and each state to which events and such actions can lead from them."""
    states = list(entries)
    for state in states:
        actions = (policy.actions[name] for name in policy.states[state].actions)
        steps = [step for action in filter(may_run, actions) for step in action.steps]
        events = (e for e in policy.events.values() if e.states is None or state in e.states)
        steps += [step for event in events for step in event.steps]
        states += sorted({step.goto for step in steps} - {"", *states})
    return states


def _actions_without_rules(policy: Policy, places: _Places) -> Iterator[Problem]:
    """Find the actions that nothing limits. One in a later state is limited by the way there."""
    for name in policy.states[policy.initial].actions:
        action = policy.actions[name]
        is_limited = (
            action.preconditions or action.choices or action.counters or action.postconditions
        )
        if not (action.lookup or is_limited or _only_steers(action)):
            problem = f"`{action.name}` has an effect, and no rule limits it"
            other = "`lookup: true` if it changes nothing"
            if any(step.goto for step in action.on_success):
                other = "a `when` on its result to the step with `goto`"
            yield places.action(action, f"{problem}; add a guard or a counter, or {other}")


def _only_steers(action: Action) -> bool:
    """Whether it changes the state, and either takes no params or lets its result decide."""
    is_bare = isinstance(action.params, MessageShape) and not action.params.fields
    moves = (step for step in action.on_success if step.goto)
    return any(is_bare or (step.when and step.when.uses_result) for step in moves)


def _unbounded_amounts(policy: Policy, places: _Places) -> Iterator[Problem]:
    """Find the params, named like amounts, that may be negative."""
    for action in (action for action in policy.actions.values() if not action.lookup):
        uses = [use for use in _tested_uses(action) if use.root not in policy.entities]
        bounded = {use.field for use in uses if use.sign != LOWER and "_!=_" not in use.through}
        bounded |= {choice.fields[-1].name for choice in action.choices}
        # A proposal that would reserve or count a negative amount is denied.
        bounded |= {use.field for use in _added_uses(action)}
        for field in fields_in(action.params):
            is_signed = item_of(field.shape).cel_type.name in ("int", "double")
            is_amount = is_signed and names_an_amount(field.name)
            if is_amount and field.name not in bounded and not _has_bound(policy, field):
                problem = f"`{action.name}` allows a negative `{field.name}`"
                yield places.field(
                    field, f"{problem}; add a guard, or a field rule such as `gt = 0`"
                )
        untyped = {use.field for use in uses if use.root == "params" and action.params is UNTYPED}
        for name in untyped - bounded:
            if names_an_amount(name):
                problem = f"`{action.name}` allows a negative `{name}`"
                yield places.action(action, f"{problem}; require that it is above 0")


def _has_bound(policy: Policy, field: Field) -> bool:
    """Whether a protovalidate rule bounds a field from below, or is an expression that may."""
    own = str(policy.types.rules.declared(field.descriptor))
    shared = str(policy.types.rules.declared(field.descriptor.containing_type))
    return field.name in shared or bool(_BOUNDS & set(re.findall("[a-z_]+", own)))


def _unwritten_fields(policy: Policy, places: _Places) -> Iterator[Problem]:
    """Find the guards that can read a field before anything has written it."""
    writes = _writes_by_field(policy)
    for action in policy.actions.values():
        for guard in action.guards:
            for entity, name in guard.reads:
                if entity not in policy.entities or name is None:
                    continue
                # `writers` says that the host or a person supplies the field.
                if {HOST, ADMIN} & set(policy.entities[entity].writers.get(name, ())):
                    continue
                if advice := _why_unwritten(policy, action, guard, (entity, name), writes):
                    problem = f"the guard `{guard.name}` reads `{entity}.{name}`, {advice}"
                    yield places.guard(action, guard, problem)


_Writes = dict[FieldName, list[tuple[str, Step | None, Write]]]


def _writes_by_field(policy: Policy) -> _Writes:
    """By field, each write with its action or event, and its step unless it is a reservation."""
    steps = [s for a in policy.actions.values() for s in a.steps]
    steps += [step for event in policy.events.values() for step in event.steps]
    found: _Writes = {}
    writes: list[tuple[str, Step | None, Write]] = [
        (action.name, None, write) for action in policy.actions.values() for write in action.reserve
    ]
    writes += [(step.owner, step, write) for step in steps for write in step.writes if write.value]
    for entry in writes:
        for field in entry[-1].target.places:
            found.setdefault(field, []).append(entry)
    return found


def _why_unwritten(
    policy: Policy, action: Action, guard: Rule, field: FieldName, writes: _Writes
) -> str:
    if field not in writes:
        return "which nothing writes; add a step, or list `admin` or `host` under its `writers`"
    # What the session itself has done rightly starts at zero. A fact from a lookup does not.
    lookups = {
        owner
        for owner, step, write in writes[field]
        if owner in policy.actions and policy.actions[owner].lookup and _copies_result(step, write)
    }
    signs = {use.sign for use in rule_uses(guard) if (use.root, use.field) == field}
    if not lookups or signs != {LOWER} or action.name in lookups:
        return ""
    supplied = {name for name in writes if any(owner in lookups for owner, _, _ in writes[name])}
    if not _may_run_before(policy, action, lookups, supplied):
        return ""
    names = sorted(lookups)
    return f"and can pass before {listing(names, 'or')} writes it; add `from: [{', '.join(names)}]`"


def _copies_result(step: Step | None, write: Write) -> bool:
    if step is None or write.is_relative:
        return False
    return any(part and part.uses_result for part in (write.value, *step.conditions))


def _may_run_before(
    policy: Policy, action: Action, lookups: set[str], supplied: set[FieldName]
) -> bool:
    """Whether some way through the states leads to the action with no rule that awaits a lookup."""

    def waits(other: Action) -> bool:
        needed = {(use.root, use.field) for use in _tested_uses(other) if use.sign != LOWER}
        needed |= {name for rule in other.preconditions for name in rule.awaited}
        counted = {
            name for rule in other.preconditions for c in rule.conditions for name in c.counts
        }
        chosen = any(overlap(choice.values.reads, supplied) for choice in other.choices)
        return bool(needed & supplied or counted & lookups or chosen)

    states = _states_after(policy, [policy.initial], lambda other: not waits(other))
    return not waits(action) and any(action.name in policy.states[s].actions for s in states)


def _money_in_doubles(policy: Policy, places: _Places) -> Iterator[Problem]:
    """Find money in doubles that is computed with or limited. Copies and `sum` are exact."""
    entities = [entity.shape for entity in policy.entities.values()]
    for action in policy.actions.values():
        tested = _tested_uses(action)
        written = [use for write in action.writes if write.value for use in field_uses(write.value)]
        computed = {use.field for use in tested + written if use.through & _ARITHMETIC}
        computed |= {use.field for use in _added_uses(action)}
        limited = {use.field for use in tested if use.sign != UNKNOWN and "sum" not in use.through}
        fields = [field for field in fields_in(action.params) if field.name in computed | limited]
        fields += [field for field in fields_in(*entities) if field.name in computed]
        for field in fields:
            if item_of(field.shape).cel_type.name == "double" and _is_named(field.name, _MONEY):
                problem = f"`{field.name}` holds money in a double, where 0.1 + 0.2 > 0.3"
                yield places.field(field, f"{problem}; use an integer of the smallest unit")


def _tested_uses(action: Action) -> list[FieldUse]:
    return [use for rule in action.preconditions for use in rule_uses(rule)]


def _added_uses(action: Action) -> list[FieldUse]:
    """Return the uses of fields in the amounts that an action's grant reserves or counts."""
    amounts = [write.value for write in action.reserve] + [c.amount for c in action.counters]
    return [use for amount in amounts if amount for use in field_uses(amount)]


def names_an_amount(field: str) -> bool:
    return _is_named(field, _AMOUNTS)


def _is_named(name: str, words: Collection[str]) -> bool:
    last = _LAST_WORD.search(name)
    return last is not None and last[1].lower() in words
