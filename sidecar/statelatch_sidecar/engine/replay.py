"""Going on as a recording did, whatever the policy makes of it. A server never calls these."""

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.record import SIDECAR, Kind, Source
from statelatch_sidecar.domain.session import HoldCause
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.engine.dispatch import Policies, Result, workspace_for
from statelatch_sidecar.engine.grants import propose
from statelatch_sidecar.engine.marks import release_locks
from statelatch_sidecar.engine.ruling import Proposal
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.tool_calls import read_call


def as_if_run(policies: Policies, state: State, command: Propose, now_us: int) -> Result:
    """Decide on a call that really ran, and give it a grant to settle whatever its verdict.

    If the call has been decided before, its review ends, and it is not counted a second time.
    """
    work = workspace_for(policies, state, command, now_us)
    is_new = work.decision_state(command.decision_id) is None
    work.end_pending(command.decision_id)
    work.begin(command, SIDECAR, Source.MODEL)
    call = read_call(work.policy, command, work.session.identity)
    propose(work, Proposal(command, call, ran=True, counts=is_new))
    return Result(tuple(work.records), work.session, work.decision_state(command.decision_id))


def carry_on(
    policies: Policies, state: State, session_id: str, now_us: int, *, resumes: bool = False
) -> Result:
    """Lift a session's holds and clear its counts, as if a person had. `resumes` ends a pause."""
    session = state.session(session_id)
    assert session
    work = Workspace(policies.current, state, session, now_us)
    for hold in session.status.holds:
        work.lift(hold, "The recording went on.")
        progress = work.decision_state(hold.decision_id)
        if hold.cause is HoldCause.UNKNOWN_OUTCOME and progress and progress.grant:
            release_locks(work, progress.grant.locks)
    work.update(corrections=0)
    work.set_strikes(())
    if resumes:
        work.set(agent=replace(work.session.agent, trips_us=(), paused=False))
    work.append(Kind.RELEASE, "", "", {})
    return Result(tuple(work.records), work.session)
