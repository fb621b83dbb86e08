"""A review's end: a person's answer, the host's claim, or its withdrawal."""

from dataclasses import replace

import msgspec

from statelatch_sidecar.domain.commands import Claim, Propose, Resolve
from statelatch_sidecar.domain.decision import Effect, Finding, Reason, Ticket, Verdict
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.values import canonical, json_text
from statelatch_sidecar.engine import breakers
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.engine.proposals import Proposal
from statelatch_sidecar.engine.stages import Ruling
from statelatch_sidecar.policy.problems import listing


def resolve(draft: Draft, command: Resolve, ticket: Ticket) -> bool:
    """Returns whether this is a repeat."""
    decision_id, action = command.decision_id, ticket.decision.action
    _require_review(ticket)
    if ticket.answer:
        if ticket.answer.command == command:
            return True
        actor, how = ticket.answer.actor, "approved" if ticket.approved else "rejected"
        raise CallError(Cause.ALREADY_RESOLVED, f"`{actor}` has already {how} it", actor=actor)
    if not ticket.under_review:
        message = f"the review has already ended: {ticket.decision.reason}"
        raise CallError(Cause.ALREADY_RESOLVED, message)

    if command.approve:
        pending = (
            msgspec.structs.replace(p, approved=True) if p.decision_id == decision_id else p
            for p in draft.status.pending
        )
        draft.update(pending=tuple(pending))
        draft.record(
            Kind.REVIEW, decision_id, action, message=f"Approved. {command.comment}".strip()
        )
    else:
        breakers.count_strike(draft, action, "", decision_id)
        comment = f" Their comment: {json_text(command.comment)}" if command.comment else ""
        draft.end_review(
            decision_id, Reason.REVIEW_REJECTED, f"A person rejected this call.{comment}"
        )
    return False


def withdraw(draft: Draft, ticket: Ticket) -> bool:
    """Returns whether the review had already ended."""
    _require_review(ticket)
    if ticket.grant:
        message = "its grant has been claimed; report it, with `error` if it did not run"
        raise CallError(Cause.NOT_UNDER_REVIEW, message)
    if ticket.under_review:
        draft.end_review(
            ticket.request.decision_id, Reason.REVIEW_WITHDRAWN, "The call was withdrawn."
        )
    return not ticket.under_review


def claim(draft: Draft, command: Claim, ticket: Ticket) -> bool:
    """Check everything again, and grant what was approved. Returns whether this is a repeat."""
    _require_review(ticket)
    request = ticket.request
    assert isinstance(request, Propose)
    if request.execute != command.execute:
        right = "Execute, with `decision_id`" if request.execute else "ClaimGrant"
        raise CallError(Cause.NO_GRANT, f"`{ticket.decision.action}` is claimed with {right}")
    if not (ticket.under_review and ticket.approved):
        return ticket.claim is not None

    # The session knows the action by its present name, if a policy has renamed it.
    [action] = (r.action for r in draft.reviews if r.decision_id == command.decision_id)
    draft.close(command.decision_id)
    # The approval rests on its facts, not on the whole session's fingerprint, and is a new turn.
    again = msgspec.structs.replace(request, expected_fingerprint="", turn_id="")
    proposal = Proposal(draft, again, action=action)
    ruling = replace(proposal.ruling, alerts=_new(proposal.ruling.alerts, ticket))
    if not ruling.absolute and (changed := _changes(ticket, proposal)):
        finding = Finding("review", f"The approval is void, because {listing(changed)} changed.")
        way_on = f"Call `{ticket.decision.action}` again if it is still wanted."
        proposal.ruling = Ruling(
            Verdict.DENY, Reason.APPROVAL_STALE, (finding,), way_on, alerts=ruling.alerts
        )
    elif ruling.verdict is Verdict.DENY:
        # The call was well made when it was proposed, so it is no correction.
        proposal.ruling = replace(ruling, correction=False)
    elif proposal.cannot_run:
        message = "the backend's circuit is open; the approval stands, so try again later"
        raise CallError(Cause.BACKEND_UNAVAILABLE, message)
    else:
        proposal.ruling = replace(
            ruling, verdict=Verdict.ALLOW, reason=None, way_on="", strike=False
        )
    proposal.count()
    proposal.conclude(Kind.CLAIM)
    return False


def _changes(ticket: Ticket, proposal: Proposal) -> list[str]:
    """What is no longer as the person saw it: a fact, the params, or the guards that object."""
    review, scope = ticket.review, proposal.scope
    assert review
    changed = [f.name for f in review.facts if canonical(scope.value_now(f)) != canonical(f.value)]
    if canonical(proposal.call.params) != canonical(ticket.decision.params):
        changed.append("params")
    shown = {fact.name for fact in review.facts if fact.key is None}
    changed += sorted({f"{name}.{field}" for name, field, _ in proposal.sent_to_backend()} - shown)
    if proposal.ruling.verdict is Verdict.REVIEW:
        asking = [f for f in proposal.ruling.findings if f.effect is Effect.REVIEW and not f.shadow]
        changed += [finding.rule for finding in _new(tuple(asking), ticket)]
    if review.policy_version != scope.policy.version and proposal.call.action:
        # Another policy can make other values of the same facts.
        timeless = {n: let for n, let in proposal.shown_lets().items() if "now" not in let.inputs}
        seen = {fact.name: fact.value for fact in review.lets}
        changed += [
            f.name for f in scope.let_facts(timeless) if seen.get(f.name, f.value) != f.value
        ]
    return list(dict.fromkeys(changed))


def _new(findings: tuple[Finding, ...], ticket: Ticket) -> tuple[Finding, ...]:
    """The findings of guards that had not failed when the review began."""
    seen = {(f.rule, f.expected, f.effect) for f in ticket.decision.findings if not f.shadow}
    return tuple(f for f in findings if (f.rule, f.expected, f.effect) not in seen)


def _require_review(ticket: Ticket) -> None:
    if ticket.review is None:
        message = f"decision {ticket.request.decision_id} was not a review"
        raise CallError(
            Cause.NOT_UNDER_REVIEW, f"{message}: its verdict is {ticket.decision.verdict}"
        )
