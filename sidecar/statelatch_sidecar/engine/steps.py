"""Running the steps that follow an outcome or an event."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Finding, Grant
from statelatch_sidecar.domain.marks import Lock, Stamp
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import HoldCause
from statelatch_sidecar.engine.edit import Edit, WriteError
from statelatch_sidecar.engine.marks import add_gaps, footprint, places_of
from statelatch_sidecar.engine.reservations import shifted_value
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
    steps: Iterable[Step], scope: Scope, grant: Grant | None, *, may_move: bool
) -> Effects:
    """Each step sees the writes of those before it. The scope is left as it was found."""
    session, cause = scope.session, ""
    # A fallback was made before its grant, so any write may be the newer.
    as_of = (
        ({} if scope.inputs.get("stale") else grant.versions) if grant and grant.lookup else None
    )
    effects = Effects(Edit(session.entities, scope.policy, as_of), session.status.state)
    scope.session = replace(session, entities=effects.edit)
    try:
        for step in steps:
            cause = step.cause
            if scope.policy.timed:
                effects.edit.supplier = Stamp(step.owner, scope.facts_us)
            try:
                for _ in scope.each(step.for_each) if step.for_each else (None,):
                    if step.when is None or step.when.holds(scope):
                        _write(step, scope, effects.edit, grant.locks if grant else ())
                        _follow(step, scope, effects, may_move)
            except Unknown:
                if step.goto:
                    raise
                # It may apply or not, so its cells are unknown, and its hold or alert is raised.
                add_gaps(effects.edit, footprint([step], scope), step.owner, scope)
                _follow(step, scope, effects, may_move)
        cause = cause.partition("[")[0]
        effects.edit.check()
    except (EvaluationError, ShapeError, WriteError) as error:
        raise StepError(cause, error) from None
    finally:
        scope.session = session
        scope.forget_lets()
    return effects


def _write(step: Step, scope: Scope, edit: Edit, locks: Iterable[Lock]) -> None:
    # A mapping has no order, so one step's values are all computed before any is written.
    writes, unknown = [], []
    for write in step.writes:
        path = write.target.path(scope)
        try:
            value = write.json(scope)
        except Unknown:
            unknown += places_of(write, path)
            continue
        shifted = shifted_value(write, path, value, scope, edit, locks) if write.may_shift else None
        writes.append((write.target.entity, path, value if shifted is None else shifted, shifted))
    for entity, path, value, shifted in writes:
        edit.set(entity, path, value, step.cause, shifts=shifted is not None)
    if unknown:
        add_gaps(edit, unknown, step.owner, scope)


def _follow(step: Step, scope: Scope, effects: Effects, may_move: bool) -> None:
    """Do what a step asks for besides its writes."""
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
