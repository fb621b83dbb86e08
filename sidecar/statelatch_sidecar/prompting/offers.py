"""The actions that a session can take now, with their params narrowed to its choices."""

import copy
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from statelatch_sidecar.domain.decision import Effect, Reason
from statelatch_sidecar.domain.values import Json, json_text
from statelatch_sidecar.engine import (
    Reads,
    Scope,
    SessionView,
    check_rules,
    param_values,
    permitted_values,
)
from statelatch_sidecar.policy.advice import events_behind
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import Choice, Policy, Rule
from statelatch_sidecar.policy.shapes import ShapeError
from statelatch_sidecar.prompting.schemas import Schema, note, params_schema
from statelatch_sidecar.prompting.tools import Offer, ToolFormat, output_schema, tool

# A longer list would cost more tokens than it saves mistakes. The engine still enforces it.
LISTED_CHOICES = 100

# The values of each of an action's choices, or None for those that are not listed.
_Values = tuple[tuple[Json, ...] | None, ...]
# Actions, each with its values. One in shadow mode has None, and keeps its tool's own schema.
_Narrowed = tuple[tuple[str, _Values | None], ...]


class Menu(NamedTuple):
    """The actions that a session is offered. It is hashable, so sessions share its texts."""

    offered: _Narrowed
    # The actions that lack a fact, each with what supplies it.
    waiting: tuple[tuple[str, tuple[str, ...]], ...]


def menu_of(scope: Scope) -> Menu:
    offered: list[tuple[str, _Values | None]] = []
    waiting = []
    session = scope.session
    for name in _possible_actions(session):
        action = scope.policy.actions[name]
        # Shadow mode must not change what the model can do.
        if action.mode.shadows(session.identity):
            offered.append((name, None))
            continue
        # Each action gives the lets its own meaning.
        scope.forget_lets()
        values = tuple(_listed(choice, scope) for choice in action.choices)
        empty = [c for c, own in zip(action.choices, values, strict=True) if own == ()]
        lacking = [choice for choice in empty if _is_required(choice, scope.policy, name)]
        if lacking:
            waiting.append((name, lacking[0].sources))
        elif sources := _awaited(name, scope):
            waiting.append((name, sources))
        else:
            offered.append((name, values))
    return Menu(tuple(offered), tuple(waiting))


def whole_menu(session: SessionView) -> _Narrowed:
    """Every action that the session could take in any state, with no param narrowed."""
    policy, whole = session.policy, list[tuple[str, _Values | None]]()
    permitted = _permitted_anywhere(policy)
    for name, action in policy.actions.items():
        if action.mode.shadows(session.identity):
            whole.append((name, None))
        elif name in permitted:
            whole.append((name, (None,) * len(action.choices)))
    return tuple(whole)


@lru_cache(maxsize=16)
def _permitted_anywhere(policy: Policy) -> frozenset[str]:
    return frozenset(name for state in policy.states.values() for name in state.actions)


@lru_cache(maxsize=256)
def menu_texts(policy: Policy, offered: _Narrowed, form: ToolFormat) -> tuple[str, str]:
    """The output schema and the tools, as JSON."""
    offers = [_offer(policy, name, values) for name, values in offered]
    schema = json_text(output_schema(offers)) if offers else ""
    return schema, json_text([tool(offer, form) for offer in offers])


def _possible_actions(session: SessionView) -> list[str]:
    """The state's actions, then the others that shadow mode lets run in any state."""
    if session.stopped:
        return []
    actions = session.policy.actions
    shadowed = (name for name in actions if actions[name].mode.shadows(session.identity))
    return list(dict.fromkeys((*session.allowed_actions, *shadowed)))


def _awaited(action: str, scope: Scope) -> tuple[str, ...]:
    """What has to happen first, when the action would be denied whatever its params.

    If nothing is known to help, the action stays on offer, so that its denial can say why.
    """
    for failure in check_rules(_rules_on_facts(scope.policy, action), scope):
        if failure.reason is Reason.GUARD_ERROR or failure.findings[0].shadow:
            continue
        sources = failure.sources or _only_events(scope.policy, failure.reads)
        if sources and action not in sources:
            return sources
    return ()


def _only_events(policy: Policy, reads: Reads) -> tuple[str, ...]:
    """The events that write what a rule read. Empty if it also read any other fact."""
    facts = {place: site for place, site in reads.items() if place[0] not in policy.constants}
    if all(events_behind(policy, {place: site}) for place, site in facts.items()):
        return tuple(events_behind(policy, facts))
    return ()


@lru_cache(maxsize=2048)
def _rules_on_facts(policy: Policy, name: str) -> tuple[Rule, ...]:
    """An action's denying rules that read no part of a proposal, without their messages."""

    def reads_proposal(rule: Rule) -> bool:
        own = {"now", rule.for_each.name} if rule.for_each else {"now"}
        return any(condition.inputs - own for condition in rule.conditions)

    action = policy.actions[name]
    denying = (rule for rule in (*action.needs, *action.guards) if rule.effect is Effect.DENY)
    return tuple(replace(rule, message=None) for rule in denying if not reads_proposal(rule))


def _is_required(choice: Choice, policy: Policy, action: str) -> bool:
    schema = _plain_schema(policy, action)
    for field in choice.fields:
        schema = schema.get("items", schema)
        if field.json_name not in schema.get("required", ()):
            return False
        schema = schema["properties"][field.json_name]
    return True


def _listed(choice: Choice, scope: Scope) -> tuple[Json, ...] | None:
    """The values to show for a choice, or None if they are secret or too many."""
    try:
        values = permitted_values(choice, scope, LISTED_CHOICES)
    except (EvaluationError, ShapeError):
        return ()
    if values is None or (values and (choice.secret or len(values) > LISTED_CHOICES)):
        return None
    return tuple(values)


@lru_cache(maxsize=2048)
def _offer(policy: Policy, name: str, values: _Values | None) -> Offer:
    action = policy.actions[name]
    params, examples = _plain_schema(policy, action.name), action.examples
    if values is None:
        return Offer(replace(action, high_risk=False), params, examples)
    for choice, own in zip(action.choices, values, strict=True):
        if own is not None:
            params = _narrowed(params, choice, own)
            examples = tuple(
                example
                for example in examples
                if all(value in own for _, value in param_values(choice.fields, example))
            )
    return Offer(action, params, examples)


@lru_cache(maxsize=2048)
def _plain_schema(policy: Policy, name: str) -> Schema:
    return params_schema(policy.actions[name], policy.types)


def _narrowed(params: Schema, choice: Choice, values: tuple[Json, ...]) -> Schema:
    narrowed = schema = copy.deepcopy(params)
    for field in choice.fields:
        schema = schema.get("items", schema).get("properties", {}).get(field.json_name, {})
    schema = schema.get("items", schema)
    if kept := [value for value in values if value in schema.get("enum", values)]:
        schema["enum"] = kept
    else:
        note(schema, "No value is known yet, so give none.")
    return narrowed
