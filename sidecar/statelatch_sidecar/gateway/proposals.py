"""Asking the sidecar about a call, so that a call under review is asked about only once."""

import json
from typing import Any, NamedTuple
from uuid import uuid4

from statelatch import AsyncSession, Decision, Execution, SidecarError
from statelatch_sidecar.gateway.review_store import ReviewStore, SentRequest


class ToolProposal(NamedTuple):
    """A host's call, as the sidecar is asked about it."""

    session: AsyncSession
    turn_id: str
    action: str
    params: dict[str, Any]


class MayHaveRun(Exception):
    """The sidecar was asked to run the action itself, and did not say what came of it."""


class GrantLost(Exception):
    """The reply with a grant never arrived, so nothing has run. The text is the decision's id."""


async def decide(
    proposal: ToolProposal, reviews: ReviewStore, *, execute: bool
) -> Decision | Execution:
    """Return the sidecar's answer. Raises `MayHaveRun`, `GrantLost` or `SidecarError`."""
    answer = await _ask_again(proposal, reviews)
    return await _ask_anew(proposal, reviews, execute=execute) if answer is None else answer


def decision_in(answer: Decision | Execution) -> Decision:
    return answer if isinstance(answer, Decision) else answer.decision


async def _ask_again(proposal: ToolProposal, reviews: ReviewStore) -> Decision | Execution | None:
    """Return what came of this same call's review, if it has one, claiming an approval."""
    session_id = proposal.session.session_id
    for request in reviews.requests(session_id, proposal.action):
        try:
            answer = await _ask(proposal, request)
        except SidecarError as error:
            if error.reason == "BODY_DROPPED":
                # Retention drops only a review that ended long ago, and its answer with it.
                reviews.remove(session_id, proposal.action, request)
            elif error.reason != "REQUEST_ID_REUSED":
                raise
            continue
        # Each repeat of a request gets the grant, so only the gateway that removes it goes on.
        waiting = decision_in(answer).verdict == "review"
        if waiting or reviews.remove(session_id, proposal.action, request):
            return answer
    return None


async def _ask_anew(
    proposal: ToolProposal, reviews: ReviewStore, *, execute: bool
) -> Decision | Execution:
    request = SentRequest(uuid4().hex, proposal.turn_id, execute)
    answer = await _ask(proposal, request)
    decision = decision_in(answer)
    if decision.verdict == "review":
        reviews.add(proposal.session.session_id, proposal.action, request)
    elif decision.verdict == "allow" and decision.duplicate and not execute:
        # Nobody else knows this request id, so the duplicate answers the client's own retry.
        raise GrantLost(decision.decision_id)
    return answer


async def _ask(proposal: ToolProposal, request: SentRequest) -> Decision | Execution:
    session, action = proposal.session, proposal.action
    # A call is the same one in whatever order the model writes its arguments.
    params = json.dumps(proposal.params, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    request_id, turn_id, execute = request
    if not execute:
        return await session.propose(action, params, request_id=request_id, turn_id=turn_id)
    try:
        return await session.execute(action, params, request_id=request_id, turn_id=turn_id)
    except SidecarError as error:
        if error.reason in ("REQUEST_ID_REUSED", "BODY_DROPPED", "BACKEND_UNAVAILABLE"):
            raise
        raise MayHaveRun from error
