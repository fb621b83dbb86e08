"""The stages that apply an action's own rules: its needs and choices, then its guards."""

from collections.abc import Iterable

from statelatch_sidecar.domain.decision import Effect, Finding, Reason, Shadow, Verdict
from statelatch_sidecar.engine.choices import check_choice
from statelatch_sidecar.engine.conditions import Failure, check_rule, reason_for
from statelatch_sidecar.engine.reservations import RESERVE_ERRORS, reserve
from statelatch_sidecar.engine.ruling import Proposal, Ruling, correction
from statelatch_sidecar.engine.scope import Busy, Scope, Unknown
from statelatch_sidecar.engine.steps import step_finding
from statelatch_sidecar.policy import advice
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import Action

# When guards deny for several reasons, the decision gives the first of these.
_DENIALS = (Reason.GUARD_ERROR, Reason.GUARD_FAILED, Reason.BUSY, Reason.MISSING_FACT)
_WAIT = "Wait a moment, then try again."


def check_needs(scope: Scope, proposal: Proposal) -> Ruling | None:
    action = proposal.call.action
    assert action
    if not (action.needs or action.choices):
        return None
    results = [check_rule(need, scope) for need in action.needs]
    results += [check_choice(choice, proposal.call.checked, scope) for choice in action.choices]
    # One need often cannot be checked until another is met, and then only the other is of use.
    for reason in (Reason.GUARD_FAILED, Reason.BUSY, Reason.MISSING_FACT, Reason.GUARD_ERROR):
        if failures := [failure for failure in results if failure and failure.reason is reason]:
            if reason is Reason.BUSY:
                return Ruling(Verdict.DENY, reason, _findings(failures), _WAIT)
            next_step = _way_to_facts(action, failures, scope)
            return correction(Reason.MISSING_FACT, _findings(failures), next_step)
    return None


def check_guards(scope: Scope, proposal: Proposal) -> Ruling | None:
    """Apply every guard, and work out the reservations and the lets that a grant would keep."""
    action = proposal.call.action
    assert action
    failed = [(guard, failure) for guard in action.guards if (failure := check_rule(guard, scope))]
    if not (failed or action.reserve or action.kept_lets or action.binding):
        return None
    failures = [failure for _, failure in failed]
    enforced = [failure for failure in failures if not failure.findings[0].shadow]
    grounds = {place: site for failure in enforced for place, site in failure.reads.items()}

    read_by_rules, reserved = scope.reads, None
    try:
        scope.reads = {}
        _require_terms(action, scope)
        scope.reads = grounds
        reserved = reserve(action, scope) if action.reserve else None
    except RESERVE_ERRORS as error:
        # A guard that denies has the better explanation.
        if _verdict(enforced)[0] is not Verdict.DENY:
            enforced.append(_failure_of_terms(action, error))
            failures.append(enforced[-1])
    scope.reads = read_by_rules | grounds

    verdict, reason = _verdict(enforced)
    would, would_reason = _verdict(failures)
    false = [(guard, failure) for guard, failure in failed if failure.reason in _DENIALS[:2]]
    return Ruling(
        verdict,
        reason,
        _findings(failures),
        _next_step(action, verdict, reason, enforced, scope),
        correction=reason is Reason.MISSING_FACT,
        strike=(verdict is Verdict.DENY and reason in _DENIALS[:2])
        or any(guard.strike and failure in enforced for guard, failure in false),
        shadow=Shadow(would, would_reason) if would_reason and would is not verdict else None,
        alerts=tuple(failure.findings[0] for guard, failure in false if guard.alert),
        grounds=grounds,
        reserved=reserved,
    )


def _require_terms(action: Action, scope: Scope) -> None:
    """Raise unless all is known that a grant would fix: its lets, and what a backend is sent."""
    for name, let in action.kept_lets.items():
        try:
            scope.let(name, let)
        except EvaluationError as error:
            # A lookup may be the way to learn the value, and any other error is its steps' to tell.
            if isinstance(error, Busy) or (isinstance(error, Unknown) and not action.lookup):
                raise
    for site in scope.policy.sent_sites(action):
        scope.require_known(site, None)


def _failure_of_terms(action: Action, error: Exception) -> Failure:
    finding = step_finding(f"{action.name}.reserve", error)
    if isinstance(error, Busy | Unknown):
        finding = Finding("facts", f"`{action.name}` cannot run yet: {error}.")
    return Failure(reason_for(error), (finding,), getattr(error, "sources", ()))


def _verdict(failures: list[Failure]) -> tuple[Verdict, Reason | None]:
    """Deny outranks review, so nobody is asked to approve what could not run."""
    if not failures:
        return Verdict.ALLOW, None
    if reasons := [failure.reason for failure in failures if _denies(failure)]:
        return Verdict.DENY, min(reasons, key=_DENIALS.index)
    if any(failure.findings[0].effect is Effect.REVIEW for failure in failures):
        return Verdict.REVIEW, Reason.GUARD_FAILED
    return Verdict.ALLOW, None


def _denies(failure: Failure) -> bool:
    return failure.findings[0].effect in (Effect.DENY, Effect.HOLD)


def _findings(failures: Iterable[Failure]) -> tuple[Finding, ...]:
    return sum([failure.findings for failure in failures], ())


def _next_step(
    action: Action, verdict: Verdict, reason: Reason | None, failures: list[Failure], scope: Scope
) -> str:
    if verdict is Verdict.ALLOW:
        return ""
    if verdict is Verdict.REVIEW:
        return f"A person must approve `{action.name}`. Do not call it again; tell the user so."
    if reason is Reason.BUSY:
        return _WAIT
    policy, state = scope.policy, scope.session.status.state
    blocking = [failure for failure in failures if _denies(failure)]
    if reason is Reason.MISSING_FACT:
        return _way_to_facts(action, blocking, scope)
    sources = [f.sources or advice.events_behind(policy, f.reads) for f in blocking]
    if all(sources):
        return " ".join(dict.fromkeys(advice.way_to_supply(policy, state, s) for s in sources))
    next_step = "Do not repeat this call: change it, or tell the user what stands in the way."
    return f"{next_step} {advice.allowed_now(policy, state)}"


def _way_to_facts(action: Action, failures: list[Failure], scope: Scope) -> str:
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
