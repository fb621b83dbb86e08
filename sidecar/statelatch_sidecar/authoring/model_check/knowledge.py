"""What is known of a session on a path, and deciding conditions by it.

A condition is run as the engine runs it, with an error for every value that is not known. CEL
gives a value despite an error only where the error's place could hold anything, as in
`false && x`. So a result is certain, and an error means that it may go either way.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from statelatch_sidecar.authoring.model_check.success_counts import SuccessCounts, mentions
from statelatch_sidecar.policy.cel import EvaluationError, MessageValue, Value
from statelatch_sidecar.policy.expressions import Expression, Origin, Site
from statelatch_sidecar.policy.model import HOST, Action, Policy, Target
from statelatch_sidecar.policy.scalars import Scalar
from statelatch_sidecar.policy.shapes import Field, ShapeError


class Unknown:
    """The type of `UNKNOWN`, which stands for a value that the search cannot follow."""


UNKNOWN = Unknown()


class Tracked(NamedTuple):
    """A value that the search follows: a top-level field, or the successes of an action."""

    entity: str
    name: str


SUCCESSES = "session"
# In the order of the search's tracked values. None is a field that is unset.
Values = tuple[Any, ...]


class Knowledge:
    """The values that a search tracks, and the conditions that those values decide."""

    def __init__(self, policy: Policy, tracked: tuple[Tracked, ...]) -> None:
        self.policy = policy
        self.success_counts = SuccessCounts(policy)
        self.index = {value: position for position, value in enumerate(tracked)}
        self.initial: Values = tuple(0 if value.entity == SUCCESSES else None for value in tracked)
        self._evaluate = cache(self._evaluate_afresh)

    def decide(
        self, condition: Expression, state: str, values: Values, settling: Action | None = None
    ) -> bool | None:
        """The condition's value, or None when it may go either way.

        The lets of a `settling` action were computed at its grant, so are not known.
        """
        kept = frozenset(settling.kept_lets if settling else ())
        reads_state = ("session", "state") in condition.reads
        value = self._evaluate(condition, state if reads_state else "", values, kept)
        return value if isinstance(value, bool) else None

    def written(self, target: Target, value: Expression | None) -> Iterator[tuple[int, Any]]:
        """The position of each tracked value that a write changes, and what it becomes."""
        shape, first = target.entity.shape, target.parts[0] if target.parts else None
        own = [first] if isinstance(first, Field) else list(shape.fields.values())
        for field in (*own, *(shape.by_json_name[rival] for f in own for rival in f.rivals)):
            position = self.index.get(Tracked(target.entity.name, field.name))
            if position is not None:
                whole = field is first and len(target.parts) == 1
                yield position, self._constant(field, value) if whole else UNKNOWN

    def _constant(self, field: Field, value: Expression | None) -> Any:
        """The value that a write stores. Only constants are followed, so the values are finite."""
        if value is None:
            return None
        if value.reads or not isinstance(field.shape, Scalar):
            return UNKNOWN
        try:
            return field.shape.json(self._evaluate(value, "", self.initial, frozenset()))
        except ShapeError:
            return UNKNOWN

    def _evaluate_afresh(
        self, expression: Expression, state: str, values: Values, kept: frozenset[str]
    ) -> Any:
        decides = self.success_counts.decides
        known = {
            value: values[position]
            for value, position in self.index.items()
            if value.entity != SUCCESSES or decides(expression, value.name, values[position])
        }
        try:
            return expression.evaluate(_Reader(self.policy, state, known, kept))
        except EvaluationError:
            return UNKNOWN


def trackable(policy: Policy, condition: Expression) -> Iterator[Tracked]:
    """The values that might decide a condition, and that only this session's steps can change."""
    texts = " ".join(expression.text for expression in (condition, *condition.lets.values()))
    for name, field in sorted(condition.reads, key=str):
        if (name, field) == ("session", "successes"):
            yield from (
                Tracked(SUCCESSES, action) for action in policy.actions if mentions(texts, action)
            )
        entity = policy.entities.get(name)
        if field and entity and not (entity.shared_by or entity.permits(HOST, field)):
            yield Tracked(name, field)


class _Reader:
    """Gives an expression the values that are known, and an error for any other."""

    def __init__(
        self, policy: Policy, state: str, known: Mapping[Tracked, Any], kept: frozenset[str]
    ) -> None:
        self._policy, self._state, self._known, self._kept = policy, state, known, kept
        self.inputs: dict[str, Value] = {}

    def let(self, name: str, expression: Expression) -> Value:
        if name in self._kept and expression.reads:
            raise EvaluationError("not known")
        return expression.evaluate(self)

    def read(self, site: Site, key: Value = None) -> Value:
        if site.shape is None:
            return self._policy.constants[site.name]
        if site.origin is Origin.SESSION:
            if site.field_name == "state":
                return MessageValue(site.shape, {"state": self._state})
            if site.field_name == "successes" and isinstance(key, str):
                return MessageValue(site.shape, {"successes": {key: self._value(SUCCESSES, key)}})
        elif site.field:
            value = self._value(site.name, site.field.name)
            return MessageValue(site.shape, {} if value is None else {site.field.json_name: value})
        raise EvaluationError("not known")

    def _value(self, entity: str, name: str) -> Any:
        value = self._known.get(Tracked(entity, name), UNKNOWN)
        if value is UNKNOWN:
            raise EvaluationError("not known")
        return value
