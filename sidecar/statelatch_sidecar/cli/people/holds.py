"""List the holds that wait for a person, oldest first, and say whether the agent is paused."""

import argparse
from collections.abc import Iterator

from statelatch.v1 import review_service_pb2 as pb
from statelatch.v1.session_pb2 import HOLD_CAUSE_UNKNOWN_OUTCOME
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.text import heading, labelled
from statelatch_sidecar.domain.formatting import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--session", metavar="ID", help="only those that arose in this session")
    parser.add_argument("--subject", help="only this subject's")
    parser.add_argument("--action", help="only those that this action led to")
    add_sidecar(parser, reveal=True)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    request = pb.ListHoldsRequest(
        session_id=options.session,
        subject=options.subject,
        action=options.action,
        reveal=options.reveal,
    )
    listed = await sidecar.all_pages("ListHolds", request)
    if options.json:
        print(replies.as_json(listed, without="next_page_token"))
        return SUCCESS
    for held in listed.holds:
        print(*_lines(held), "", sep="\n")
    print(f"{count(len(listed.holds), 'hold')}.")
    if listed.agent_paused:
        print(heading("The whole agent is paused. Let it go on with `statelatch resume`."))
    return SUCCESS


def _lines(held: pb.HeldSession) -> Iterator[str]:
    hold = held.hold
    outcome = " --outcome succeeded|failed" * (hold.cause == HOLD_CAUSE_UNKNOWN_OUTCOME)
    exits = f" [--to {'|'.join(held.exits)}]" * bool(held.exits)
    warning = ""
    if held.may_rerun and not outcome:
        exits = f" --to {'|'.join([*held.exits, held.state])}"
        warning = f"It has run. In {held.state}, the agent can run it again."
    outcome += " [--result JSON]" * held.needs_result
    yield heading(f"Hold {hold.hold_id}")
    yield from labelled(
        why=hold.message,
        summary=held.summary,
        user_said=held.user_message,
        action=held.action,
        params=replies.readable(held.params_json),
        amounts=replies.amount_lines(held.labelled_params),
        failed=replies.finding_lines(held.findings),
        session=f"{hold.session_id}, in state {held.state}",
        subject=held.subject,
        since=replies.second(hold.create_time),
        warning=warning,
        release=f"statelatch release {hold.hold_id}{outcome}{exits}",
    )
