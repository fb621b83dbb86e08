"""Applying an event: a fact that the host supplies and the model cannot."""

from statelatch_sidecar.domain.commands import USER_MESSAGE, SendEvent
from statelatch_sidecar.domain.decision import Effect, Finding, Reason, Verdict
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.values import ALL_SECRET, Json, Secrets
from statelatch_sidecar.engine import marks
from statelatch_sidecar.engine.seen import words_edit
from statelatch_sidecar.engine.steps import Effects, StepError, run_steps
from statelatch_sidecar.engine.view import SessionView
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.inputs import read_data, usable_data
from statelatch_sidecar.policy.model import Event, Policy
from statelatch_sidecar.policy.problems import listing, suggest
from statelatch_sidecar.policy.shapes import Validation


class _Refused(Exception):
    """An event that is denied."""

    def __init__(self, reason: Reason, *findings: Finding) -> None:
        self.reason = reason
        self.findings = findings


def send_event(work: Workspace, command: SendEvent) -> None:
    """Check an event, run its steps, and record the decision, which is a denial if either fails."""
    policy = work.policy
    event = policy.events.get(command.event)
    data: Json = None
    removed: tuple[str, ...] = ()
    reason = None
    try:
        event = _admit(work.session, command.event, event)
        (checked, findings), removed = read_data(policy, event, command)
        if findings:
            # The event happened, so what it would have written is no longer known.
            if (usable := usable_data(event, command)) is not None:
                work.inputs["data"] = usable
            marks.leave_gaps(work, event.steps, event.name)
            raise _Refused(Reason.INVALID_DATA, *findings)
        data = checked
        if event.name == USER_MESSAGE:
            work.add_user_message(data["text"])
            if policy.has_origins:
                work.keep(words_edit(work, data["text"]))
        findings = _apply(work, event, data, command.decision_id) if event.steps else ()
    except _Refused as refusal:
        reason, findings = refusal.reason, refusal.findings

    name = event.name if event else ""
    decision = work.decision(
        Verdict.DENY if reason else Verdict.ALLOW,
        reason,
        action=name,
        message=" ".join([finding.message for finding in findings]),
        findings=findings,
        params=data,
        removed=() if reason else removed,
        secrets=_secrets(policy, event) if event else (),
    )
    withhold = policy.has_secrets
    work.record(Kind.EVENT, command.decision_id, name, decision=decision, withhold=withhold)


def _secrets(policy: Policy, event: Event) -> Secrets:
    # A user's words have no type that could mark the code which they read out.
    unmarked = event.secret_inputs or (policy.has_secrets and event.name == USER_MESSAGE)
    return ALL_SECRET if unmarked else event.data.secrets


def _admit(session: SessionView, name: str, event: Event | None) -> Event:
    policy, state = session.policy, session.status.state
    if session.finished:
        raise _Refused(Reason.SESSION_FINISHED, Finding("session", "The session is finished."))
    if event is None:
        quoted = Validation("event", guarded=policy.has_secrets).quote(name)
        message = f"There is no event `{quoted}`; {suggest(name, policy.events)}"
        raise _Refused(Reason.UNKNOWN_EVENT, Finding("whitelist", message))
    if event.states is not None and state not in event.states:
        message = f"`{name}` is not allowed in the state `{state}`."
        finding = Finding("whitelist", message, expected=listing(event.states, "or"))
        raise _Refused(Reason.EVENT_NOT_ALLOWED, finding)
    return event


def _apply(work: Workspace, event: Event, data: Json, decision_id: str) -> tuple[Finding, ...]:
    work.inputs["data"] = event.data.decode(data)
    if _secrets(work.policy, event) == ALL_SECRET:
        work.secret_inputs = {"data"}
    effects = _run(work, event, may_move=True)
    warnings: tuple[Finding, ...] = ()
    if effects.state != work.session.status.state and (obstacle := _obstacle(work.session)):
        reason, why = obstacle
        if event.name != USER_MESSAGE:
            raise _Refused(reason, Finding("session", f"The state cannot change while {why}."))
        # A user's message is never turned away, so only the move is dropped.
        effects = _run(work, event, may_move=False)
        message = f"The state stays as it is while {why}."
        warnings = (Finding("session", message, effect=Effect.WARN),)
    effects.apply(work, decision_id, may_hold=not work.policy.mode.shadows(work.session.identity))
    return warnings


def _run(work: Workspace, event: Event, *, may_move: bool) -> Effects:
    try:
        return run_steps(event.steps, work, None, may_move=may_move)
    except StepError as error:
        message = f"The event `{event.name}` was not applied. {error.finding.message}"
        if unknown := marks.leave_gaps(work, event.steps, event.name):
            message += f" Unknown until written again: {listing(unknown)}."
        work.notice(Kind.ALERT, message)
        raise _Refused(Reason.STEP_FAILED, error.finding) from None


def _obstacle(session: SessionView) -> tuple[Reason, str] | None:
    """Say why the state cannot change now. A review is no obstacle: a change ends it."""
    for grant in session.status.grants:
        if not grant.lookup:
            return Reason.BUSY, f"`{grant.action}` is running"
    return (Reason.SESSION_HELD, "the session is held") if session.holds else None
