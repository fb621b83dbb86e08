"""A person's release of a session's hold, or of the agent's pause."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Release, Resume
from statelatch_sidecar.domain.decision import DecisionState, Effect, Finding, Outcome, Verdict
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Hold, HoldCause
from statelatch_sidecar.engine.settling import Settling
from statelatch_sidecar.engine.view import SessionView
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import listing, suggest

_NOT_PAUSED = Finding("agent", "The agent was not paused.", effect=Effect.WARN)


def release(
    work: Workspace, policies: Mapping[str, Policy], command: Release, progress: DecisionState
) -> bool:
    """Lift a hold, and settle its outcome if that is unknown. Return whether this is a repeat."""
    if any(act.command == command for act in progress.releases):
        return True
    hold = _find(work, command, progress)
    _check(work, command, hold)
    skips_success = command.skip_steps and command.succeeded
    if (skips_success or hold.cause is HoldCause.BAD_RESULT) and not command.state:
        _refuse_rerun(work.session, policies, progress)
    decision_id, action = hold.decision_id, progress.decision.action

    work.lift(hold, f"Released. {command.comment}".strip())
    work.update(corrections=0)
    work.set_strikes(())
    body: dict[str, Any] = {}
    if command.succeeded is not None:
        settling = Settling(work, policies, progress, command.result_text)
        body = {"settlement": settling.by_person(command), "withhold": settling.withhold}
    if command.state in work.session.policy.exits:
        work.move(command.state)
    elif command.state not in ("", work.session.status.state):
        # Undoing the move would let the action run again, on a path that no proof has seen.
        message = f"this outcome moves the session to `{work.session.status.state}`"
        raise CallError(Cause.CHANGE_REFUSED, f"{message}; name no state, or an exit")
    work.record(Kind.OUTCOME if body else None, decision_id, action, **body)
    return False


def reruns(session: SessionView, policies: Mapping[str, Policy], progress: DecisionState) -> bool:
    """Whether an action that may have succeeded could run again, for want of its steps' `goto`."""
    grant, settlement, policy = progress.grant, progress.settlement, session.policy
    if not grant or session.finished or (settlement and settlement.outcome is Outcome.FAILED):
        return False
    action = policies[grant.policy_version].actions.get(grant.action)
    name = policy.action_moves.get(grant.action, grant.action)
    targets = (step.goto for step in action.on_success if step.goto) if action else ()
    return name in policy.state(session.status.state).actions and any(
        name not in policy.state(policy.state_moves.get(target, target)).actions
        for target in targets
    )


def resume(work: Workspace, command: Resume) -> None:
    """Lift the agent's pause. It is recorded even with no pause, so a repeat lifts no later one."""
    agent = work.session.agent
    work.set(agent=replace(agent, trips_us=(), paused=False) if agent.paused else agent)
    findings = () if agent.paused else (_NOT_PAUSED,)
    message = f"{'Resumed.' if agent.paused else _NOT_PAUSED.message} {command.comment}"
    decision = work.decision(Verdict.ALLOW, None, message=message.strip(), findings=findings)
    work.record(Kind.RESUME, command.decision_id, decision=decision)


def _refuse_rerun(
    session: SessionView, policies: Mapping[str, Policy], progress: DecisionState
) -> None:
    if reruns(session, policies, progress):
        action, state, exits = progress.decision.action, session.status.state, session.policy.exits
        problem = f"`{action}` ran, but its steps do not apply, so the agent could run it again"
        elsewhere = f"move the session to {listing(exits, 'or')}, or " if exits else ""
        advice = f"{elsewhere}name its own state, `{state}`, to allow that"
        raise CallError(Cause.CHANGE_REFUSED, f"{problem}; {advice}")


def _find(work: Workspace, command: Release, progress: DecisionState) -> Hold:
    for hold in work.session.status.holds:
        if hold.hold_id == command.hold_id:
            return hold
    for act in progress.releases:
        if act.command.hold_id == command.hold_id:
            message = f"`{act.actor}` has already released it"
            raise CallError(Cause.ALREADY_RESOLVED, message, actor=act.actor)
    was_unknown = command.hold_id.endswith(HoldCause.UNKNOWN_OUTCOME) and progress.unknowns
    if was_unknown and progress.settlement and progress.settled:
        message = f"a report has already settled the outcome as {progress.settlement.outcome}"
        raise CallError(Cause.ALREADY_RESOLVED, message)
    raise no_such_hold(command)


def no_such_hold(command: Release) -> CallError:
    advice = "`statelatch holds` and ListHolds give the ids"
    return CallError(Cause.HOLD_NOT_FOUND, f"there is no hold `{command.hold_id}`; {advice}")


def _check(work: Workspace, command: Release, hold: Hold) -> None:
    problem = ""
    if hold.cause is HoldCause.UNKNOWN_OUTCOME and command.succeeded is None:
        problem = "nobody knows whether the action ran; say whether it succeeded or failed"
    elif hold.cause is not HoldCause.UNKNOWN_OUTCOME and (
        command.succeeded is not None or command.skip_steps
    ):
        problem = "this hold has no unknown outcome to settle; give no outcome"
    elif command.result_text is not None and not command.succeeded:
        problem = "only an outcome that succeeded has a result"
    elif command.state not in ("", work.session.status.state, *work.policy.exits):
        problem = f"`{command.state}` is not one of the policy's `exits`; "
        problem += suggest(command.state, work.policy.exits)
    if problem:
        raise CallError(Cause.INVALID_REQUEST, problem)

    if work.session.finished and command.state not in ("", work.session.status.state):
        raise CallError(Cause.CHANGE_REFUSED, "the session is finished; name no state")
    # Its settlement could move the session again, out of the state in which the person left it.
    unsettled = [grant.decision_id for grant in work.session.status.grants if not grant.lookup]
    others = (other for other in work.session.status.holds if other != hold)
    unsettled += [h.decision_id for h in others if h.cause is HoldCause.UNKNOWN_OUTCOME]
    if unsettled and command.state not in ("", work.session.status.state):
        message = f"decision {unsettled[0]} is not settled, so the session cannot move"
        raise CallError(Cause.CHANGE_REFUSED, f"{message}; settle that first, or name no state")
