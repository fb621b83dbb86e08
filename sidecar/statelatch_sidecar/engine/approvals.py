"""What an approval covers, and the stage that holds a claim to it."""

from collections.abc import Iterable

from msgspec.structs import replace

from statelatch_sidecar.domain.approvals import ANY_REVIEWER, Approvers
from statelatch_sidecar.domain.decision import (
    DecisionState,
    Effect,
    Fact,
    Finding,
    Reason,
    Review,
    Verdict,
)
from statelatch_sidecar.domain.errors import overloaded
from statelatch_sidecar.domain.values import canonical
from statelatch_sidecar.engine.facts import let_facts, read_facts, value_now
from statelatch_sidecar.engine.ruling import Proposal, Ruling, denial
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.policy.expressions import Expression
from statelatch_sidecar.policy.model import Action
from statelatch_sidecar.policy.problems import listing

# These begin the name of a fact that is a counter's total, or the default of an absent param.
_COUNTER, _DEFAULT = "counter ", "default "


def review_of(scope: Scope, action: Action, ruling: Ruling) -> Review:
    """Return what a person is shown of a call, with the fields that its backend is sent."""
    policy, now_us = scope.policy, scope.session.now_us
    sent = {(site.name, site.field_name, None): site for site in policy.sent_sites(action)}
    scope.reads = ruling.grounds | sent
    let_facts(scope, action.lets)
    # The summary's reads join the facts, so an approval never outlasts the approved sentence.
    summary = action.summary.pieces(scope) if action.summary else ()
    failed = {finding.rule for finding in ruling.findings}
    totals = (
        Fact(_COUNTER + name, total) for name, total in scope.totals.items() if name in failed
    )
    defaults = (Fact(_DEFAULT + path, value) for path, value in scope.used_defaults.items())
    facts = (*read_facts(scope, scope.reads), *totals, *defaults)
    lets = let_facts(scope, _shown_lets(action, ruling))
    expire_us = now_us + policy.limits.review_timeout_us
    approvers = _stored(ruling.approvers.values())
    return Review(policy.version, now_us, expire_us, facts, lets, approvers, summary=summary)


def review_after_edit(
    scope: Scope, action: Action, ruling: Ruling, progress: DecisionState
) -> Review:
    """Return a review's next version. It keeps the earlier approvers, so no edit avoids them."""
    earlier = progress.review
    assert earlier
    review = replace(
        review_of(scope, action, ruling),
        time_us=earlier.time_us,
        expire_us=earlier.expire_us,
        approvers=_stored((*earlier.required, *ruling.approvers.values())),
        version=earlier.version + 1,
    )
    return replace(review, unseen=_unseen_by_editor(review, ruling, progress))


def apply_approval(scope: Scope, proposal: Proposal, ruling: Ruling) -> Ruling:
    """Allow a claimed review, unless a check denies it or what was approved has changed."""
    progress = proposal.approval
    if progress is None:
        return ruling
    # The call was well made when it was proposed, so it is no correction now.
    ruling = replace(ruling, alerts=new_findings(ruling.alerts, progress), correction=False)
    if ruling.absolute:
        return ruling
    if changed := _changes(scope, proposal, ruling, progress):
        message = f"The approval is void, because {listing(changed)} changed."
        next_step = f"Call `{progress.decision.action}` again if it is still wanted."
        stale = denial(Reason.APPROVAL_STALE, "review", message, next_step)
        return replace(stale, alerts=ruling.alerts)
    if ruling.reason is Reason.BUSY and not ruling.out_of_turn:
        raise overloaded("the approval stands, but another call may change what its rules read")
    if ruling.verdict is Verdict.DENY:
        return ruling
    assert progress.review
    note = progress.review.edit_note or "A person approved this call."
    return replace(ruling, verdict=Verdict.ALLOW, reason=None, next_step=note, strike=False)


def changed_facts(scope: Scope, review: Review) -> list[str]:
    """Return the names of the facts that are no longer as a review read them from the session."""
    read = (fact for fact in review.facts if not fact.name.startswith(_DEFAULT))
    return list(dict.fromkeys(fact.name for fact in read if _has_changed(scope, fact)))


def _unseen_by_editor(
    review: Review, ruling: Ruling, progress: DecisionState
) -> tuple[Approvers, ...]:
    """Return the approvers for whom an edit is no approval: it asks more than its editor saw."""
    earlier = progress.review
    assert earlier
    places = {(fact.name, fact.key) for fact in earlier.facts}
    has_new_facts = any((fact.name, fact.key) not in places for fact in review.facts)
    if has_new_facts or review.policy_version != earlier.policy_version:
        return review.required
    shown = (progress.decision, progress.original or progress.decision)
    seen = {finding.rule for decision in shown for finding in decision.findings}
    return tuple(dict.fromkeys(a for rule, a in ruling.approvers.items() if rule not in seen))


def _stored(approvers: Iterable[Approvers]) -> tuple[Approvers, ...]:
    """Return approvers as a `Review` keeps them: each once, and none for any one reviewer."""
    distinct = tuple(dict.fromkeys(approvers))
    return () if distinct == (ANY_REVIEWER,) else distinct


def _changes(
    scope: Scope, proposal: Proposal, ruling: Ruling, progress: DecisionState
) -> list[str]:
    """What is no longer as the person saw it: a fact, the params, or the guards that object."""
    review, action = progress.review, proposal.call.action
    assert review
    changed = changed_facts(scope, review)
    if canonical(proposal.call.params) != canonical(progress.decision.params):
        changed.append("params")
    shown = {fact.name for fact in review.facts if fact.key is None}
    changed += _changed_defaults(scope, review)
    if action:
        changed += sorted({site.path for site in scope.policy.sent_sites(action)} - shown)
    if ruling.verdict is Verdict.REVIEW:
        asking = tuple(f for f in ruling.findings if f.effect is Effect.REVIEW and not f.shadow)
        changed += [finding.rule for finding in new_findings(asking, progress)]
        changed += [rule for rule, a in ruling.approvers.items() if a not in review.required]
    if action and review.policy_version != scope.policy.version:
        # Another policy can make other values of the same facts.
        lets = {n: let for n, let in _shown_lets(action, ruling).items() if "now" not in let.inputs}
        seen = {fact.name: fact.value for fact in review.lets}
        changed += [f.name for f in let_facts(scope, lets) if seen.get(f.name, f.value) != f.value]
    return list(dict.fromkeys(changed))


def _changed_defaults(scope: Scope, review: Review) -> list[str]:
    """Return the defaults that the call would now take, or no longer take, unlike its review."""
    shown = {(f.name, canonical(f.value)) for f in review.facts if f.name.startswith(_DEFAULT)}
    used = {(_DEFAULT + path, canonical(value)) for path, value in scope.used_defaults.items()}
    return sorted(name for name, _ in shown ^ used)


def _has_changed(scope: Scope, fact: Fact) -> bool:
    if fact.name.startswith(_COUNTER):
        # A window that rolls only makes room, which takes nothing from what the person approved.
        return bool(scope.totals.get(fact.name.removeprefix(_COUNTER), 0) > fact.value)
    return canonical(value_now(scope, fact)) != canonical(fact.value)


def _shown_lets(action: Action, ruling: Ruling) -> dict[str, Expression]:
    """The action's lets, and those of its summary and of the guards that ask for a review."""
    asking = {finding.rule for finding in ruling.findings if finding.effect is Effect.REVIEW}
    guards = (guard for guard in action.guards if guard.name in asking)
    used = [guard.require for guard in guards]
    used += action.summary.expressions if action.summary else ()
    theirs = {name: let for expression in used for name, let in expression.lets.items()}
    return dict(sorted({**action.lets, **theirs}.items()))


def new_findings(findings: tuple[Finding, ...], progress: DecisionState) -> tuple[Finding, ...]:
    """The findings of guards that had not failed when the review began."""
    seen = {(f.rule, f.expected, f.effect) for f in progress.decision.findings if not f.shadow}
    return tuple(f for f in findings if (f.rule, f.expected, f.effect) not in seen)
