"""A review's end: a person's answer, the host's claim, or its withdrawal."""

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Claim, Propose, Resolve
from statelatch_sidecar.domain.decision import Reason, Ticket
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine import breakers
from statelatch_sidecar.engine.grants import propose
from statelatch_sidecar.engine.ruling import Proposal
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.calls import read_call


def resolve(work: Workspace, command: Resolve, ticket: Ticket) -> bool:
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
        pending = work.session.status.pending
        pending = tuple(
            replace(p, approved=True) if p.decision_id == decision_id else p for p in pending
        )
        work.update(pending=pending)
        message = f"Approved. {command.comment}".strip()
        work.record(Kind.REVIEW, decision_id, action, message=message)
    else:
        breakers.count_strike(work, action, "", decision_id)
        comment = f" Their comment: {json_text(command.comment)}" if command.comment else ""
        message = f"A person rejected this call.{comment}"
        work.end_review(decision_id, Reason.REVIEW_REJECTED, message)
    return False


def withdraw(work: Workspace, ticket: Ticket) -> bool:
    """Return whether the review had already ended."""
    _require_review(ticket)
    if ticket.grant:
        message = "its grant has been claimed; report it, with `error` if it did not run"
        raise CallError(Cause.NOT_UNDER_REVIEW, message)
    if ticket.under_review:
        message = "The call was withdrawn."
        work.end_review(ticket.request.decision_id, Reason.REVIEW_WITHDRAWN, message)
    return not ticket.under_review


def claim(work: Workspace, command: Claim, ticket: Ticket) -> bool:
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
    [action] = (r.action for r in work.session.reviews if r.decision_id == command.decision_id)
    work.close(command.decision_id)
    # The approval rests on its facts, not on the whole session's fingerprint, and is a new turn.
    again = replace(request, expected_fingerprint="", turn_id="")
    call = read_call(work.policy, again, work.session.identity, action)
    propose(work, Proposal(again, call, approval=ticket))
    return False


def _require_review(ticket: Ticket) -> None:
    if ticket.review is None:
        message = f"decision {ticket.request.decision_id} was not a review"
        raise CallError(
            Cause.NOT_UNDER_REVIEW, f"{message}: its verdict is {ticket.decision.verdict}"
        )
