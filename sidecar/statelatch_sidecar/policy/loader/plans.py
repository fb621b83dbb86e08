"""What the engine needs to know of an action that only the whole policy can tell."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import replace

from statelatch_sidecar.policy.model import Action, FieldName, Plan, Rule, Step, Write, overlap

_Reads = Set[tuple[str, str | None]]


def with_plans(actions: Mapping[str, Action]) -> dict[str, Action]:
    """Return the actions, each with its plan and with the fields that its rules await."""
    lookups = {name: action for name, action in actions.items() if action.lookup}
    actions = {
        name: replace(
            action,
            needs=tuple(_awaiting(rule, name, lookups) for rule in action.needs),
            guards=tuple(_awaiting(rule, name, lookups) for rule in action.guards),
        )
        for name, action in actions.items()
    }
    rules = (rule for action in actions.values() for rule in action.preconditions)
    awaited = {field for rule in rules for field in rule.awaited}
    read_by_any, read_by_lookups = _reads(*actions.values()), _reads(*lookups.values())
    return {
        name: replace(action, plan=_plan(action, awaited, read_by_any, read_by_lookups))
        for name, action in actions.items()
    }


def _awaiting(rule: Rule, owner: str, lookups: Mapping[str, Action]) -> Rule:
    """Return the rule, with the fields that it reads and that a lookup in its `from` writes."""
    # A lookup never waits for itself, though a policy-wide rule may name it.
    sources = () if owner in rule.sources else rule.sources
    steps = (step for name in sources if name in lookups for step in lookups[name].on_success)
    targets = [write.target for step in steps for write in step.writes]
    awaited = overlap(rule.reads, {field for target in targets for field in target.places})
    parts = {((t.entity.name, t.fields[0].name), t.part) for t in targets if t.part}
    awaited_parts = frozenset((field, part) for field, part in parts if field in awaited)
    return replace(rule, awaited=awaited, awaited_parts=awaited_parts)


def _plan(
    action: Action, awaited: Set[FieldName], read_by_any: _Reads, read_by_lookups: _Reads
) -> Plan:
    def is_certain(step: Step, write: Write) -> bool:
        expressions = (*step.conditions, *write.expressions)
        return action.lookup and not any(expression.uses_result for expression in expressions)

    def locks(step: Step, write: Write) -> bool:
        if write.target.entity.shared_by or write.shifts_by_let:
            return True
        # Within a session, only a lookup can be open beside another call. A lookup that only
        # copies its result keeps no other action waiting, since that may use the older fact.
        rivals = read_by_lookups
        if action.lookup:
            counts = is_certain(step, write) or write.is_relative
            rivals = read_by_any if counts else _reads(action)
        return bool(overlap(rivals, write.target.places))

    def supplies(step: Step, write: Write) -> bool:
        may_skip = any(condition.uses_result for condition in step.conditions)
        # A step that would have copied the result, and was skipped, has supplied nothing.
        copies = write.value and write.value.uses_result and not step.for_each
        return action.lookup and may_skip and not copies and bool(write.target.places & awaited)

    return Plan(
        locking=_narrowed(action.steps, locks),
        supplying=_narrowed(action.on_success, supplies),
        certain=_narrowed(action.on_success, is_certain),
    )


def _reads(*actions: Action) -> _Reads:
    """Return what the needs and guards of some actions read."""
    return {read for action in actions for rule in action.preconditions for read in rule.reads}


def _narrowed(steps: Iterable[Step], keeps: Callable[[Step, Write], bool]) -> tuple[Step, ...]:
    """Return the steps with only the writes that pass a test, and drop any that has none."""
    kept = (replace(s, writes=tuple(w for w in s.writes if keeps(s, w))) for s in steps)
    return tuple(step for step in kept if step.writes)
