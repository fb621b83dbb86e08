"""What the engine needs to know of an action that only the whole policy can tell."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from statelatch_sidecar.policy.expressions import RESULT_INPUTS, Expression
from statelatch_sidecar.policy.model import (
    Action,
    FieldName,
    Plan,
    Rule,
    Step,
    Target,
    Write,
    overlap,
)


def planned(actions: Mapping[str, Action]) -> dict[str, Action]:
    """The actions, each with its plan and with the fields that its rules await."""
    supplied = {name: _writes(a.on_success) for name, a in actions.items() if a.lookup}

    def awaiting(rule: Rule, owner: str) -> Rule:
        # A lookup never waits for itself, though a policy-wide rule may name it.
        sources = () if owner in rule.sources else rule.sources
        targets = [write.target for name in sources for write in supplied.get(name, ())]
        awaited = overlap(rule.reads, _fields(targets))
        parts = {((t.entity.name, t.fields[0].name), t.part) for t in targets if t.part}
        parts = {(name, part) for name, part in parts if name in awaited}
        return replace(rule, awaited=awaited, awaited_parts=frozenset(parts))

    actions = {
        name: replace(
            action,
            needs=tuple(awaiting(rule, name) for rule in action.needs),
            guards=tuple(awaiting(rule, name) for rule in action.guards),
        )
        for name, action in actions.items()
    }
    rules = {name: action.needs + action.guards for name, action in actions.items()}
    reads = {name: frozenset().union(*(rule.reads for rule in rules[name])) for name in rules}
    awaited = frozenset().union(*(rule.awaited for name in rules for rule in rules[name]))
    read_by_any = frozenset().union(*reads.values())
    read_by_lookups = frozenset().union(*(reads[name] for name in supplied))

    def plan(action: Action) -> Plan:
        def is_certain(step: Step, write: Write) -> bool:
            return action.lookup and not _uses_result(step, write)

        def locks(step: Step, write: Write) -> bool:
            if write.target.entity.shared_by or write.shifts_by_let:
                return True
            # Within a session, only a lookup can be open beside another call. A lookup that only
            # copies its result keeps no other action waiting, since that may use the older fact.
            rivals = read_by_lookups
            if action.lookup:
                counts = is_certain(step, write) or write.is_relative
                rivals = read_by_any if counts else reads[action.name]
            return bool(overlap(rivals, write.target.places))

        def supplies(step: Step, write: Write) -> bool:
            tests = (step.when, step.for_each and step.for_each.over)
            may_skip = any(test and test.inputs & RESULT_INPUTS for test in tests)
            # A step that would have copied the result, and was skipped, has supplied nothing.
            copies = write.value and write.value.inputs & RESULT_INPUTS and not step.for_each
            return action.lookup and may_skip and not copies and bool(write.target.places & awaited)

        return Plan(
            locking=tuple(_narrowed(action.on_success + action.on_failure, locks)),
            supplying=tuple(_narrowed(action.on_success, supplies)),
            certain=tuple(_narrowed(action.on_success, is_certain)),
        )

    return {name: replace(action, plan=plan(action)) for name, action in actions.items()}


def _writes(steps: Iterable[Step]) -> list[Write]:
    return [write for step in steps for write in step.writes]


def _fields(targets: Iterable[Target]) -> frozenset[FieldName]:
    return frozenset().union(*(target.places for target in targets))


def _narrowed(steps: Iterable[Step], keeps: Callable[[Step, Write], bool]) -> Iterator[Step]:
    for step in steps:
        if writes := tuple(write for write in step.writes if keeps(step, write)):
            yield replace(step, writes=writes)


def _uses_result(step: Step, write: Write) -> bool:
    parts = (step.when, step.for_each and step.for_each.over, write.value, *write.target.parts)
    return any(part.inputs & RESULT_INPUTS for part in parts if isinstance(part, Expression))
