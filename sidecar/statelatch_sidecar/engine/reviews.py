"""A review's end: a person's answer, the host's claim, or its withdrawal."""

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Claim, Propose, Resolve
from statelatch_sidecar.domain.decision import DecisionState, Reason
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine import breakers
from statelatch_sidecar.engine.grants import propose
from statelatch_sidecar.engine.ruling import Proposal
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.calls import read_call


def resolve(work: Workspace, command: Resolve, progress: DecisionState) -> bool:
    """Return whether this is a repeat."""
    decision_id, action = command.decision_id, progress.decision.action
    _require_review(progress)
    if progress.answer:
        if progress.answer.command == command:
            return True
        actor, how = progress.answer.actor, "approved" if progress.approved else "rejected"
        raise CallError(Cause.ALREADY_RESOLVED, f"`{actor}` has already {how} it", actor=actor)
    if not progress.under_review:
        message = f"the review has already ended: {progress.decision.reason}"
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


def withdraw(work: Workspace, progress: DecisionState) -> bool:
    """Return whether the review had already ended."""
    _require_review(progress)
    if progress.grant:
        message = "its grant has been claimed; report it, with `error` if it did not run"
        raise CallError(Cause.NOT_UNDER_REVIEW, message)
    if progress.under_review:
        message = "The call was withdrawn."
        work.end_review(progress.request.decision_id, Reason.REVIEW_WITHDRAWN, message)
    return not progress.under_review


def claim(work: Workspace, command: Claim, progress: DecisionState) -> bool:
    """Check everything again, and grant what was approved. Return whether this is a repeat."""
    _require_review(progress)
    request = progress.request
    assert isinstance(request, Propose)
    if request.execute != command.execute:
        right = "Execute, with `decision_id`" if request.execute else "ClaimGrant"
        raise CallError(Cause.NO_GRANT, f"`{progress.decision.action}` is claimed with {right}")
    if not (progress.under_review and progress.approved):
        return progress.claim is not None

    # The session knows the action by its present name, if a policy has renamed it.
    [action] = (r.action for r in work.session.reviews if r.decision_id == command.decision_id)
    work.close(command.decision_id)
    # The approval rests on its facts, not on the whole session's fingerprint, and is a new turn.
    again = replace(request, expected_fingerprint="", turn_id="")
    call = read_call(work.policy, again, work.session.identity, action)
    propose(work, Proposal(again, call, approval=progress))
    return False


def _require_review(progress: DecisionState) -> None:
    if progress.review is None:
        message = f"decision {progress.request.decision_id} was not a review"
        raise CallError(
            Cause.NOT_UNDER_REVIEW, f"{message}: its verdict is {progress.decision.verdict}"
        )
