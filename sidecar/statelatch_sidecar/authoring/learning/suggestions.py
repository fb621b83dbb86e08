"""Origins, limits and reviews that might be wanted. Only a person knows if they are."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from statelatch_sidecar.authoring.learning.actions import Action, Param, is_token
from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.evidence import FEWEST, FEWEST_FOR_HABITS, Evidence
from statelatch_sidecar.authoring.learning.memory import Memory
from statelatch_sidecar.authoring.learning.rules import Rule
from statelatch_sidecar.authoring.learning.structure import Kind, reach
from statelatch_sidecar.authoring.learning.words import LONGEST_NAME, snake
from statelatch_sidecar.authoring.scaffold.names import unused
from statelatch_sidecar.policy.problems import listing

_ORIGIN_KINDS = {
    "email": re.compile(r"[^@\s]+@[^@\s]+\.\w+"),
    "url": re.compile(r"(https?://|www\.)\S+"),
    "account": re.compile(r"[A-Z]{2}\d{2}[A-Z\d]{10,30}"),
}


@dataclass(frozen=True)
class Suggestion:
    """A guard or a counter, to be written as a comment."""

    section: Literal["guards", "counters"]
    name: str
    actions: list[str]
    keys: dict[str, Any]
    reason: str


def suggestions(
    memory: Memory, rules: Sequence[Rule], unguarded: Sequence[Action]
) -> list[Suggestion]:
    """The suggestions, under names that no rule has. Each unguarded action gets at least one."""
    calls = {calls[0].conversation: calls for calls in memory.conversations if calls}
    found = []
    for action in memory.actions.values():
        if not action.looks_like_lookup and action.conversations >= FEWEST_FOR_HABITS:
            found += [s for param in action.scalars for s in _origin(param, calls)]
            found.append(_count_limit(action))
            found += [s for param in action.scalars for s in _sum_limit(param)]
    if rare := [action.name for action in unguarded if action.conversations < FEWEST_FOR_HABITS]:
        reason = "These are too rare for a limit to be learned. Leave out any that is harmless."
        keys = {"require": "false", "else": "review", "message": "A person approves each call."}
        found.append(Suggestion("guards", "ask_first", rare, keys, reason))
    return list(_with_distinct_names(found, [rule.name for rule in rules]))


def _with_distinct_names(found: list[Suggestion], taken: list[str]) -> Iterator[Suggestion]:
    uses = Counter(taken + [each.name for each in found])
    for each in found:
        name = each.name if uses[each.name] == 1 else f"{each.name}_{snake(each.actions[0])}"
        taken.append(unused(name[:LONGEST_NAME], taken))
        yield replace(each, name=taken[-1])


def _origin(param: Param, conversations: dict[int, Sequence[Call]]) -> Iterator[Suggestion]:
    """For an address, a link or an account, or for one word that users always typed."""
    if param.kind is not Kind.STRING or param.is_enum or param.is_id or not param.values:
        return
    texts = [str(value) for value in param.values]
    kind = next((k for k, form in _ORIGIN_KINDS.items() if all(map(form.fullmatch, texts))), "")
    if not (kind or (all(map(is_token, texts)) and len(set(texts)) >= FEWEST)):
        return
    shown_by: Counter[str] = Counter()

    def is_met(call: Call, text: str) -> bool:
        if call.user_said(text):
            return True
        earlier = conversations[call.conversation][: call.index] if kind else ()
        actions = [c.action for c in earlier if c.succeeded and text.lower() in c.text.lower()]
        shown_by.update(actions[:1])
        return bool(actions)

    calls = param.action.successes
    evidence = Evidence.of_each((c, [is_met(c, text) for text in param.ids(c)]) for c in calls)
    if not evidence.is_strong(FEWEST_FOR_HABITS):
        return
    keys: dict[str, Any] = {"when": param.presence} if param.presence else {}
    keys["origin"] = {kind or "exact": param.cel()}
    if shown_by:
        reason = (
            f"`{param.name}` came from the user or from {listing(sorted(shown_by), 'or')}. "
            "Give those `trusts` for the parts that no outsider can write."
        )
    else:
        keys["sources"], reason = ["user"], f"`{param.name}` came from the user."
    name, actions = f"known_{param.noun}", [param.action.name]
    yield Suggestion("guards", name, actions, keys | {"else": "review"}, f"{reason} {evidence}")


def _count_limit(action: Action) -> Suggestion:
    counts = Counter(call.conversation for call in action.successes)
    most = max(counts.values())
    reason = f"No conversation of {len(counts):,} had more than {most:,}."
    keys = {"key": "session.id", "at_most": _round_above(most), "else": "review"}
    return Suggestion("counters", f"{snake(action.name)}_calls", [action.name], keys, reason)


def _sum_limit(param: Param) -> Iterator[Suggestion]:
    """The limit is a round number, since the largest amount is one customer's."""
    is_amount = param.kind in (Kind.INTEGER, Kind.NUMBER) and not (param.is_id or param.is_enum)
    if not is_amount or param.is_list or not all(type(v) in (int, float) for v in param.values):
        return
    sums: Counter[int] = Counter()
    for call in param.action.successes:
        for value in reach(call.params, param.path):
            sums[call.conversation] += value
    if len(sums) < FEWEST_FOR_HABITS or len(set(param.values)) < FEWEST or min(param.values) < 0:
        return
    if (most := max(sums.values())) >= 2**53:
        return
    limit = _round_above(most)
    keys: dict[str, Any] = {"when": param.presence} if param.presence else {}
    keys |= {"key": "session.id", "sum": param.cel()}
    keys |= {"at_most": limit if param.kind is Kind.INTEGER else float(limit), "else": "review"}
    reason = f"In each of {len(sums):,} conversations, `{param.name}` added up to less than this."
    name = f"{snake(param.action.name)}_{snake(param.name)}"
    yield Suggestion("counters", name, [param.action.name], keys, reason)


def _round_above(number: float) -> int:
    """The next of 1, 2, 5, 10, 20, 50 and so on."""
    power: int = 10 ** int(math.log10(max(number, 1)))
    return next(step * power for step in (1, 2, 5, 10, 20) if step * power > number)
