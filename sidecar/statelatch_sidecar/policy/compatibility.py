"""The changes between two policies that stored facts could not follow."""

from collections.abc import Iterable, Iterator

from statelatch_sidecar.domain.entity import COUNTER_PREFIX
from statelatch_sidecar.policy.expressions import Expression
from statelatch_sidecar.policy.model import EntityType, Policy
from statelatch_sidecar.policy.shapes import (
    Field,
    ListShape,
    MapShape,
    MessageShape,
    Shape,
    Untyped,
    scalars,
)

# An entity, and the JSON name of one of its top-level fields.
StoredField = tuple[str, str]
_Seen = set[tuple[Shape, Shape]]


def breaking_changes(old: Policy, new: Policy) -> dict[StoredField, str]:
    """Return the fields whose stored values would be misread or read as unset, each with why."""
    changes = {}
    for name, before in old.entities.items():
        after = new.entities.get(name)
        whole = _entity_change(before, after, old, new)
        for field in before.shape.fields.values():
            own = _field_change(field, after.shape, name, set()) if after else None
            if why := whole or own:
                changes[name, field.json_name] = why
    return changes


def lost_counts(old: Policy, new: Policy) -> dict[str, str]:
    """Return the actions whose counts matter and which the new policy would forget, with why."""
    gone = old.actions.keys() - new.actions.keys() - new.action_moves.keys()
    return {
        name: f"`{name}` has been used, and {reader} counts it"
        for name in gone
        for reader, expressions in _deciding_expressions(old)
        if any(expression.counts & {name, None} for expression in expressions)
    }


def _deciding_expressions(policy: Policy) -> Iterator[tuple[str, Iterable[Expression]]]:
    """Yield each rule, choice and step, in words and with its expressions."""
    steps = [step for event in policy.events.values() for step in event.steps]
    for action in policy.actions.values():
        counters = (counter.rule for counter in action.counters)
        for rule in (*action.preconditions, *counters, *action.postconditions):
            yield f"the rule `{rule.name}`", rule.conditions
        yield from ((f"the choice of `{c.param}`", [c.values]) for c in action.choices)
        steps += action.steps
    yield from ((f"the step `{step.cause}`", step.conditions) for step in steps)


def lost_counters(old: Policy, new: Policy) -> list[str]:
    """Say where the new policy would misread a counter, or may have renamed one and so reset it."""
    before, after = (
        {c.entity: c for action in policy.actions.values() for c in action.counters}
        for policy in (old, new)
    )
    renamed = [
        f"the counter `{before[entity].rule.name}` is gone and another is new; give that one "
        f"`renamed_from: {entity.removeprefix(COUNTER_PREFIX)}`, or change them in two reloads"
        for entity in sorted(before.keys() - after.keys())
        if after.keys() - before.keys()
    ]
    return renamed + [
        f"the counter `{after[entity].rule.name}` would mix counts and sums; add another beside it"
        for entity in sorted(before.keys() & after.keys())
        if (before[entity].amount is None) != (after[entity].amount is None)
    ]


def adds_labels(old: Policy, new: Policy) -> bool:
    """Whether an action brings a label that it did not bring before, or on another condition."""
    before = old.label_digests
    return any(terms.items() - before.get(a, {}).items() for a, terms in new.label_digests.items())


def clash(one: Policy, other: Policy) -> str | None:
    """Say why sidecars with these two policies could misread each other's sessions, if so."""
    for old, new in ((one, other), (other, one)):
        moves = (("state", old.states, new.state_moves), ("action", old.actions, new.action_moves))
        for kind, names, moved in moves:
            for name in sorted(names.keys() & moved.keys()):
                return f"the {kind} `{name}` of one is `{moved[name]}` in the other"
        for why in breaking_changes(old, new).values():
            return why
    return None


def removed_fields(old: Policy, new: Policy) -> Iterator[StoredField]:
    for name, before in old.entities.items():
        kept = new.entities[name].shape.by_json_name if name in new.entities else {}
        yield from ((name, field) for field in before.shape.by_json_name if field not in kept)


def added_fields(old: Policy, new: Policy) -> Iterator[tuple[StoredField, Shape]]:
    """Yield the new fields. A still earlier policy may have stored other types in their names."""
    for name, field in removed_fields(new, old):
        yield (name, field), new.entities[name].shape.by_json_name[field].shape


def _entity_change(
    before: EntityType, after: EntityType | None, old: Policy, new: Policy
) -> str | None:
    if after is None:
        added = (entity for name, entity in new.entities.items() if name not in old.entities)
        twin = next((e.name for e in added if e.shape.cel_type == before.shape.cel_type), None)
        return twin and f"the entity `{before.name}` is renamed to `{twin}`, and would start empty"
    if _sharing(before) != _sharing(after):
        return f"`{before.name}` was {_sharing(before)}, and would be {_sharing(after)}"
    return None


def _sharing(entity: EntityType) -> str:
    return f"shared by `{entity.shared_by.expanded}`" if entity.shared_by else "the session's own"


def _field_change(before: Field, owner: MessageShape, prefix: str, seen: _Seen) -> str | None:
    path = f"{prefix}.{before.name}"
    if after := owner.by_json_name.get(before.json_name):
        return _type_change(before.shape, after.shape, path, seen)
    number = before.descriptor.number
    heir = next((f for f in owner.fields.values() if f.descriptor.number == number), None)
    return f"{path} is renamed to `{heir.json_name}`, and would read as unset" if heir else None


def _type_change(before: Shape, after: Shape, path: str, seen: _Seen) -> str | None:
    if (before, after) in seen:
        return None
    seen.add((before, after))
    match before, after:
        case MessageShape(), MessageShape():
            inner = (_field_change(field, after, path, seen) for field in before.fields.values())
            return next(filter(None, inner), None)
        case ListShape(), ListShape():
            return _type_change(before.element, after.element, f"{path}[…]", seen)
        case MapShape(), MapShape() if _holds(before.key, after.key):
            return _type_change(before.element, after.element, f"{path}[…]", seen)
        case scalars.Enumeration(), scalars.Enumeration():
            lost = sorted(before.numbers.keys() - after.numbers.keys())
            if before.zero != after.zero:
                return f"{path} would read as `{after.zero}` where it was `{before.zero}`"
            return f"{path} loses the value `{lost[0]}`" if lost else None
    if _holds(before, after):
        return None
    names = (
        (before.cel_type, after.cel_type)
        if before.cel_type != after.cel_type
        else (before.expected, after.expected)
    )
    return f"{path} is retyped from {names[0]} to {names[1]}"


def _holds(before: Shape, after: Shape) -> bool:
    """Whether every value of one single-valued type means the same in another."""
    if isinstance(before, scalars.Integer) and isinstance(after, scalars.Integer):
        return after.minimum <= before.minimum and before.maximum <= after.maximum
    if isinstance(before, scalars.Number) and isinstance(after, scalars.Number):
        return before.maximum <= after.maximum
    return isinstance(before, scalars.Scalar | Untyped) and before.expected == after.expected
