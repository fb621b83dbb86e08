"""What `approve` and `reject` share."""

import argparse

from statelatch.v1.decision_pb2 import REASON_REVIEW_REJECTED, VERDICT_REVIEW
from statelatch.v1.review_service_pb2 import ResolveReviewRequest, Review
from statelatch_sidecar.audit_client.approvers import describe_missing
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, new_request_id
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.options import add_comment
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.limits import REVIEW_VERSIONS


def add_answer(parser: argparse.ArgumentParser, comment_help: str) -> None:
    parser.add_argument("decision", metavar="ID", help="as `reviews` lists it")
    parser.add_argument(
        "--version",
        type=int,
        choices=range(1, REVIEW_VERSIONS + 1),
        default=1,
        metavar="N",
        help="the version that you read, once a person has edited the review",
    )
    add_comment(parser, comment_help)
    add_sidecar(parser)


async def answer(
    sidecar: Connection, options: argparse.Namespace, *, approve: bool, params: str | None = None
) -> int:
    request = ResolveReviewRequest(
        request_id=new_request_id(),
        decision_id=options.decision,
        approve=approve,
        comment=options.comment,
        params_json=params,
        version=options.version,
    )
    reply = await sidecar.call("ResolveReview", request)
    line = _line(reply.review, is_repeat=reply.decision.duplicate)
    print(replies.as_json(reply.decision) if options.json else printable(line))
    return SUCCESS


def _line(review: Review, *, is_repeat: bool) -> str:
    decision, obstacle = review.decision, review.obstacle
    what = f"`{decision.action}` in session {decision.session_id}."
    if decision.reason == REASON_REVIEW_REJECTED:
        return f"Rejected {what}" + " The session is now held." * decision.held
    sentences = [f"You have already approved {what}" if is_repeat else f"Approved {what}"]
    if decision.verdict != VERDICT_REVIEW:
        sentences.append("The review has ended.")
    elif missing := describe_missing(review.approvers):
        version = f", who must give `--version {review.version}`" * (review.version > 1)
        sentences.append(f"It still needs {missing}{version}.")
        if not review.cannot_approve:
            sentences.append("Your edit asks about more than you saw: read it, and approve again.")
    elif not obstacle.reason:
        sentences.append("It runs when the host claims it.")
    if obstacle.reason:
        sentences += ["As things stand, it will not run."] * (not obstacle.approval_kept)
        sentences.append(obstacle.message)
    return " ".join(sentences)
