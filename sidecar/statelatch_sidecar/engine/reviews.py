"""The host's end of a review: its claim, or its withdrawal."""

from msgspec import Struct
from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Claim, Propose
from statelatch_sidecar.domain.decision import DecisionState, Reason, Review, Verdict, with_params
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine.grants import judge_call, propose
from statelatch_sidecar.engine.ruling import Proposal
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.tool_calls import read_call


class Obstacle(Struct, frozen=True):
    """What would stop a review's action if it were approved and claimed now."""

    reason: Reason
    message: str
    # A claim that is refused for this reason leaves the approval standing.
    approval_kept: bool = False


_PAUSED = Obstacle(
    Reason.AGENT_PAUSED,
    "The agent is paused. The action can run only if it is resumed before the review expires.",
    approval_kept=True,
)
# The obstacles that may pass, by the cause of the claim's error.
_PASSING = {
    Cause.OVERLOADED: (Reason.BUSY, "Another call must end before the action can run."),
    Cause.BACKEND_UNAVAILABLE: (Reason.BACKEND_UNAVAILABLE, "The action's service is unavailable."),
}


def withdraw(work: Workspace, progress: DecisionState) -> bool:
    """End a review that the host no longer wants. Return whether it had already ended."""
    require_review(progress)
    if progress.grant:
        message = "its grant has been claimed; report it, with `error` if it did not run"
        raise CallError(Cause.NOT_UNDER_REVIEW, message)
    if progress.under_review:
        message = "The call was withdrawn."
        work.end_review(progress.request.decision_id, Reason.REVIEW_WITHDRAWN, message)
    return not progress.under_review


def claim(work: Workspace, command: Claim, progress: DecisionState) -> bool:
    """Check everything again, and grant what was approved. Return whether this is a repeat."""
    require_review(progress)
    request = progress.request
    assert isinstance(request, Propose)
    if request.execute != command.execute:
        right = "Execute, with `decision_id`" if request.execute else "ClaimGrant"
        raise CallError(Cause.NO_GRANT, f"`{progress.decision.action}` is claimed with {right}")
    if not (progress.under_review and progress.approved) or work.session.agent.paused:
        return progress.claim is not None
    propose(work, _claimed(work, progress))
    return False


def obstacle(work: Workspace, progress: DecisionState) -> Obstacle | None:
    """Find what would stop a review's claim, by trying it. The workspace must then be dropped."""
    if not progress.under_review:
        return None
    if problem := missing_shared_key(work):
        return Obstacle(Reason.MISSING_FACT, problem)
    work.reset(work.policy)
    was_paused = work.session.agent.paused
    # What a pause would hide may be worse than the pause.
    work.set(agent=replace(work.session.agent, paused=False))
    try:
        ruling = judge_call(work, replace(_claimed(work, progress), counts=False))
    except CallError as error:
        return _PAUSED if was_paused else Obstacle(*_PASSING[error.cause], approval_kept=True)
    if ruling.verdict is Verdict.DENY and ruling.reason:
        return Obstacle(ruling.reason, " ".join(finding.message for finding in ruling.findings))
    return _PAUSED if was_paused else None


def missing_shared_key(work: Workspace) -> str:
    """Name a shared entity that a reload has added, and for which the session has no key."""
    if missing := work.policy.shared_entities - work.session.identity.shared_keys.keys():
        return f"The session has no key for the shared entity `{min(missing)}`."
    return ""


def proposed_again(work: Workspace, progress: DecisionState, params_json: str) -> Propose:
    """Return the proposal behind a review, with other params."""
    again = with_params(_as_new_turn(progress), progress.decision, params_json)
    return replace(again, action=_action(work, progress))


def require_review(progress: DecisionState) -> Review:
    if progress.review is None:
        message = f"decision {progress.request.decision_id} was not a review"
        raise CallError(
            Cause.NOT_UNDER_REVIEW, f"{message}: its verdict is {progress.decision.verdict}"
        )
    return progress.review


def _claimed(work: Workspace, progress: DecisionState) -> Proposal:
    """Close a review, and return the call that it was about."""
    action, again = _action(work, progress), _as_new_turn(progress)
    if progress.original:
        again = proposed_again(work, progress, json_text(progress.decision.params))
    work.end_pending(again.decision_id)
    call = read_call(work.policy, again, work.session.identity, action)
    return Proposal(again, call, approval=progress)


def _as_new_turn(progress: DecisionState) -> Propose:
    """Return a review's proposal without its turn and fingerprint: an approval rests on facts."""
    assert isinstance(progress.request, Propose)
    return replace(progress.request, expected_fingerprint="", turn_id="")


def _action(work: Workspace, progress: DecisionState) -> str:
    """Return the present name of a review's action, which a policy may have renamed."""
    [action] = (
        r.action for r in work.session.reviews if r.decision_id == progress.request.decision_id
    )
    return action
