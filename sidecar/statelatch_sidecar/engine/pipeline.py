"""The stages that give a proposal its verdict. Nothing else gives or changes one.

The checks run in order until one rules, and they change nothing:

    check       refuses with                                                  and counts as
    runner      EXECUTE_REQUIRED NO_BACKEND                                   nothing
    can act     AGENT_PAUSED SESSION_HELD SESSION_FINISHED BUSY STALE_STATE   nothing
    parse       MALFORMED_OUTPUT FREE_TEXT                                    a correction
    whitelist   UNKNOWN_ACTION ACTION_NOT_ALLOWED                             a correction
    params      INVALID_PARAMS                                                a correction
    needs       MISSING_FACT                                                  a correction
    guards      GUARD_FAILED GUARD_ERROR                                      a strike

Needs and guards also refuse with BUSY when they read a locked cell, and with MISSING_FACT when they
read an unknown one. Then each adjustment may replace the ruling:

    shadow      allows what a check refused, unless the refusal is absolute
    approval    turns a claimed review into an allow, or into APPROVAL_STALE
    circuit     refuses with BACKEND_UNAVAILABLE while the backend's circuit is open
    breakers    counts the proposal, and denies it if that holds the session
"""

from collections.abc import Callable

from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Finding, Reason, Shadow, Verdict
from statelatch_sidecar.engine.approvals import apply_approval
from statelatch_sidecar.engine.breakers import apply_breakers
from statelatch_sidecar.engine.circuits import apply_circuit
from statelatch_sidecar.engine.rules import check_guards, check_needs
from statelatch_sidecar.engine.ruling import Proposal, Ruling, correction, denial
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy import advice
from statelatch_sidecar.policy.advice import WAIT_FOR_PERSON
from statelatch_sidecar.policy.problems import closest
from statelatch_sidecar.policy.shapes import Validation

Check = Callable[[Workspace, Proposal], Ruling | None]
Adjustment = Callable[[Workspace, Proposal, Ruling], Ruling]


def judge(work: Workspace, proposal: Proposal) -> Ruling:
    """Run the checks until one rules, then every adjustment."""
    work.heeds_locks = True
    for check in CHECKS:
        if ruling := check(work, proposal):
            break
    assert ruling, "the last check always rules"
    work.heeds_locks = False
    for adjust in ADJUSTMENTS:
        ruling = adjust(work, proposal, ruling)
    return ruling


def check_runner(_work: Workspace, proposal: Proposal) -> Ruling | None:
    """Refuse Propose for an action that has a backend, and Execute for an action that has none."""
    command, action = proposal.command, proposal.call.action
    if action is None or command.validate_only or proposal.ran:
        return None
    if command.execute and not action.binding:
        message = f"`{action.name}` has no backend; the host must use Propose."
        return denial(Reason.NO_BACKEND, "backend", message, absolute=True)
    if action.binding and not command.execute:
        message = f"`{action.name}` is run by the sidecar; the host must use Execute."
        return denial(Reason.EXECUTE_REQUIRED, "backend", message, absolute=True)
    return None


def check_can_act(work: Workspace, proposal: Proposal) -> Ruling | None:
    session, action = work.session, proposal.call.action
    if session.agent.paused:
        message = "The agent is paused."
        return denial(Reason.AGENT_PAUSED, "session", message, WAIT_FOR_PERSON, absolute=True)
    if session.holds:
        message = "The session is held for a person."
        return denial(Reason.SESSION_HELD, "session", message, WAIT_FOR_PERSON, absolute=True)
    lookup, pending = action is None or action.lookup, session.status.pending
    # A lookup competes only with lookups, and any other action only with the others.
    alike = pending and [other for other in pending if other.lookup == lookup]
    if len(alike) >= limits.OPEN_LOOKUPS:
        message = f"{limits.OPEN_LOOKUPS} calls are open, which is the limit."
        return denial(Reason.BUSY, "session", message, "Wait for their results.", absolute=True)
    if session.finished:
        message, next_step = "The session is finished.", "Make no more calls."
        closed = session.status.closed
        return denial(Reason.SESSION_FINISHED, "session", message, next_step, absolute=closed)
    if alike and not lookup:
        message = (
            f"`{alike[0].action}` is still {'under review' if alike[0].review else 'running'}."
        )
        next_step = "Wait for its outcome, then try again."
        return denial(Reason.BUSY, "session", message, next_step, out_of_turn=True)
    if proposal.command.expected_fingerprint not in ("", session.fingerprint):
        message = "The session has changed since this call was prepared."
        return denial(Reason.STALE_STATE, "session", message, "Look at it again first.")
    return None


def check_parse(work: Workspace, proposal: Proposal) -> Ruling | None:
    call, likely = proposal.call, proposal.command.likely_action
    if call.reason is None or call.reason is Reason.INVALID_PARAMS:
        return None
    policy, state = work.policy, work.session.status.state
    next_step = advice.allowed_now(policy, state)
    # A reload may have removed the action since the text was classified.
    if call.reason is Reason.FREE_TEXT and likely in policy.actions:
        next_step = f"{advice.if_meant(policy, state, likely)} {next_step}"
    return correction(call.reason, call.findings, next_step)


def check_whitelist(work: Workspace, proposal: Proposal) -> Ruling | None:
    call, policy, state = proposal.call, work.policy, work.session.status.state
    if call.name in policy.state(state).actions:
        return None
    permitted = advice.callable_actions(policy, state)
    if call.action:
        reason = Reason.ACTION_NOT_ALLOWED
        message = f"`{call.name}` is not allowed in the state `{state}`."
        hint = advice.way_to(policy, state, call.name)
    else:
        reason = Reason.UNKNOWN_ACTION
        name = Validation("action", guarded=policy.has_secrets).quote(call.name)
        message = f"There is no action `{name}`."
        hint = f"Did you mean `{match}`?" if (match := closest(call.name, permitted)) else ""
    finding = Finding("whitelist", message, expected=", ".join(permitted[: advice.LISTED_ACTIONS]))
    return correction(reason, (finding,), f"{hint} {advice.allowed_now(policy, state)}".lstrip())


def check_params(_work: Workspace, proposal: Proposal) -> Ruling | None:
    call = proposal.call
    if call.reason is None:
        return None
    return correction(call.reason, call.findings, f"Correct this, and call `{call.name}` again.")


def apply_shadow(work: Workspace, proposal: Proposal, ruling: Ruling) -> Ruling:
    call = proposal.call
    if not (call.shadow and call.runnable) or ruling.absolute:
        return ruling
    permitted = work.policy.state(work.session.status.state).actions
    return Ruling(
        Verdict.ALLOW,
        findings=tuple(replace(finding, shadow=True) for finding in ruling.findings),
        out_of_turn=ruling.out_of_turn or call.name not in permitted,
        shadow=ruling.shadow or (Shadow(ruling.verdict, ruling.reason) if ruling.reason else None),
        alerts=ruling.alerts,
        reserved=ruling.reserved,
    )


CHECKS: tuple[Check, ...] = (
    check_runner,
    check_can_act,
    check_parse,
    check_whitelist,
    check_params,
    check_needs,
    check_guards,
)
ADJUSTMENTS: tuple[Adjustment, ...] = (apply_shadow, apply_approval, apply_circuit, apply_breakers)
