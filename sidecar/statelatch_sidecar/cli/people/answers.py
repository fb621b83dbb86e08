"""What `approve` and `reject` share."""

import argparse

from statelatch.v1.decision_pb2 import Decision
from statelatch.v1.review_service_pb2 import ResolveReviewRequest
from statelatch.v1.review_service_pb2_grpc import ReviewServiceStub
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, new_request_id
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.options import add_comment, utf8
from statelatch_sidecar.cli.text import printable


def add_answer(parser: argparse.ArgumentParser, comment_help: str) -> None:
    parser.add_argument("decision", type=utf8, metavar="ID", help="as `reviews` lists it")
    add_comment(parser, comment_help)
    add_sidecar(parser)


async def answer(sidecar: Connection, options: argparse.Namespace, *, approve: bool) -> int:
    request = ResolveReviewRequest(
        request_id=new_request_id(),
        decision_id=options.decision,
        approve=approve,
        comment=options.comment,
    )
    reply = await sidecar.call(ReviewServiceStub(sidecar.channel).ResolveReview, request)
    print(replies.as_json(reply.decision) if options.json else _line(reply.decision))
    return SUCCESS


def _line(decision: Decision) -> str:
    what = printable(f"`{decision.action}` in session {decision.session_id}.")
    if decision.approved:
        return f"Approved {what} It runs when the host claims it."
    return f"Rejected {what}" + " The session is now held." * decision.held
