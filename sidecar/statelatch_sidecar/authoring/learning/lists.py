"""Two lists in one call that pair up by position, and whose partners differ."""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Any

from statelatch_sidecar.authoring.learning.actions import Action, Param
from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.evidence import FEWEST_TO_JOIN, Evidence
from statelatch_sidecar.authoring.learning.examples import Example, Setting, made_up_id
from statelatch_sidecar.authoring.learning.rules import Rule, Use, kept
from statelatch_sidecar.authoring.learning.structure import EACH, reach
from statelatch_sidecar.authoring.learning.words import plural, spoken, words


def list_rules(actions: Iterable[Action]) -> list[Rule]:
    pairs = [pair for action in actions for pair in _pairs(action)]
    sizes = kept(_same_size(*pair) for pair in pairs)
    paired = {use.param for rule in sizes for use in rule.uses.values()}
    # Lists of two kinds of thing always differ, which is no rule.
    alike = (p for p in pairs if p[1] in paired and _are_alike(*p))
    return sizes + kept(_different(*pair) for pair in alike)


def _pairs(action: Action) -> Iterator[tuple[Param, Param]]:
    """The pairs of lists of scalars on whose sizes the calls give evidence."""
    lists = [param for param in action.scalars if param.path[1:] == (EACH,)]
    for first, second in combinations(lists, 2) if not action.looks_like_lookup else ():
        if sum(_tells_of_sizes(call, first, second) for call in action.calls) >= FEWEST_TO_JOIN:
            yield first, second


def _tells_of_sizes(call: Call, first: Param, second: Param) -> bool:
    """Whether the call succeeded with several elements, or failed with two lists of unequal size.

    Two lone elements have the same size by chance, and a call that lacks a list fails for that.
    """
    one, other = ((call.params or {}).get(param.path[0]) for param in (first, second))
    if not isinstance(one, list):
        return False
    if call.succeeded:
        return len(one) > 1
    return call.failed and isinstance(other, list) and len(one) != len(other)


def _are_alike(first: Param, second: Param) -> bool:
    same_noun = words(first.noun)[-1:] == words(second.noun)[-1:]
    return first.kind is second.kind and (same_noun or bool({*first.values} & {*second.values}))


def _recorded(first: Param, second: Param) -> Iterator[tuple[Call, list[Any], list[Any]]]:
    """Each call of the action, with its two lists."""
    for call in first.action.calls:
        yield call, reach(call.params, first.path), reach(call.params, second.path)


def _settings(first: Param, second: Param) -> tuple[Setting, Setting]:
    one, other = (
        Setting(param.action.name, "params", param.path, made_up_id(param.noun, param.kind))
        for param in (first, second)
    )
    return one, other


def _same_size(first: Param, second: Param) -> Rule:
    lists = _recorded(first, second)
    evidence = Evidence.of((call, len(a) == len(b)) for call, a, b in lists if a or b)
    one, other = _settings(first, second)
    use = Use(evidence, Example(defaults=[one, other]), Example(repeated=second.path), second)
    message = f"`{second.name}` must have one entry for each of `{first.name}`, in order."
    keys = {
        "require": f"size({first.cel()}) == size({second.cel()})",
        "message": message.replace("{", "{{").replace("}", "}}"),
    }
    return Rule("needs", f"{plural(first.noun)}_paired", keys, {first.action.name: use})


def _different(first: Param, second: Param) -> Rule:
    lists = _recorded(first, second)
    evidence = Evidence.of(
        (call, all(x != y for x, y in zip(a, b, strict=True)))
        for call, a, b in lists
        if a and len(a) == len(b)
    )
    one, other = _settings(first, second)
    use = Use(evidence, Example(defaults=[one, other]), Example(equal=(first.path, second.path)))
    keys = {
        "for_each": {"i": f"lists.range(size({first.cel()}))"},
        "require": f"{second.cel()}[i] != {first.cel()}[i]",
        "message": f"{spoken(first.noun).capitalize()} {{{first.cel()}[i]}} is paired with itself.",
    }
    return Rule("guards", f"different_{first.noun}", keys, {first.action.name: use})
