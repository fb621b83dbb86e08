"""How far the search follows each count in `session.successes`.

To `session.successes.pay == 0`, one success is the same as a thousand. So a count stops at a
*ceiling*, just above the numbers that the policy compares it with, and the ceiling stands for every
count from there up. A condition that might tell those counts apart is left undecided.
"""

import re
from collections.abc import Iterator
from functools import cache

from statelatch_sidecar.policy.expressions import Expression
from statelatch_sidecar.policy.model import Policy

_HIGHEST_CEILING = 101
# The ceiling of a count that a condition uses in another way, such as in a sum.
_CEILING_IN_ARITHMETIC = 9

_COUNT = r"""session\.successes(?:\.(?P<field>\w+)|\[["'](?P<key>[\w.-]+)["']\])"""
_BOUND = r"(?P<bound>\w+)"
# Only these may stand on either side, since they bind more loosely than a comparison does.
_BEFORE, _AFTER = r"(?:^|(?<=[(&|?:,]))\s*", r"(?=\s*(?:$|[)&|?:,]))"
_COMPARISONS = [
    re.compile(rf"{_BEFORE}{left}\s*(?:[=!<>]=|<|>)\s*{right}{_AFTER}")
    for left, right in ((_COUNT, _BOUND), (_BOUND, _COUNT))
]


class SuccessCounts:
    """The ceiling of each action's count, and the conditions that a count decides."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.ceiling = cache(self._ceiling)
        self._bounds = cache(self._bounds_in)

    def decides(self, condition: Expression, action: str, count: int) -> bool:
        """Whether the condition has one value for all the counts that `count` stands for."""
        if count < self.ceiling(action):
            return True
        bounds = self._bounds(condition)
        return bounds is not None and bounds.get(action, 0) < count

    def _ceiling(self, action: str) -> int:
        ceiling = 1
        for condition in _conditions(self._policy):
            if (bounds := self._bounds(condition)) is not None:
                ceiling = max(ceiling, bounds.get(action, 0) + 1)
            elif mentions(condition, action):
                ceiling = max(ceiling, _CEILING_IN_ARITHMETIC)
        return min(ceiling, _HIGHEST_CEILING)

    def _bounds_in(self, condition: Expression) -> dict[str, int] | None:
        """By action, the highest number that the condition compares its count with.

        None when the condition uses some count in any other way.
        """
        bounds: dict[str, int] = {}
        for text in _texts(condition):
            found = [match for pattern in _COMPARISONS for match in pattern.finditer(text)]
            if sum(match[0].count("successes") for match in found) != text.count("successes"):
                return None
            for match in found:
                action, bound = match["field"] or match["key"], self._number(match["bound"], text)
                if bound is None:
                    return None
                bounds[action] = max(bound, bounds.get(action, 0))
        return bounds

    def _number(self, word: str, text: str) -> int | None:
        """The value of a literal, or of a constant that no variable of a macro may hide."""
        if word.isdecimal():
            return int(word)
        value = self._policy.constants.get(word)
        return value if type(value) is int and not re.search(rf"\b{word}\s*,", text) else None


def mentions(condition: Expression, action: str) -> bool:
    """Whether the condition, or a let that it uses, has the action's name as a whole word."""
    return any(re.search(rf"(?<!\w){re.escape(action)}(?!\w)", text) for text in _texts(condition))


def _texts(condition: Expression) -> list[str]:
    return [
        expression.expanded or expression.text
        for expression in (condition, *condition.lets.values())
    ]


def _conditions(policy: Policy) -> Iterator[Expression]:
    steps = [step for event in policy.events.values() for step in event.steps]
    for action in policy.actions.values():
        steps += action.on_success + action.on_failure
        for rule in (*action.needs, *action.guards):
            yield from filter(None, (rule.require, rule.when))
    yield from (step.when for step in steps if step.when)
