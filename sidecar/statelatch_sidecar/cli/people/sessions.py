"""List a running sidecar's sessions, the last to be opened first."""

import argparse
import shlex

from statelatch.v1.admin_service_pb2 import ListSessionsRequest
from statelatch.v1.session_pb2 import Session
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.text import printable, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--subject", help="only this person's")
    parser.add_argument("--page-token", metavar="TOKEN", help="as the page before printed it")
    add_sidecar(parser)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    request = ListSessionsRequest(subject=options.subject, page_token=options.page_token)
    page = await sidecar.call("ListSessions", request)
    if options.json:
        print(replies.as_json(page))
        return SUCCESS
    rows = [("session", "subject", "state", "last active"), *map(_row, page.sessions)]
    print(table(rows) if page.sessions else "No sessions.")
    if page.next_page_token:
        token = printable(shlex.quote(page.next_page_token))
        print(f"\nThere are more: add --page-token {token}")
    return SUCCESS


def _row(session: Session) -> tuple[str, ...]:
    state = session.state + ", held" * session.HasField("hold") + ", finished" * session.finished
    state += "".join(f" +{label}" for label in sorted(session.labels))
    return session.session_id, session.subject, state, replies.second(session.last_active_time)
