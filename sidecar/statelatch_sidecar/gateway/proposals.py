"""Asking the sidecar about a call, so that a call under review is asked about only once."""

import json
from typing import Any, NamedTuple
from uuid import uuid4

from statelatch import AsyncSession, Decision, Execution, SidecarError
from statelatch_sidecar.gateway.reviews import Request, Reviews


class Proposal(NamedTuple):
    session: AsyncSession
    turn_id: str
    action: str
    params: dict[str, Any]


class MayHaveRun(Exception):
    """The sidecar was asked to run the action itself, and did not say what came of it."""


class GrantLost(Exception):
    """The reply with the grant of this decision never arrived, so nothing has run."""


async def decide(proposal: Proposal, reviews: Reviews, *, execute: bool) -> Decision | Execution:
    """Raises `MayHaveRun`, `GrantLost` or `SidecarError`."""
    answer = await _ask_again(proposal, reviews)
    return await _ask_anew(proposal, reviews, execute=execute) if answer is None else answer


async def _ask_again(proposal: Proposal, reviews: Reviews) -> Decision | Execution | None:
    """What came of this very call's review, if it has one. The client claims an approval."""
    session_id = proposal.session.session_id
    for request in reviews.of(session_id, proposal.action):
        try:
            answer = await _ask(proposal, request)
        except SidecarError as error:
            if error.reason == "BODY_DROPPED":
                # Retention drops only a review that ended long ago, and its answer with it.
                reviews.remove(session_id, proposal.action, request)
            elif error.reason != "REQUEST_ID_REUSED":
                raise
            continue
        if _decision(answer).verdict != "review":
            reviews.remove(session_id, proposal.action, request)
        return answer
    return None


async def _ask_anew(proposal: Proposal, reviews: Reviews, *, execute: bool) -> Decision | Execution:
    request = Request(uuid4().hex, proposal.turn_id, execute)
    answer = await _ask(proposal, request)
    decision = _decision(answer)
    if decision.verdict == "review":
        reviews.add(proposal.session.session_id, proposal.action, request)
    elif decision.verdict == "allow" and decision.duplicate and not execute:
        # Nobody else knows this request id, so the duplicate answers the client's own retry.
        raise GrantLost(decision.decision_id)
    return answer


async def _ask(proposal: Proposal, request: Request) -> Decision | Execution:
    session, action = proposal.session, proposal.action
    # A call is the same one in whatever order the model writes its arguments.
    params = json.dumps(dict(sorted(proposal.params.items())), ensure_ascii=False)
    request_id, turn_id, execute = request
    if not execute:
        return await session.propose(action, params, request_id=request_id, turn_id=turn_id)
    try:
        return await session.execute(action, params, request_id=request_id, turn_id=turn_id)
    except SidecarError as error:
        if error.reason in ("REQUEST_ID_REUSED", "BODY_DROPPED", "BACKEND_UNAVAILABLE"):
            raise
        raise MayHaveRun from error


def _decision(answer: Decision | Execution) -> Decision:
    return answer if isinstance(answer, Decision) else answer.decision
