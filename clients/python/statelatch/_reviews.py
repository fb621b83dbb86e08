"""A review from the host's side: wait for a person's answer and claim it, or withdraw."""

import time
from typing import Any

from statelatch import _decisions as decisions
from statelatch import _user_reviews as user_reviews
from statelatch._decisions import Decision
from statelatch._errors import SidecarError
from statelatch._payloads import new_id
from statelatch._transport import LONGEST_WAIT_S, Transport
from statelatch._user_reviews import AskUser
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import decision_pb2
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE

# While the user leaves a review open, no claim can tell when it is edited, so the client looks.
_EDIT_POLL_S = 2


def check_wait(wait_s: float) -> float:
    """Return `wait_s`, or raise `ValueError` if it is no length of time."""
    if not 0 <= wait_s < float("inf"):
        raise ValueError(f"wait_s must be a finite number of seconds from 0 up, not {wait_s}")
    return wait_s


def is_worth_claiming(
    decision: decision_pb2.Decision, wait_s: float, ask_user: AskUser | None
) -> bool:
    """Return whether a claim could get a grant. A repeat may find its review approved already."""
    if decision.verdict != decision_pb2.VERDICT_REVIEW:
        return False
    return wait_s > 0 or decision.approved or (decision.awaits_user and ask_user is not None)


async def claim(
    transport: Transport, decision_id: str, wait_s: float, ask_user: AskUser | None
) -> Decision:
    """Claim a review's grant. It goes to one request id, which only this call knows."""
    request = pb.ClaimGrantRequest(decision_id=decision_id, request_id=new_id())
    reply = await until_answered(transport, "ClaimGrant", request, wait_s, ask_user)
    return decisions.with_grant(reply.decision, own=True)


async def until_answered(
    transport: Transport,
    method: str,
    request: pb.ClaimGrantRequest | pb.ExecuteRequest,
    wait_s: float,
    ask_user: AskUser | None,
) -> Any:
    """Claim until the review ends or `wait_s` is up. One call waits for at most an hour.

    The user is asked once about each version that awaits them. Their time is not part of `wait_s`.
    """
    end = time.monotonic() + check_wait(wait_s)
    asked_version, left_open = 0, False
    while True:
        request.asks_user = ask_user is not None and not left_open
        longest_s = _EDIT_POLL_S if left_open else LONGEST_WAIT_S
        reply = await transport.call(method, request, wait_until=end, longest_wait_s=longest_s)
        decision, left_open = reply.decision, False
        if decision.verdict != decision_pb2.VERDICT_REVIEW:
            return reply
        if ask_user is not None and decision.awaits_user:
            review = await user_reviews.get(transport, decision.session_id, decision.decision_id)
            left_open = review.version == asked_version
            if not left_open:
                asked_version, began = review.version, time.monotonic()
                await user_reviews.ask(transport, review, ask_user)
                end += time.monotonic() - began
                continue
        if time.monotonic() >= end:
            return reply


async def reviewed_requests(transport: Transport, session_id: str, known: str | None) -> list[str]:
    """Return the request ids of the open reviews, and of the review `known` if it was refused."""
    request = pb.GetSessionRequest(session_id=session_id, entity_view=ENTITY_VIEW_NONE)
    session = (await transport.call("GetSession", request)).session
    found = []
    for decision_id in dict.fromkeys(filter(None, [*session.open_decision_ids, known])):
        try:
            asked = pb.GetDecisionRequest(decision_id=decision_id)
            found.append((await transport.call("GetDecision", asked)).decision)
        except SidecarError as error:
            if error.reason != "DECISION_NOT_FOUND":
                raise
    return [each.request_id for each in found if each.verdict != decision_pb2.VERDICT_ALLOW]


async def withdraw(transport: Transport, decision_id: str) -> Decision:
    request = pb.WithdrawRequest(decision_id=decision_id)
    reply: pb.WithdrawResponse = await transport.call("Withdraw", request)
    return decisions.without_grant(reply.decision)


async def withdraw_if_open(transport: Transport, decision_id: str) -> None:
    """Withdraw a review, unless it has given its grant or the sidecar no longer has it."""
    try:
        await withdraw(transport, decision_id)
    except SidecarError as error:
        if error.reason not in ("NOT_UNDER_REVIEW", "DECISION_NOT_FOUND"):
            raise
