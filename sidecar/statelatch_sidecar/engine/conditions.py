"""Testing needs, guards and postconditions."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextvars import ContextVar

from msgspec import Struct
from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Effect, Finding, Reason
from statelatch_sidecar.engine.awaiting import AwaitingScope
from statelatch_sidecar.engine.origins import origin_problems
from statelatch_sidecar.engine.scope import CountsRunningCalls, Locked, Reads, Scope, Unknown
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import Rule

# For coverage: a callback for each rule that applied and had a value, and whether it was met.
RULE_OBSERVER: ContextVar[Callable[[Rule, bool], None] | None] = ContextVar("rules", default=None)


class UnmetCondition(Struct, frozen=True):
    """A condition that did not hold."""

    # GUARD_FAILED when it was false. GUARD_ERROR, MISSING_FACT or BUSY when it had no value.
    reason: Reason
    findings: tuple[Finding, ...]
    # The actions and events that could supply what it lacks.
    sources: tuple[str, ...] = ()
    reads: Reads = {}
    # None for a choice, and for the terms of a grant.
    rule: Rule | None = None


def reason_for(error: Exception) -> Reason:
    if isinstance(error, Locked):
        return Reason.BUSY
    return Reason.MISSING_FACT if isinstance(error, Unknown) else Reason.GUARD_ERROR


def check_rules(rules: Iterable[Rule], scope: Scope) -> list[UnmetCondition]:
    """Test every rule, and return those that are false or have no value."""
    failures, observe = [], RULE_OBSERVER.get()
    for rule in rules:
        outer, scope.reads = scope.reads, {}
        messages: dict[str, None] = {}
        error = None
        try:
            applied = _test(rule, scope, messages)
            # A review, like a pass, must not rest on a fact that has yet to be looked up.
            if rule.awaited and (rule.effect is Effect.REVIEW or not messages):
                _test(rule, AwaitingScope(scope, rule), {})
            if rule.counts_successes and scope.heeds_locks and not messages:
                _require_room(rule, scope)
            if observe and applied:
                observe(rule, not messages)
        except EvaluationError as raised:
            error = raised
            if observe and rule.awaited and isinstance(error, Unknown):
                observe(rule, False)
        if messages or error:
            failures.append(unmet(rule, scope, list(messages), error))
        outer.update(scope.reads)
        scope.reads = outer
    return failures


def unmet(rule: Rule, scope: Scope, messages: list[str], error: Exception | None) -> UnmetCondition:
    """Describe a rule that was false, with `messages`, or that had no value, with `error`."""
    reason, effect, sources = Reason.GUARD_FAILED, rule.effect, rule.sources
    # One element that fails is enough, whatever a later one would turn out to be.
    if error and not (messages and effect is Effect.DENY and isinstance(error, Locked | Unknown)):
        reason, sources = reason_for(error), getattr(error, "sources", ()) or sources
        only_warns = effect is Effect.WARN and reason is not Reason.GUARD_ERROR
        effect = Effect.WARN if only_warns else Effect.DENY
        messages.insert(0, f"The rule `{rule.name}` could not be checked: {error}.")
    terms = ("", rule.require.text, effect, rule.mode.shadows(scope.session.identity))
    findings = [Finding(rule.name, message, *terms) for message in messages[: limits.FINDINGS]]
    return UnmetCondition(reason, tuple(findings), sources, scope.reads, rule)


def _test(rule: Rule, scope: Scope, messages: dict[str, None]) -> bool:
    """Add a message for each element that fails the rule. Return whether the rule applied."""
    applied = False
    for _ in scope.each(rule.for_each) if rule.for_each else (None,):
        if rule.when is None or rule.when.holds(scope):
            applied = True
            if rule.origin:
                own = f"{rule.message.render(scope)} " if rule.message else ""
                messages |= dict.fromkeys(own + problem for problem in origin_problems(rule, scope))
            elif not rule.require.holds(scope):
                plain = f"The rule `{rule.name}` is not met: it requires `{rule.require.text}`."
                messages[rule.message.render(scope) if rule.message else plain] = None
    return applied


def _require_room(rule: Rule, scope: Scope) -> None:
    """Raise `Locked` if the rule would not pass once the session's open grants have succeeded."""
    status = scope.session.status
    if running := [grant.action for grant in status.grants]:
        counts = Counter(status.successes) + Counter(running)
        trial = Scope(replace(scope.session, status=replace(status, successes=counts)))
        trial.inputs, trial.retry_of = dict(scope.inputs), scope.retry_of
        messages: dict[str, None] = {}
        _test(rule, trial, messages)
        if messages:
            raise CountsRunningCalls
