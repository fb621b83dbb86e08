"""A review from the host's side: wait for a person's answer and claim it, or withdraw."""

import time
from typing import Any

from statelatch import _decisions as decisions
from statelatch._decisions import Decision
from statelatch._payloads import new_id
from statelatch._transport import Transport
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import decision_pb2


def check(wait_s: float) -> float:
    if not 0 <= wait_s < float("inf"):
        raise ValueError(f"wait_s must be a finite number of seconds from 0 up, not {wait_s}")
    return wait_s


def is_worth_claiming(decision: decision_pb2.Decision, wait_s: float) -> bool:
    """A repeated proposal may find its review approved, and then need not wait."""
    return decision.verdict == decision_pb2.VERDICT_REVIEW and (wait_s > 0 or decision.approved)


async def claim(transport: Transport, decision_id: str, wait_s: float) -> Decision:
    """The sidecar gives the grant to one request id, and nobody else knows this one."""
    request = pb.ClaimGrantRequest(decision_id=decision_id, request_id=new_id())
    reply: pb.ClaimGrantResponse = await until_answered(transport, "ClaimGrant", request, wait_s)
    return decisions.with_grant(reply.decision, own=True)


async def until_answered(
    transport: Transport,
    method: str,
    request: pb.ClaimGrantRequest | pb.ExecuteRequest,
    wait_s: float,
) -> Any:
    """The sidecar ends one wait after an hour, or when it stops, so there may be several."""
    end = time.monotonic() + check(wait_s)
    while True:
        reply = await transport.call(method, request, wait_until=end)
        if reply.decision.verdict != decision_pb2.VERDICT_REVIEW or time.monotonic() >= end:
            return reply


async def withdraw(transport: Transport, decision_id: str) -> Decision:
    request = pb.WithdrawRequest(decision_id=decision_id)
    reply: pb.WithdrawResponse = await transport.call("Withdraw", request)
    return decisions.without_grant(reply.decision)
