"""End a review, or an approval that nobody has claimed. It costs the session no strike."""

import argparse

from statelatch.v1.agent_service_pb2 import WithdrawRequest
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("decision", metavar="ID", help="the review's id")
    add_sidecar(parser)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    request = WithdrawRequest(decision_id=options.decision)
    decision = (await sidecar.call("Withdraw", request)).decision
    print(replies.as_json(decision) if options.json else printable(decision.message))
    return SUCCESS
