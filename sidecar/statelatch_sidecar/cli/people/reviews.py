"""List the reviews that wait for an answer, oldest first.

An approval covers the params, the guards and the facts that are shown.
"""

import argparse
import time
from collections.abc import Iterable, Iterator

from statelatch.v1 import review_service_pb2 as pb
from statelatch_sidecar.audit_client.approvers import describe_approvers
from statelatch_sidecar.audit_client.changes import cell_path
from statelatch_sidecar.audit_client.origins import describe_sighting
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.text import heading, labelled
from statelatch_sidecar.domain.formatting import count, duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--session", metavar="ID", help="only this session's")
    parser.add_argument("--subject", help="only this subject's")
    parser.add_argument("--action", help="only those of this action")
    parser.add_argument(
        "--mine", action="store_true", help="only those that wait for your approval"
    )
    add_sidecar(parser, reveal=True)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    request = pb.ListReviewsRequest(
        session_id=options.session,
        subject=options.subject,
        action=options.action,
        waiting_for_me=options.mine,
        reveal=options.reveal,
    )
    listed = await sidecar.all_pages("ListReviews", request)
    if options.json:
        print(replies.as_json(listed, without="next_page_token"))
        return SUCCESS
    for review in listed.reviews:
        print(*_lines(review), "", sep="\n")
    advice = " Answer with `statelatch approve ID` or `statelatch reject ID`."
    print(f"{count(len(listed.reviews), 'review')} waiting.{advice * bool(listed.reviews)}")
    return SUCCESS


def _lines(review: pb.Review) -> Iterator[str]:
    left = duration(max(review.expire_time.seconds - int(time.time()), 0))
    yield heading(f"Review {review.decision_id}")
    yield from labelled(
        summary=review.summary,
        user_said=review.user_message,
        action=review.action,
        description=review.description,
        params=replies.readable(review.params_json),
        amounts=replies.amount_lines(review.labelled_params),
        proposed=replies.readable(review.original.params_json) if review.version > 1 else "",
        failed=replies.finding_lines(review.findings),
        origins=map(describe_sighting, review.origins),
        facts=_facts(review.facts),
        computed=_facts(review.lets),
        confidence=str(review.confidence) if review.HasField("confidence") else "",
        risk=", ".join(f"{kind} {score}" for kind, score in sorted(review.risk.items())),
        approvers=map(describe_approvers, review.approvers),
        version=f"{review.version}: answer with `--version {review.version}`"
        * (review.version > 1),
        warning=review.obstacle.message,
        session=f"{review.session_id}, in state {review.state}",
        subject=review.subject,
        time_left=f"{left}, until {replies.second(review.expire_time)}",
    )


def _facts(facts: Iterable[pb.Fact]) -> Iterator[str]:
    for fact in facts:
        path = cell_path(fact.name, fact.key if fact.HasField("key") else None)
        with_unit = f" ({fact.label}: {fact.text})" if fact.text else ""
        yield f"{path} = {replies.readable(fact.value_json)}{with_unit}"
