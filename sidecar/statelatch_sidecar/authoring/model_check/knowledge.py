"""What is known of a session on a path, and deciding conditions by it.

A condition is run as the engine runs it, with an error for every value that is not known. CEL
gives a value despite an error only where the missing value cannot matter, as in `false && x`.
So a result is certain, and an error means that the condition may go either way.
"""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

from statelatch_sidecar.authoring.model_check.success_counts import SuccessCounts, mentions
from statelatch_sidecar.policy.cel import EvaluationError, MessageValue, Value
from statelatch_sidecar.policy.expressions import Expression, Site, VariableKind
from statelatch_sidecar.policy.model import HOST, Action, FieldName, Policy, Rule, Target
from statelatch_sidecar.policy.shapes import Field, ShapeError
from statelatch_sidecar.policy.shapes.scalars import Scalar


class _Marker(Enum):
    """What stands in place of a value."""

    # A value that the search cannot follow.
    UNKNOWN = auto()
    # A field that a rule awaits, before anything has written it or looked it up.
    UNWRITTEN = auto()


UNKNOWN, UNWRITTEN = _Marker


class _NotLookedUp(EvaluationError):
    """A rule read an unwritten field that it awaits."""


class Tracked(NamedTuple):
    """A value that the search follows: a top-level field, an action's successes, or a label."""

    entity: str
    name: str


# These stand in place of an entity's name.
SUCCESSES, LABELS = "session.successes", "session.labels"
# In the order of the search's tracked values. None is a field that is unset.
Values = tuple[Any, ...]


class Knowledge:
    """The values that a search tracks, and the conditions that those values decide."""

    def __init__(self, policy: Policy, tracked: tuple[Tracked, ...]) -> None:
        self.policy = policy
        self.success_counts = SuccessCounts(policy)
        self.index = {value: position for position, value in enumerate(tracked)}
        self.initial: Values = tuple(
            UNWRITTEN
            if value in policy.awaited
            else {SUCCESSES: 0, LABELS: False}.get(value.entity)
            for value in tracked
        )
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

    def brings(self, condition: Expression | None, state: str, values: Values) -> bool | None:
        """Whether a grant sets a label that has this condition. None if that may go either way."""
        if condition is None:
            return True
        brings = self.decide(condition, state, values)
        # A field that a refused result has left unknown fails the condition, which sets the label.
        may_fail = any(name in self.policy.entities for name, _ in condition.reads)
        return None if brings is False and may_fail else brings

    def waits(self, rule: Rule, state: str, values: Values) -> bool | None:
        """Whether testing the rule needs a field that it awaits and that is still unwritten.

        None when that may go either way, as under `within`: a field's age is not followed.
        """
        if all(self._is_written(name, values) for name in rule.awaited):
            return None if rule.within_us and rule.awaited else False
        is_reached = True
        for condition in filter(
            None, (rule.for_each and rule.for_each.over, rule.when, rule.require)
        ):
            value = self._evaluate(condition, state, values, frozenset(), rule.awaited)
            if value is UNWRITTEN and is_reached:
                return True
            if isinstance(value, _Marker):
                return None
            if condition is rule.when and value is False:
                break
            # A `for_each` may have no element to test.
            is_reached = not rule.for_each
        return None if rule.within_us else False

    def looked_up(self, action: Action, values: Values) -> Iterator[tuple[int, Any]]:
        """Like `written`, for the awaited fields that a lookup supplies without setting them."""
        for step in action.plan.supplying:
            for write in step.writes:
                for position, value in self.written(write.target, None):
                    if values[position] is UNWRITTEN:
                        yield position, UNKNOWN if step.for_each else value

    def written(self, target: Target, value: Expression | None) -> Iterator[tuple[int, Any]]:
        """The position of each tracked value that a write changes, and what it becomes."""
        shape, first = target.entity.shape, target.parts[0] if target.parts else None
        own = [first] if isinstance(first, Field) else list(shape.fields.values())
        for field in (*own, *(shape.by_json_name[rival] for f in own for rival in f.rivals)):
            position = self.index.get(Tracked(target.entity.name, field.name))
            if position is not None:
                whole = field is first and len(target.parts) == 1
                yield position, self._constant(field, value) if whole else UNKNOWN

    def _is_written(self, name: FieldName, values: Values) -> bool:
        """Whether the whole of a field has certainly been written."""
        position = self.index.get(Tracked(*name))
        if position is None or values[position] is UNWRITTEN:
            return False
        # These fields also become unknown when one entry, or another member of the oneof, is set.
        field = self.policy.entities[name[0]].shape.fields[name[1]]
        return values[position] is not UNKNOWN or not (field.is_map or field.rivals)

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
        self,
        expression: Expression,
        state: str,
        values: Values,
        kept: frozenset[str],
        awaited: frozenset[FieldName] = frozenset(),
    ) -> Any:
        """The expression's value, `UNKNOWN`, or `UNWRITTEN` if an `awaited` field must fail it."""
        decides = self.success_counts.decides
        known = {
            value: values[position]
            for value, position in self.index.items()
            if value.entity != SUCCESSES or decides(expression, value.name, values[position])
        }
        reader = _Reader(self.policy, state, known, kept, awaited)
        try:
            return expression.evaluate(reader)
        except _NotLookedUp:
            # A value that is not known here might have absorbed the error, as in `x || true`.
            return UNKNOWN if reader.met_unknown or expression.inputs else UNWRITTEN
        except EvaluationError:
            return UNKNOWN


def trackable(policy: Policy, condition: Expression) -> Iterator[Tracked]:
    """The values that might decide a condition, and that only this session's steps can change."""
    for name, field in sorted(condition.reads, key=str):
        if (name, field) == ("session", "successes"):
            yield from (
                Tracked(SUCCESSES, action)
                for action in policy.actions
                if mentions(condition, action)
            )
        if (name, field) == ("session", "labels"):
            yield from (Tracked(LABELS, label) for label in policy.labels)
        entity = policy.entities.get(name)
        if field and entity and not (entity.shared_by or entity.permits(HOST, field)):
            yield Tracked(name, field)


class _Reader:
    """Gives an expression the values that are known, and an error for any other."""

    def __init__(
        self,
        policy: Policy,
        state: str,
        known: Mapping[Tracked, Any],
        kept: frozenset[str],
        awaited: frozenset[FieldName],
    ) -> None:
        self._policy, self._state, self._known = policy, state, known
        self._kept, self._awaited = kept, awaited
        self.met_unknown = False
        self.inputs: dict[str, Value] = {}

    def let(self, name: str, expression: Expression) -> Value:
        if name in self._kept and expression.reads:
            raise self._not_known()
        return expression.evaluate(self)

    def read(self, site: Site, key: Value = None) -> Value:
        if site.shape is None:
            return self._policy.constants[site.name]
        if site.kind is VariableKind.SESSION:
            if site.field_name == "state":
                return MessageValue(site.shape, {"state": self._state})
            if site.field_name == "successes" and isinstance(key, str):
                return MessageValue(site.shape, {"successes": {key: self._value(SUCCESSES, key)}})
            if site.field_name == "labels" and isinstance(key, str):
                return MessageValue(site.shape, {"labels": {key: self._value(LABELS, key)}})
        elif site.field:
            value = self._value(site.name, site.field.name)
            return MessageValue(site.shape, {} if value is None else {site.field.json_name: value})
        raise self._not_known()

    def _value(self, entity: str, name: str) -> Any:
        value = self._known.get(Tracked(entity, name), UNKNOWN)
        if value is UNKNOWN:
            raise self._not_known()
        if value is UNWRITTEN and (entity, name) in self._awaited:
            raise _NotLookedUp("not looked up")
        return None if value is UNWRITTEN else value

    def _not_known(self) -> EvaluationError:
        self.met_unknown = True
        return EvaluationError("not known")
