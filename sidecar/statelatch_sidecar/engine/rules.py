"""The stages that apply an action's own rules: its needs and choices, then its guards."""

from statelatch_sidecar.domain.approvals import Approvers
from statelatch_sidecar.domain.decision import Effect, Finding, Reason, Shadow, Verdict
from statelatch_sidecar.engine.choices import check_choice
from statelatch_sidecar.engine.conditions import UnmetCondition, check_rules, reason_for
from statelatch_sidecar.engine.counters import check_counters
from statelatch_sidecar.engine.reservations import RESERVE_ERRORS, reserve
from statelatch_sidecar.engine.ruling import Proposal, Ruling, approval_advice, correction
from statelatch_sidecar.engine.scope import Locked, Reads, Scope, Unknown
from statelatch_sidecar.engine.steps import step_finding
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy import advice
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.defaults import with_defaults
from statelatch_sidecar.policy.model import Action

# When guards deny for several reasons, the decision gives the first of these.
_DENIALS = (Reason.GUARD_ERROR, Reason.GUARD_FAILED, Reason.BUSY, Reason.MISSING_FACT)
_FAULTS = (Reason.GUARD_ERROR, Reason.GUARD_FAILED)
# The same for needs. One need often cannot be checked until another is met, so errors come last.
_UNMET_NEEDS = (Reason.GUARD_FAILED, Reason.BUSY, Reason.MISSING_FACT, Reason.GUARD_ERROR)
_DENYING = (Effect.DENY, Effect.HOLD)
_WAIT = "Wait a moment, then try again."


def check_needs(scope: Scope, proposal: Proposal) -> Ruling | None:
    action = proposal.call.action
    assert action
    found = check_rules(action.needs, scope) if action.needs else []
    for choice in action.choices:
        params, _ = with_defaults(proposal.call.checked, action.defaults)
        found += filter(None, [check_choice(choice, params, scope)])
    for reason in _UNMET_NEEDS if found else ():
        if failures := [failure for failure in found if failure.reason is reason]:
            findings = tuple(finding for failure in failures for finding in failure.findings)
            if reason is Reason.BUSY:
                return Ruling(Verdict.DENY, reason, findings, _WAIT)
            return correction(Reason.MISSING_FACT, findings, _way_to_facts(action, failures, scope))
    return None


def check_guards(scope: Workspace, proposal: Proposal) -> Ruling:
    """Test the guards and counters. Unless they deny, work out what a grant would reserve."""
    action = proposal.call.action
    assert action
    failures = check_rules(action.guards, scope)
    is_denied = failures and any(_is_denial(failure) for failure in failures)
    # A counter is not asked about a call that is denied anyway.
    counted = check_counters(action, scope) if action.counters and not is_denied else []
    failures += counted
    enforced, reserved = [], None
    grounds: Reads = {}
    for failure in failures:
        if not failure.findings[0].shadow:
            enforced.append(failure)
            grounds |= failure.reads
    verdict, reason = _verdict(enforced)
    if verdict is not Verdict.DENY:
        read_by_rules, scope.reads = scope.reads, {}
        try:
            _require_terms(action, scope)
            scope.reads = grounds
            reserved = reserve(action, scope) if action.reserve else None
        except RESERVE_ERRORS as error:
            failures.append(_failure_of_terms(action, error))
            enforced.append(failures[-1])
            verdict, reason = _verdict(enforced)
        scope.reads = read_by_rules | grounds
    if not failures:
        return Ruling(verdict, reserved=reserved)

    findings: tuple[Finding, ...] = ()
    alerts: tuple[Finding, ...] = ()
    # A full counter is no fault of the model's, so its denial is no strike.
    is_full = any(f.reason is reason is Reason.GUARD_FAILED and _is_denial(f) for f in counted)
    strike = verdict is Verdict.DENY and reason in _FAULTS and not is_full
    for failure in failures:
        findings += failure.findings
        if failure.rule and failure.reason in _FAULTS:
            strike |= failure.rule.strike and not failure.findings[0].shadow
            alerts += failure.findings[:1] if failure.rule.alert else ()
    # The verdict if the guards that are in shadow mode were enforced too.
    would, would_reason = (verdict, reason) if enforced == failures else _verdict(failures)
    return Ruling(
        verdict,
        reason,
        findings,
        _next_step(action, verdict, reason, enforced, scope),
        correction=reason is Reason.MISSING_FACT,
        strike=strike,
        shadow=Shadow(would, would_reason) if would_reason and would is not verdict else None,
        alerts=alerts,
        approvers=_approvers(enforced),
        grounds=grounds,
        reserved=reserved,
    )


def _require_terms(action: Action, scope: Scope) -> None:
    """Raise `Locked` or `Unknown` unless a grant's lets, and a backend's inputs, are known."""
    for name, let in action.kept_lets.items():
        try:
            scope.let(name, let)
        except EvaluationError as error:
            # A lookup may be the way to learn the value. The steps report any other error.
            if isinstance(error, Locked) or (isinstance(error, Unknown) and not action.lookup):
                raise
    for site in scope.policy.sent_sites(action) if action.binding else ():
        scope.require_known(site, None)


def _failure_of_terms(action: Action, error: Exception) -> UnmetCondition:
    finding = step_finding(f"{action.name}.reserve", error)
    if isinstance(error, Locked | Unknown):
        finding = Finding("facts", f"`{action.name}` cannot run yet: {error}.")
    return UnmetCondition(reason_for(error), (finding,), getattr(error, "sources", ()))


def _verdict(failures: list[UnmetCondition]) -> tuple[Verdict, Reason | None]:
    """Deny outranks review, so nobody is asked to approve what could not run."""
    if not failures:
        return Verdict.ALLOW, None
    if reasons := [f.reason for f in failures if f.findings[0].effect in _DENYING]:
        return Verdict.DENY, min(reasons, key=_DENIALS.index)
    if any(failure.findings[0].effect is Effect.REVIEW for failure in failures):
        return Verdict.REVIEW, Reason.GUARD_FAILED
    return Verdict.ALLOW, None


def _approvers(failures: list[UnmetCondition]) -> dict[str, Approvers]:
    rules = (f.rule for f in failures if f.rule and f.findings[0].effect is Effect.REVIEW)
    return {rule.name: rule.approvers for rule in rules}


def _is_denial(failure: UnmetCondition) -> bool:
    return failure.findings[0].effect in _DENYING and not failure.findings[0].shadow


def _next_step(
    action: Action,
    verdict: Verdict,
    reason: Reason | None,
    failures: list[UnmetCondition],
    scope: Scope,
) -> str:
    if verdict is Verdict.ALLOW:
        return ""
    if verdict is Verdict.REVIEW:
        return approval_advice(action.name, _approvers(failures).values())
    if reason is Reason.BUSY:
        return _WAIT
    policy, state = scope.policy, scope.session.status.state
    blocking = [failure for failure in failures if failure.findings[0].effect in _DENYING]
    if reason is Reason.MISSING_FACT:
        return _way_to_facts(action, blocking, scope)
    sources = [f.sources or advice.events_behind(policy, f.reads) for f in blocking]
    if all(sources):
        return " ".join(dict.fromkeys(advice.way_to_supply(policy, state, s) for s in sources))
    next_step = "Do not repeat this call: change it, or tell the user what stands in the way."
    if all(any(failure.rule is c.rule for c in action.counters) for failure in blocking):
        next_step = "Tell the user so."
    return f"{next_step} {advice.allowed_now(policy, state)}"


def _way_to_facts(action: Action, failures: list[UnmetCondition], scope: Scope) -> str:
    """Tell the model how to get the facts that some unmet conditions lack."""
    policy, state = scope.policy, scope.session.status.state
    ways: dict[str, None] = {}
    for failure in failures:
        is_unknown = failure.reason is Reason.MISSING_FACT
        if sources := [
            name for name in failure.sources if not (is_unknown and name == action.name)
        ]:
            ways[advice.way_to_supply(policy, state, sources)] = None
        elif is_unknown:
            return "A person must correct that value first. Tell the user so."
    if not ways:
        return f"Settle that, then call `{action.name}` again."
    return " ".join([*ways, f"Then call `{action.name}` again."])
