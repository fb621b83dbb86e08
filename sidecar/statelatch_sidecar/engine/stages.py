"""The stages that a proposal passes, in order. They read the session and change nothing.

stage       refuses with                                          and counts as
runner      EXECUTE_REQUIRED NO_BACKEND                           nothing
can act     AGENT_PAUSED SESSION_HELD SESSION_FINISHED BUSY STALE_STATE   nothing
parse       MALFORMED_OUTPUT FREE_TEXT                            a correction
whitelist   UNKNOWN_ACTION ACTION_NOT_ALLOWED                     a correction
params      INVALID_PARAMS                                        a correction
needs       MISSING_FACT                                          a correction
guards      GUARD_FAILED GUARD_ERROR                              a strike
"""

from dataclasses import dataclass, field

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.decision import Effect, Finding, Reason, Reservation, Shadow, Verdict
from statelatch_sidecar.engine import advice
from statelatch_sidecar.engine.calls import Call
from statelatch_sidecar.engine.conditions import Failure, check_choice, check_rule
from statelatch_sidecar.engine.draft import WAIT_FOR_PERSON, Draft
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import Reads, Scope
from statelatch_sidecar.engine.steps import StepError, reserve
from statelatch_sidecar.policy.model import Action
from statelatch_sidecar.policy.problems import closest
from statelatch_sidecar.policy.shapes import Reading


@dataclass
class Ruling:
    verdict: Verdict
    reason: Reason | None = None
    findings: tuple[Finding, ...] = ()
    way_on: str = ""
    correction: bool = False
    strike: bool = False
    # Not even shadow mode lets the call through.
    absolute: bool = False
    # What guards in shadow mode would have made of it.
    shadow: Shadow | None = None
    # The findings of guards that ask for an alert.
    alerts: tuple[Finding, ...] = ()
    # What the failed guards and the reservations read.
    grounds: Reads = field(default_factory=dict)
    # None when the stages stopped short of them.
    reserved: tuple[Edit, tuple[Reservation, ...]] | None = None


def judge(draft: Draft, command: Propose, call: Call, scope: Scope) -> Ruling:
    if refusal := (
        _right_runner(command, call)
        or _can_act(draft, command, call)
        or _parse(draft, command, call)
        or _whitelist(draft, call)
        or _params(call)
    ):
        return refusal
    assert call.action
    return _needs(call.action, call, scope) or _guards(call.action, scope, command.decision_id)


def unavailable(call: Call) -> Ruling:
    finding = Finding("backend", f"The service behind `{call.name}` is unavailable.")
    way_on = "Nothing was done. Tell the user, or try again later."
    return Ruling(Verdict.DENY, Reason.BACKEND_UNAVAILABLE, (finding,), way_on)


def _right_runner(command: Propose, call: Call) -> Ruling | None:
    """A bound action gets no grant that a host could report on. The mistake is the host's."""
    if call.action is None or command.validate_only or command.recorded:
        return None
    if command.execute == bool(call.action.binding):
        return None
    if command.execute:
        reason, message = Reason.NO_BACKEND, "has no backend; the host must use Propose"
    else:
        reason, message = (
            Reason.EXECUTE_REQUIRED,
            "is run by the sidecar; the host must use Execute",
        )
    return Ruling(
        Verdict.DENY, reason, (Finding("backend", f"`{call.name}` {message}."),), absolute=True
    )


def _can_act(draft: Draft, command: Propose, call: Call) -> Ruling | None:
    def stop(reason: Reason, message: str, way_on: str, *, absolute: bool) -> Ruling:
        return Ruling(
            Verdict.DENY, reason, (Finding("session", message),), way_on, absolute=absolute
        )

    pending = draft.status.pending
    if draft.agent.paused:
        message = "The agent is paused."
        return stop(Reason.AGENT_PAUSED, message, WAIT_FOR_PERSON, absolute=True)
    if draft.holds:
        message = "The session is held for a person."
        return stop(Reason.SESSION_HELD, message, WAIT_FOR_PERSON, absolute=True)
    lookup = call.action is None or call.action.lookup
    if sum(other.lookup == lookup for other in pending) >= limits.OPEN_LOOKUPS:
        message = f"{limits.OPEN_LOOKUPS} calls are open, which is the limit."
        return stop(Reason.BUSY, message, "Wait for their results.", absolute=True)
    if draft.finished:
        message, closed = "The session is finished.", draft.status.closed
        return stop(Reason.SESSION_FINISHED, message, "Make no more calls.", absolute=closed)
    if not lookup and (other := next((p for p in pending if not p.lookup), None)):
        message = f"`{other.action}` is still {'under review' if other.review else 'running'}."
        return stop(Reason.BUSY, message, "Wait for its outcome, then try again.", absolute=False)
    if command.expected_fingerprint not in ("", draft.fingerprint):
        message = "The session has changed since this call was prepared."
        return stop(Reason.STALE_STATE, message, "Look at it again first.", absolute=False)
    return None


def _correct(reason: Reason, findings: tuple[Finding, ...], way_on: str) -> Ruling:
    return Ruling(Verdict.DENY, reason, findings, way_on, correction=True)


def _parse(draft: Draft, command: Propose, call: Call) -> Ruling | None:
    if call.reason is None or call.reason is Reason.INVALID_PARAMS:
        return None
    policy, state = draft.policy, draft.status.state
    way_on = advice.allowed_now(policy, state)
    # A reload may have removed the action since the text was classified.
    if call.reason is Reason.FREE_TEXT and command.likely_action in policy.actions:
        way_on = f"{advice.if_meant(policy, state, command.likely_action)} {way_on}"
    return _correct(call.reason, call.findings, way_on)


def _whitelist(draft: Draft, call: Call) -> Ruling | None:
    policy, state = draft.policy, draft.status.state
    permitted = policy.state(state).actions
    if call.name in permitted:
        return None
    if call.action:
        reason = Reason.ACTION_NOT_ALLOWED
        message = f"`{call.name}` is not allowed in the state `{state}`."
        hint = advice.way_to(policy, state, call.name)
    else:
        reason = Reason.UNKNOWN_ACTION
        name = Reading("action", guarded=policy.has_secrets).quote(call.name)
        message = f"There is no action `{name}`."
        hint = f"Did you mean `{match}`?" if (match := closest(call.name, permitted)) else ""
    finding = Finding("whitelist", message, expected=", ".join(permitted))
    return _correct(reason, (finding,), f"{hint} {advice.allowed_now(policy, state)}".lstrip())


def _params(call: Call) -> Ruling | None:
    if call.reason is None:
        return None
    return _correct(call.reason, call.findings, f"Correct this, and call `{call.name}` again.")


def _needs(action: Action, call: Call, scope: Scope) -> Ruling | None:
    results = [check_rule(need, scope) for need in action.needs]
    results += [check_choice(choice, call.native, scope) for choice in action.choices]
    failures = [failure for failure in results if failure]
    if not failures:
        return None
    # One need often cannot be checked until another is met, and then only the other is of use.
    failures = [failure for failure in failures if not failure.errored] or failures
    state = scope.edit.state
    ways = [advice.way_to_supply(scope.policy, state, f.sources) for f in failures if f.sources]
    way_on = " ".join([*dict.fromkeys(ways), f"Then call `{action.name}` again."])
    findings = tuple(finding for failure in failures for finding in failure.findings)
    return _correct(
        Reason.MISSING_FACT,
        findings,
        way_on if ways else f"Settle that, then call `{action.name}` again.",
    )


def _guards(action: Action, scope: Scope, decision_id: str) -> Ruling:
    failed = [(guard, failure) for guard in action.guards if (failure := check_rule(guard, scope))]
    failures = [failure for _, failure in failed]
    enforced = [failure for failure in failures if not failure.findings[0].shadow]
    grounds = {place: site for failure in enforced for place, site in failure.reads.items()}

    reserved = None
    if action.reserve:
        with scope.noting() as reads:
            try:
                reserved = reserve(action, scope, decision_id)
            except StepError as error:
                # A guard that denies has the better explanation.
                if _outcome(enforced)[0] is not Verdict.DENY:
                    failures.append(Failure((error.finding,), True, (), {}))
                    enforced.append(failures[-1])
        grounds |= reads

    verdict, reason = _outcome(enforced)
    would, would_reason = _outcome(failures)
    return Ruling(
        verdict=verdict,
        reason=reason,
        findings=tuple(finding for failure in failures for finding in failure.findings),
        way_on=_after_guards(action, verdict, enforced, scope),
        strike=verdict is Verdict.DENY or any(g.strike and f in enforced for g, f in failed),
        shadow=Shadow(would, would_reason) if would_reason and would is not verdict else None,
        alerts=tuple(failure.findings[0] for guard, failure in failed if guard.alert),
        grounds=grounds,
        reserved=reserved,
    )


def _outcome(failures: list[Failure]) -> tuple[Verdict, Reason | None]:
    """Deny outranks review, so nobody is asked to approve what could not run."""
    if not failures:
        return Verdict.ALLOW, None
    effects = {finding.effect for failure in failures for finding in failure.findings}
    if any(failure.errored for failure in failures):
        return Verdict.DENY, Reason.GUARD_ERROR
    if effects & {Effect.DENY, Effect.HOLD}:
        return Verdict.DENY, Reason.GUARD_FAILED
    return (
        (Verdict.REVIEW, Reason.GUARD_FAILED) if Effect.REVIEW in effects else (Verdict.ALLOW, None)
    )


def _after_guards(action: Action, verdict: Verdict, failures: list[Failure], scope: Scope) -> str:
    if verdict is Verdict.ALLOW:
        return ""
    if verdict is Verdict.REVIEW:
        return f"A person must approve `{action.name}`. Do not call it again; tell the user so."
    policy, state = scope.policy, scope.edit.state
    blocking = [failure for failure in failures if _outcome([failure])[0] is Verdict.DENY]
    sources = [f.sources or advice.events_behind(policy, f.reads) for f in blocking]
    if all(sources):
        return " ".join(dict.fromkeys(advice.way_to_supply(policy, state, s) for s in sources))
    way_on = "Do not repeat this call: change it, or tell the user what stands in the way."
    return f"{way_on} {advice.allowed_now(policy, state)}"
