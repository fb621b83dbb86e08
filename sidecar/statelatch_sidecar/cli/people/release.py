"""Lift a hold, and clear the session's corrections and strikes.

A hold on an unknown outcome needs --outcome, after which the action's steps apply.
"""

import argparse

from statelatch.v1.decision_pb2 import OUTCOME_FAILED, OUTCOME_SUCCEEDED, OUTCOME_UNSPECIFIED
from statelatch.v1.review_service_pb2 import ReleaseHoldRequest
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, new_request_id, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.options import add_comment
from statelatch_sidecar.cli.text import printable

_OUTCOMES = {"succeeded": OUTCOME_SUCCEEDED, "failed": OUTCOME_FAILED}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hold", metavar="HOLD", help="its id, as `holds` lists it")
    parser.add_argument(
        "--to", metavar="STATE", help="one of the policy's exits, or the session's own state"
    )
    parser.add_argument("--outcome", choices=_OUTCOMES, help="how the action really ended")
    parser.add_argument("--result", metavar="TEXT", help="what an action that succeeded returned")
    parser.add_argument(
        "--skip-steps", action="store_true", help="settle the outcome, but apply none of its steps"
    )
    add_comment(parser)
    add_sidecar(parser)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    request = ReleaseHoldRequest(
        request_id=new_request_id(),
        hold_id=options.hold,
        comment=options.comment,
        state=options.to,
        outcome=_OUTCOMES.get(options.outcome, OUTCOME_UNSPECIFIED),
        result_text=options.result,
        skip_steps=options.skip_steps,
    )
    reply = await sidecar.call("ReleaseHold", request)
    session = reply.session
    if options.json:
        print(replies.as_json(session, without="entities"))
        return SUCCESS
    print(printable(f"Released. Session {session.session_id} is in state {session.state}."))
    if session.HasField("hold"):
        print(printable(f"It is still held, by {session.hold.hold_id}: {session.hold.message}"))
    return SUCCESS
