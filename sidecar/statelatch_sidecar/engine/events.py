"""Applying an event: a fact that the host supplies and the model cannot."""

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import USER_MESSAGE, SendEvent
from statelatch_sidecar.domain.decision import Effect, Finding, Reason, Verdict
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.values import ALL_SECRET, Json, Secrets
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.inputs import Checked, InputError, check, too_large, unpack
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.steps import Effects, StepError, run_steps
from statelatch_sidecar.formats.strict_json import JsonError, parse_json
from statelatch_sidecar.policy.model import Event, Policy
from statelatch_sidecar.policy.problems import listing, suggest
from statelatch_sidecar.policy.shapes import Reading


class _Refused(Exception):
    def __init__(self, reason: Reason, *findings: Finding) -> None:
        self.reason = reason
        self.findings = findings


def send_event(draft: Draft, command: SendEvent) -> None:
    policy = draft.policy
    event = policy.events.get(command.event)
    data: Json = None
    reason = None
    try:
        event = _admit(draft, command.event, event)
        data, native, _ = _data(policy, event, command)
        if event.name == USER_MESSAGE:
            draft.hear(data["text"], limits.USER_MESSAGES)
        findings = _apply(draft, event, native, command.decision_id)
    except _Refused as refusal:
        reason, findings = refusal.reason, refusal.findings

    name = event.name if event else ""
    decision = draft.decision(
        Verdict.DENY if reason else Verdict.ALLOW,
        reason,
        action=name,
        message=" ".join(finding.message for finding in findings),
        findings=findings,
        params=data,
        secrets=_secrets(policy, event) if event else (),
    )
    draft.record(
        Kind.EVENT, command.decision_id, name, decision=decision, withhold=policy.has_secrets
    )


def _secrets(policy: Policy, event: Event) -> Secrets:
    # A user's words have no type that could mark the code which they read out.
    unmarked = event.secret_inputs or (policy.has_secrets and event.name == USER_MESSAGE)
    return ALL_SECRET if unmarked else event.data.secrets


def _admit(draft: Draft, name: str, event: Event | None) -> Event:
    state = draft.status.state
    if draft.finished:
        raise _Refused(Reason.SESSION_FINISHED, Finding("session", "The session is finished."))
    if event is None:
        quoted = Reading("event", guarded=draft.policy.has_secrets).quote(name)
        message = f"There is no event `{quoted}`; {suggest(name, draft.policy.events)}"
        raise _Refused(Reason.UNKNOWN_EVENT, Finding("whitelist", message))
    if event.states is not None and state not in event.states:
        message = f"`{name}` is not allowed in the state `{state}`."
        finding = Finding("whitelist", message, expected=listing(event.states, "or"))
        raise _Refused(Reason.EVENT_NOT_ALLOWED, finding)
    return event


def _data(policy: Policy, event: Event, command: SendEvent) -> Checked:
    try:
        if command.oversize_bytes:
            raise too_large(command.oversize_bytes, limits.EVENT_BYTES)
        if command.packed:
            value = unpack(command.packed, event.data)
        else:
            value = parse_json(command.data_json or "{}", replace_unsafe=event.name == USER_MESSAGE)
        if not isinstance(value, dict):
            raise InputError("it is not a JSON object")
    except (JsonError, InputError) as error:
        finding = Finding("data", f"The event's data is refused: {error}.")
        raise _Refused(Reason.INVALID_DATA, finding) from None
    checked = check(policy, event.data, value, Reading("data", guarded=policy.has_secrets))
    if checked.findings:
        raise _Refused(Reason.INVALID_DATA, *checked.findings)
    return checked


def _apply(draft: Draft, event: Event, data: object, decision_id: str) -> tuple[Finding, ...]:
    effects = _run(draft, event, data, may_move=True)
    warnings: tuple[Finding, ...] = ()
    if effects.moves and (obstacle := _obstacle(draft)):
        reason, why = obstacle
        if event.name != USER_MESSAGE:
            raise _Refused(reason, Finding("session", f"The state cannot change while {why}."))
        # A user's message is never turned away, so only the move is dropped.
        effects = _run(draft, event, data, may_move=False)
        warnings = (
            Finding("session", f"The state stays as it is while {why}.", effect=Effect.WARN),
        )
    effects.apply(decision_id, may_hold=not draft.policy.mode.shadows(draft.identity))
    return warnings


def _run(draft: Draft, event: Event, data: object, *, may_move: bool) -> Effects:
    secret = _secrets(draft.policy, event) == ALL_SECRET
    scope = Scope(
        Edit(draft, draft.policy), secret_inputs={"data"} if secret else frozenset(), data=data
    )
    try:
        return run_steps(event.steps, scope, may_move=may_move)
    except StepError as error:
        draft.alert(f"The event `{event.name}` was not applied. {error.finding.message}")
        raise _Refused(Reason.STEP_FAILED, error.finding) from None


def _obstacle(draft: Draft) -> tuple[Reason, str] | None:
    """What stops the state from changing. A review does not: it ends instead."""
    for pending in draft.status.pending:
        if not (pending.lookup or pending.review):
            return Reason.BUSY, f"`{pending.action}` is running"
    return (Reason.SESSION_HELD, "the session is held") if draft.holds else None
