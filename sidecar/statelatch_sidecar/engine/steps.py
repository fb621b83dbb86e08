"""Running steps, and reserving and returning amounts."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Finding, Grant, Reservation
from statelatch_sidecar.domain.session import HoldCause
from statelatch_sidecar.domain.values import Json, Path
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.engine.edit import Edit, WriteError
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.policy.expressions import EvaluationError
from statelatch_sidecar.policy.model import Action, Policy, Step, Target, Write
from statelatch_sidecar.policy.shapes import Field, MapShape, Shape, ShapeError


class StepError(Exception):
    def __init__(self, cause: str, error: Exception) -> None:
        why = f"a value is not {error}" if isinstance(error, ShapeError) else str(error)
        self.finding = Finding(cause, f"`{cause}` could not be applied: {why}.")


@dataclass
class Effects:
    """What some steps ask for. Nothing has happened until it is applied."""

    edit: Edit
    holds: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)

    @property
    def moves(self) -> bool:
        return self.edit.state != self.edit.draft.status.state

    def apply(self, decision_id: str, *, may_hold: bool) -> None:
        draft = self.edit.draft
        self.edit.commit()
        if self.holds and may_hold:
            draft.hold(HoldCause.STEP, " ".join(_few(self.holds)), decision_id)
        for message in _few(self.alerts):
            draft.alert(message)


def run_steps(steps: Iterable[Step], scope: Scope, *, may_move: bool = True) -> Effects:
    effects = Effects(scope.edit)
    cause = ""
    try:
        for step in steps:
            cause = step.cause
            for _ in scope.each(step.for_each):
                if step.when is None or step.when.holds(scope):
                    _run(step, scope, effects, may_move)
        cause = cause.partition("[")[0]
        scope.edit.check()
    except (EvaluationError, ShapeError, WriteError) as error:
        raise StepError(cause, error) from None
    return effects


def _run(step: Step, scope: Scope, effects: Effects, may_move: bool) -> None:
    # A mapping has no order, so one step's values are all computed before any is written.
    writes = [(w.target.entity, _path(w.target, scope), _value(w, scope)) for w in step.writes]
    for entity, path, value in writes:
        scope.edit.set(entity, path, value, step.cause)
    if step.goto and may_move:
        # A grant's steps are those of the policy that issued it, which may name an old state.
        scope.edit.state = scope.edit.draft.policy.state_moves.get(step.goto, step.goto)
    scope.forget_lets()
    if step.hold:
        effects.holds.append(step.hold.render(scope))
    if step.alert:
        effects.alerts.append(step.alert.render(scope))


def reserve(action: Action, scope: Scope, decision_id: str) -> tuple[Edit, tuple[Reservation, ...]]:
    """The edit that would take an action's reservations. The scope does not see it."""
    edit, cause = Edit(scope.edit.draft, scope.policy), f"{action.name}.reserve"
    taken = []
    try:
        for write in action.reserve:
            target, amount = write.target, _value(write, scope)
            if amount is None or amount < 0:
                raise WriteError(f"the amount for `{target.text}` is negative or missing")
            path = _path(target, scope)
            edit.reserve(target.entity, path, amount, decision_id, cause)
            taken.append(Reservation(target.entity.name, path, amount, target.secret))
        edit.check()
    except (EvaluationError, ShapeError, WriteError, ValueError) as error:
        raise StepError(cause, error) from None
    return edit, tuple(taken)


def end_reservations(
    draft: Draft, policy: Policy, grant: Grant, decision_id: str, *, give_back: bool
) -> None:
    """A return only undoes a write, so no field rule can refuse it."""
    edit = Edit(draft, policy)
    for reservation in grant.reservations:
        entity, returned = policy.entities[reservation.entity], reservation.amount * give_back
        edit.end_reservation(
            entity, reservation.path, returned, decision_id, f"{grant.action}.return"
        )
    edit.commit()


def _path(target: Target, scope: Scope) -> Path:
    shape: Shape = target.entity.shape
    path = []
    for part in target.parts:
        if isinstance(part, Field):
            path.append(part.json_name)
            shape = part.shape
        else:
            assert isinstance(shape, MapShape)
            path.append(shape.key_text(part.evaluate(scope)))
            shape = shape.element
    return tuple(path)


def _value(write: Write, scope: Scope) -> Json:
    value = write.value.evaluate(scope) if write.value else None
    return None if value is None else write.target.shape.json(value)


def _few(messages: list[str]) -> list[str]:
    return list(dict.fromkeys(messages))[: limits.FINDINGS]
