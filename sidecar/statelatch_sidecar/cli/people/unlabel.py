"""Take labels off a session, so that the rules which read them no longer apply.

Its model may still hold what it was shown. A later grant can bring a label back.
"""

import argparse

from statelatch.v1.admin_service_pb2 import RemoveLabelsRequest
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, new_request_id, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.options import add_comment
from statelatch_sidecar.cli.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION", help="the session's id")
    parser.add_argument("labels", nargs="+", metavar="LABEL", help="one to remove")
    add_comment(parser, required=True)
    add_sidecar(parser)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    request = RemoveLabelsRequest(
        request_id=new_request_id(),
        session_id=options.session,
        labels=options.labels,
        comment=options.comment,
    )
    session = (await sidecar.call("RemoveLabels", request)).session
    if options.json:
        print(replies.as_json(session, without="entities"))
    else:
        left = ", ".join(sorted(session.labels)) or "none"
        print(printable(f"Removed. Labels left on session {session.session_id}: {left}."))
    return SUCCESS
