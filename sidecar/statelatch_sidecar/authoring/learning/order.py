"""Actions that follow others: a first step as two states, and later steps as needs.

A first step that only reads is a need too. A lookup cannot change the state, and an action that is
no lookup holds the session when its tool raises an error such as "no such user".
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from statelatch_sidecar.authoring.learning.actions import Action
from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.evidence import (
    FEWEST_FOR_HABITS,
    FEWEST_TO_JOIN,
    SHARE,
    Evidence,
    proven,
)
from statelatch_sidecar.authoring.learning.examples import Example
from statelatch_sidecar.authoring.learning.facts import Fact, Facts
from statelatch_sidecar.authoring.learning.memory import Memory, Source
from statelatch_sidecar.authoring.learning.rules import Rule, Use, merged
from statelatch_sidecar.authoring.learning.words import (
    LONGEST_NAME,
    READING_VERBS,
    shared_stem,
    words,
)
from statelatch_sidecar.policy.problems import listing

# Of the conversations with one of two alternatives, at most this share has both.
_SHARE_WITH_BOTH = 0.25
# The first step opens at least this share of the conversations.
_SHARE_OPENED = 0.8
_FEWEST_BEHIND_A_GATE = 2


@dataclass(frozen=True)
class Gate:
    """The action, or either of two, that opens a conversation, and the actions that wait for it."""

    openers: tuple[str, ...]
    behind: dict[str, Evidence]
    # By opener, a boolean field of its result that was true whenever the conversation went on.
    flags: dict[str, str]
    # The fact that an opener has succeeded, where a need stands in place of the states.
    fact: Fact | None = None
    # False where an existing policy has this order already.
    is_new: bool = True

    @property
    def has_states(self) -> bool:
        return self.fact is None

    @property
    def evidence(self) -> Evidence:
        return Evidence.pooled(self.behind.values())

    @property
    def states(self) -> tuple[str, str]:
        stem = shared_stem(self.openers)[:LONGEST_NAME]
        return f"before_{stem}", f"after_{stem}"


def find_gate(memory: Memory, facts: Facts) -> Gate | None:
    """The first step that the most actions wait for, if several do."""
    actions = {name: a for name, a in memory.actions.items() if not a.takes_only_prose}
    opened = Counter(
        next((call.action for call in calls if call.succeeded and call.action in actions), "")
        for calls in memory.conversations
    )
    del opened[""]
    gates = []
    for openers in _choices(memory, [name for name in actions if opened[name]]):
        if sum(opened[name] for name in openers) < _SHARE_OPENED * opened.total():
            continue
        tried = {n: _follows(memory, a, openers) for n, a in actions.items() if n not in openers}
        if sum(e.is_strong(FEWEST_FOR_HABITS) for e in tried.values()) >= _FEWEST_BEHIND_A_GATE:
            behind = proven(tried)
            flags = {name: flag for name in openers if (flag := _flag(memory, name, behind))}
            gates.append(Gate(openers, behind, flags))
    best = max(gates, key=lambda gate: len(gate.behind), default=None)
    if best and any(actions[name].looks_like_lookup for name in best.openers):
        return replace(best, fact=facts.of_success(best.openers))
    return best


def order_rules(memory: Memory, gate: Gate | None, others: Sequence[Rule]) -> list[Rule]:
    """The gate's need, and needs for the writes that follow an action that no rule implies."""
    candidates = []
    if gate and gate.fact:
        candidates.append(_need(gate.openers, gate.fact.cel, gate.behind, gate.fact))
    for action in memory.actions.values():
        if action.looks_like_lookup or action.takes_only_prose:
            continue
        implied = {
            supplier
            for rule in others
            if action.name in rule.uses
            for supplier in rule.keys.get("from", ())
        }
        implied.update(gate.openers if gate and action.name in gate.behind else ())
        found = dict(_predecessors(memory, action, implied))
        for earlier, evidence in found.items():
            if not any(
                _always_follows(memory, other, earlier) for other in found if other != earlier
            ):
                candidates.append(_need(earlier, _has_succeeded(earlier), {action.name: evidence}))
    return merged(candidates)


def _predecessors(
    memory: Memory, action: Action, implied: Collection[str]
) -> Iterator[tuple[tuple[str, ...], Evidence]]:
    if action.conversations < FEWEST_FOR_HABITS:
        return
    before = {name for call in action.successes for name in memory.shown[call].firsts}
    # A lookup that comes first because it brings ids is a habit. The rules on ids say what matters.
    names = [
        name
        for name, other in memory.actions.items()
        if name in before and name != action.name and name not in implied
        if not other.takes_only_prose and name not in memory.suppliers
    ]
    singles: set[str] = set()
    for earlier in _choices(memory, names):
        evidence = _follows(memory, action, earlier)
        if evidence.is_strong(FEWEST_FOR_HABITS) and singles.isdisjoint(earlier):
            singles.update(earlier)
            yield earlier, evidence


def _choices(memory: Memory, names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Each action alone, then each two that stand in for one another."""
    having = {n: {call.conversation for call in memory.actions[n].successes} for n in names}
    yield from ((name,) for name in names)
    for first, second in combinations(names, 2):
        one, other = having[first], having[second]
        is_each_needed = min(len(one - other), len(other - one)) >= FEWEST_TO_JOIN
        is_either = len(one & other) <= _SHARE_WITH_BOTH * min(len(one), len(other))
        if is_each_needed and is_either and _are_kin(memory, first, second):
            yield first, second


def _are_kin(memory: Memory, first: str, second: str) -> bool:
    """Whether two actions may do one job. Some pair of lookups comes before nearly any write."""
    pair = memory.actions[first], memory.actions[second]
    return (
        bool({*words(first)} & {*words(second)} - READING_VERBS)
        or not any(action.looks_like_lookup for action in pair)
        or all(Source(action.name, ()) in memory.sources[action.name] for action in pair)
    )


def _follows(memory: Memory, action: Action, earlier: tuple[str, ...]) -> Evidence:
    def is_met(call: Call) -> bool:
        return not memory.shown[call].firsts.keys().isdisjoint(earlier)

    return Evidence.of((call, is_met(call)) for call in action.calls)


def _always_follows(memory: Memory, later: tuple[str, ...], earlier: tuple[str, ...]) -> bool:
    """Whether each later action gets a need of its own for the earlier ones."""
    return all(
        not action.looks_like_lookup
        and _follows(memory, action, earlier).is_strong(FEWEST_FOR_HABITS)
        for action in map(memory.actions.__getitem__, later)
    )


def _flag(memory: Memory, opener: str, behind: Collection[str]) -> str:
    """A field of the opener's result that was sometimes false, and then stopped the agent."""
    action = memory.actions[opener]
    went_on = {c.conversation: c.index for name in behind for c in memory.actions[name].successes}
    for key in action.result.constant_fields:
        values = [(c, c.result.get(key)) for c in action.successes if isinstance(c.result, dict)]
        reached = {call.conversation for call, _ in values} & went_on.keys()
        passed = {call.conversation for call, value in values if value is True}
        refusals = sum(value is False for _, value in values)
        if refusals >= FEWEST_TO_JOIN and len(reached & passed) >= SHARE * len(reached) > 0:
            return key
    return ""


def _has_succeeded(actions: tuple[str, ...]) -> str:
    """CEL for whether any of the actions has succeeded."""
    counts = (
        f"session.successes.{name}" if name.isidentifier() else f'session.successes["{name}"]'
        for name in actions
    )
    return f"{' + '.join(counts)} > 0"


def _need(
    earlier: tuple[str, ...], require: str, by_action: Mapping[str, Evidence], *facts: Fact
) -> Rule:
    message = f"Call {listing(earlier, 'or')} first."
    keys = {"require": require, "from": list(earlier), "message": message}
    met, broken = Example(after=earlier[:1]), Example(without=earlier)
    uses = {action: Use(evidence, met, broken) for action, evidence in by_action.items()}
    return Rule("needs", f"{shared_stem(earlier)}_first", keys, uses, facts)
