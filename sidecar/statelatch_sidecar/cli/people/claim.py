"""Claim the grant of an approved review, as its host would.

The exit status is 0 only for the one call that gets the grant or, with --execute, when the action
has succeeded. A grant that nobody reports ends as an unknown outcome.
"""

import argparse
import asyncio
import math
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import (
    OUTCOME_SUCCEEDED,
    VERDICT_ALLOW,
    VERDICT_REVIEW,
    Decision,
    Outcome,
)
from statelatch_sidecar.audit_client.records import word
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import (
    Connection,
    add_sidecar,
    new_request_id,
    with_sidecar,
)
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.failures import Unavailable
from statelatch_sidecar.cli.text import heading, labelled, printable
from statelatch_sidecar.domain.limits import WAIT_S

_RETRY_INTERVAL_S = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("decision", metavar="ID", help="the review's id")
    parser.add_argument(
        "--wait", type=seconds, default=0, metavar="SECONDS", help="wait so long for an answer"
    )
    parser.add_argument(
        "--execute", action="store_true", help="have the sidecar run an action that has a backend"
    )
    add_sidecar(parser)


def seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    if options.execute:
        execute = pb.ExecuteRequest(decision_id=options.decision)
        reply = await _answered(sidecar, "Execute", execute, options.wait)
        claimed = bool(reply.decision.outcome)
        succeeded = reply.decision.outcome == OUTCOME_SUCCEEDED
    else:
        claim = pb.ClaimGrantRequest(decision_id=options.decision, request_id=new_request_id())
        reply = await _answered(sidecar, "ClaimGrant", claim, options.wait)
        claimed = succeeded = reply.decision.HasField("grant")
    if options.json:
        print(replies.as_json(reply, without="session"))
    if not claimed:
        raise Stop(printable(_why_not(reply.decision)), FINDING)
    if not options.json:
        print(*(_execution(reply) if options.execute else _grant(reply.decision)), sep="\n")
    return SUCCESS if succeeded else FINDING


async def _answered(sidecar: Connection, rpc: str, request: Any, wait_s: float) -> Any:
    """Repeat a claim until its review is answered or the wait ends, and return the last reply.

    The request is the same each time, which recovers a grant whose reply was lost in a restart.
    """
    end = time.monotonic() + wait_s
    # An address that has never answered is more likely wrong than restarting.
    reached = False
    while True:
        left_s = max(end - time.monotonic(), 0) if reached else 0
        request.wait.FromTimedelta(timedelta(seconds=min(left_s, WAIT_S)))
        try:
            reply = await sidecar.call(rpc, request)
        except Unavailable:
            if not reached or time.monotonic() >= end:
                raise
            await asyncio.sleep(_RETRY_INTERVAL_S)
            continue
        if reply.decision.verdict != VERDICT_REVIEW or time.monotonic() >= end:
            return reply
        reached = True


def _why_not(decision: Decision) -> str:
    if decision.verdict == VERDICT_REVIEW and not decision.approved:
        return "the review still needs an approval; wait for that with --wait SECONDS"
    if decision.verdict == VERDICT_ALLOW:
        outcome = word(Outcome, decision.outcome) or "not reported yet"
        return f"the grant has been claimed before; its outcome: {outcome}"
    return decision.message


def _grant(decision: Decision) -> Iterator[str]:
    yield heading(f"Grant {decision.decision_id}")
    yield from labelled(
        action=decision.grant.action,
        params=replies.readable(decision.grant.params_json),
        report_by=replies.second(decision.grant.expire_time),
    )


def _execution(reply: pb.ExecuteResponse) -> Iterator[str]:
    yield heading(f"Decision {reply.decision.decision_id}")
    yield from labelled(
        action=reply.decision.action,
        outcome=word(Outcome, reply.decision.outcome),
        result=reply.result_text,
        stale_since=replies.second(reply.result_time) if reply.stale else "",
        error=reply.error,
        failed=replies.finding_lines(reply.findings),
    )
