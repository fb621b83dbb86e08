"""What the engine needs to know of an action that only the whole policy can tell."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from statelatch_sidecar.policy.expressions import Expression
from statelatch_sidecar.policy.model import Action, FieldName, Plan, Rule, Step, Write, overlap

RESULT_INPUTS = frozenset({"result", "result_text"})


def planned(actions: Mapping[str, Action]) -> dict[str, Action]:
    """The actions, each with its plan and with the fields that its rules await."""
    supplies = {name: _written(a.on_success) for name, a in actions.items() if a.lookup}

    def awaiting(rules: Iterable[Rule], owner: str) -> tuple[Rule, ...]:
        return tuple(replace(rule, awaited=_awaited(rule, owner, supplies)) for rule in rules)

    actions = {
        name: replace(a, needs=awaiting(a.needs, name), guards=awaiting(a.guards, name))
        for name, a in actions.items()
    }
    rules = [rule for action in actions.values() for rule in (*action.needs, *action.guards)]
    awaited = frozenset().union(*(rule.awaited for rule in rules))
    watched = frozenset().union(*(rule.reads for rule in rules))

    def plan(action: Action) -> Plan:
        def is_certain(step: Step, write: Write) -> bool:
            return action.lookup and not _uses_result(step, write)

        def locks(step: Step, write: Write) -> bool:
            # A session has one other action open at a time, so only lookups race for its own cells.
            races = is_certain(step, write) and overlap(watched, write.target.places)
            return bool(write.target.entity.shared_by or races)

        def supplies(_step: Step, write: Write) -> bool:
            return action.lookup and bool(write.target.places & awaited)

        return Plan(
            locking=tuple(_narrowed(action.on_success + action.on_failure, locks)),
            supplying=tuple(replace(s, when=None) for s in _narrowed(action.on_success, supplies)),
            certain=tuple(_narrowed(action.on_success, is_certain)),
        )

    return {name: replace(action, plan=plan(action)) for name, action in actions.items()}


def _awaited(
    rule: Rule, owner: str, supplies: Mapping[str, frozenset[FieldName]]
) -> frozenset[FieldName]:
    """A lookup never waits for itself, though a policy-wide rule may name it."""
    sources = () if owner in rule.sources else rule.sources
    return overlap(rule.reads, frozenset().union(*(supplies.get(name, ()) for name in sources)))


def _written(steps: Iterable[Step]) -> frozenset[FieldName]:
    return frozenset().union(*(write.target.places for step in steps for write in step.writes))


def _narrowed(steps: Iterable[Step], keeps: Callable[[Step, Write], bool]) -> Iterator[Step]:
    for step in steps:
        if writes := tuple(write for write in step.writes if keeps(step, write)):
            yield replace(step, writes=writes)


def _uses_result(step: Step, write: Write) -> bool:
    parts = (step.when, step.for_each and step.for_each.over, write.value, *write.target.parts)
    return any(part.inputs & RESULT_INPUTS for part in parts if isinstance(part, Expression))
