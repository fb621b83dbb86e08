"""Conditions on the object that an id names, such as the status that an action asks for."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.categories import Categories
from statelatch_sidecar.authoring.learning.referents import Referent
from statelatch_sidecar.authoring.learning.rules import Rule, kept
from statelatch_sidecar.authoring.learning.structure import Kind, Structure
from statelatch_sidecar.authoring.learning.words import snake, spoken

# How likely it may be that an agent which took objects at random met the condition every time.
_CHANCE = 0.005
# A value can be allowed only if this share of the objects that the action took had it.
_SHARE_TAKEN = 0.1
_MOST_TAKEN = 3
_TYPES = {Kind.STRING: str, Kind.BOOLEAN: bool}


@dataclass(frozen=True)
class _Field:
    """A field of the objects that lookups showed."""

    name: str
    # How many objects had each value.
    counts: Counter[Any]
    quotable: set[Any]


def condition_rules(referents: Iterable[Referent], categories: Categories) -> list[Rule]:
    fields: dict[Structure, list[_Field]] = {}
    candidates, surprising = [], set()
    for referent in referents:
        if referent.structure not in fields:
            fields[referent.structure] = list(_fields(referent, categories))
        for field in fields[referent.structure]:
            if found := _condition(referent, field):
                rule, chance = found
                candidates.append(rule)
                if chance <= _CHANCE:
                    surprising.add(repr(rule.keys))
    return kept(rule for rule in candidates if repr(rule.keys) in surprising)


def _fields(referent: Referent, categories: Categories) -> Iterator[_Field]:
    shown = [each for each in referent.population() if isinstance(each[2], dict)]
    for name, part in referent.structure.parts.items():
        if kind := _TYPES.get(part.kind):
            sightings = [
                (call.conversation, text or "", each[name])
                for call, text, each in shown
                if isinstance(each.get(name), kind)
            ]
            counts = Counter(value for _, value in dict.fromkeys(s[1:] for s in sightings))
            beside = referent.structure.parts
            if len(counts) > 1 and (quotable := categories.quotable(name, beside, sightings)):
                yield _Field(name, counts, quotable)


def _condition(referent: Referent, field: _Field) -> tuple[Rule, float] | None:
    """The rule that allows the values which the action took, and the chance of an accident."""
    objects = dict.fromkeys(
        pair
        for call in referent.param.action.successes
        for pair in referent.values(call, field.name).items()
    )
    counts = Counter(value for _, value in objects)
    ranked = [
        value for value, count in counts.most_common() if count >= _SHARE_TAKEN * len(objects)
    ]
    use = None
    taken: list[Any] = []
    # A second value is allowed only if the calls that had it are too many to be mistakes.
    for value in ranked[:_MOST_TAKEN]:
        taken = sorted([*taken, value]) if value in field.quotable else []
        if not taken or not (others := [each for each in field.counts if each not in taken]):
            return None
        other = next((each for each in others if each in field.quotable), "other")
        use = referent.use(field.name, partial(_is_among, taken), taken[0], other)
        if use.evidence.is_strong() or use.evidence.may_join():
            break
    if use is None:
        return None
    share = sum(field.counts[value] for value in taken) / field.counts.total()
    keys, value = referent.over(field.name)
    name, keys["require"], complaint = _wording(field.name, value, taken)
    if taken == [False] and field.name in referent.structure.constant_fields:
        # An answer that lacks the field would read as false.
        keys["require"] = f"has({value}) && {keys['require']}"
    keys["message"] = f"{referent.subject} {complaint}."
    rule = referent.rule(f"{referent.noun}_{name}", keys, use, field.name)
    return rule, share ** sum(counts[value] for value in taken)


def _is_among(taken: list[Any], _: Call, value: Any) -> bool:
    return value in taken


def _wording(field: str, value: str, taken: list[Any]) -> tuple[str, str, str]:
    """The end of a condition's name, its expression, and the end of its message."""
    if isinstance(taken[0], bool):
        quality = snake(field).removeprefix("is_")
        if taken[0]:
            return quality, value, f"is not marked as {spoken(quality)}"
        return f"not_{quality}", f"!{value}", f"is marked as {spoken(quality)}"
    test = f"== {json.dumps(taken[0])}" if len(taken) == 1 else f"in {json.dumps(taken)}"
    complaint = f"has the {spoken(field)} {{{value}}}, and it must be {' or '.join(taken)}"
    return "_or_".join(map(snake, taken)), f"{value} {test}", complaint
