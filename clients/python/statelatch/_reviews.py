"""A review from the host's side: wait for a person's answer and claim it, or withdraw."""

import time
from typing import Any

from statelatch import _decisions as decisions
from statelatch._decisions import Decision
from statelatch._errors import SidecarError
from statelatch._payloads import new_id
from statelatch._transport import Transport
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import decision_pb2


def check_wait(wait_s: float) -> float:
    """Return `wait_s`, or raise `ValueError` if it is no length of time."""
    if not 0 <= wait_s < float("inf"):
        raise ValueError(f"wait_s must be a finite number of seconds from 0 up, not {wait_s}")
    return wait_s


def is_worth_claiming(decision: decision_pb2.Decision, wait_s: float) -> bool:
    """Return whether a claim could get a grant. A repeat may find its review approved already."""
    return decision.verdict == decision_pb2.VERDICT_REVIEW and (wait_s > 0 or decision.approved)


async def claim(transport: Transport, decision_id: str, wait_s: float) -> Decision:
    """Claim a review's grant. It goes to one request id, which only this call knows."""
    request = pb.ClaimGrantRequest(decision_id=decision_id, request_id=new_id())
    reply: pb.ClaimGrantResponse = await until_answered(transport, "ClaimGrant", request, wait_s)
    return decisions.with_grant(reply.decision, own=True)


async def until_answered(
    transport: Transport,
    method: str,
    request: pb.ClaimGrantRequest | pb.ExecuteRequest,
    wait_s: float,
) -> Any:
    """Call until a reviewer answers or `wait_s` is up. One call waits for at most an hour."""
    end = time.monotonic() + check_wait(wait_s)
    while True:
        reply = await transport.call(method, request, wait_until=end)
        if reply.decision.verdict != decision_pb2.VERDICT_REVIEW or time.monotonic() >= end:
            return reply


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
