"""Running the steps that follow an outcome or an event."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Finding
from statelatch_sidecar.domain.marks import Gap
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import HoldCause
from statelatch_sidecar.engine.edit import Edit, WriteError
from statelatch_sidecar.engine.marks import add_gap
from statelatch_sidecar.engine.reservations import pools_kept_by
from statelatch_sidecar.engine.scope import Scope, Unknown
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import Step
from statelatch_sidecar.policy.shapes import ShapeError


class StepError(Exception):
    """A step that could not be applied."""

    def __init__(self, cause: str, error: Exception) -> None:
        self.finding = step_finding(cause, error)


def step_finding(cause: str, error: Exception) -> Finding:
    why = f"a value is not {error}" if isinstance(error, ShapeError) else str(error)
    return Finding(cause, f"`{cause}` could not be applied: {why}.")


class Effects(Struct):
    """What some steps ask for. Nothing has happened until it is applied."""

    edit: Edit
    state: str
    holds: dict[str, None] = {}
    alerts: dict[str, None] = {}

    def apply(self, work: Workspace, decision_id: str, *, may_hold: bool) -> None:
        work.keep(self.edit)
        work.move(self.state)
        if self.holds and may_hold:
            work.hold(HoldCause.STEP, " ".join(list(self.holds)[: limits.FINDINGS]), decision_id)
        for message in list(self.alerts)[: limits.FINDINGS]:
            work.notice(Kind.ALERT, message)


def run_steps(
    steps: Iterable[Step], scope: Scope, *, may_move: bool, as_of: Mapping[str, int] | None = None
) -> Effects:
    """Each step sees the writes of those before it. The scope is left as it was found."""
    session, cause = scope.session, ""
    effects = Effects(Edit(session.entities, scope.policy, as_of), session.status.state)
    scope.session = replace(session, entities=effects.edit)
    try:
        for step in steps:
            cause = step.cause
            for _ in scope.each(step.for_each) if step.for_each else (None,):
                if step.when is None or step.when.holds(scope):
                    _run(step, scope, effects, may_move)
        cause = cause.partition("[")[0]
        effects.edit.check()
    except (EvaluationError, ShapeError, WriteError) as error:
        raise StepError(cause, error) from None
    finally:
        scope.session = session
        scope.forget_lets()
    return effects


def _run(step: Step, scope: Scope, effects: Effects, may_move: bool) -> None:
    # A mapping has no order, so one step's values are all computed before any is written.
    edit, writes, unknown = effects.edit, [], []
    for write in step.writes:
        entity, path = write.target.entity, write.target.path(scope)
        try:
            value = write.json(scope)
        except Unknown:
            paths = [path] if path else [(name,) for name in entity.shape.by_json_name]
            unknown += [(entity, each) for each in paths]
            continue
        is_relative = write.is_relative and entity.name in edit.marked
        kept = pools_kept_by(write, path, value, scope) if is_relative else ()
        writes.append((entity, path, value, step.cause, kept))
    for arguments in writes:
        edit.set(*arguments)
    # What is computed from an unknown value is unknown.
    for entity, path in unknown:
        source = step.cause.rpartition(".")[0]
        add_gap(edit, entity, Gap(path, source, edit.next_version(entity.name)))
    if step.goto and may_move:
        # A grant's steps are those of the policy that issued it, which may name an old state.
        session = scope.session
        effects.state = session.policy.state_moves.get(step.goto, step.goto)
        scope.session = replace(session, status=replace(session.status, state=effects.state))
    scope.forget_lets()
    if step.hold:
        effects.holds[step.hold.render(scope)] = None
    if step.alert:
        effects.alerts[step.alert.render(scope)] = None
