"""Show a session, now or at a past moment, or one decision with all that led to it."""

import argparse

from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.audit_client.records import json_line
from statelatch_sidecar.cli.auditing.selection import add_at
from statelatch_sidecar.cli.auditing.show_decision import DecisionView
from statelatch_sidecar.cli.auditing.show_session import SessionView
from statelatch_sidecar.cli.exits import SUCCESS, Stop
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.options import add_json, utf8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", type=utf8, metavar="ID", help="a session's id, or a decision's")
    add_at(parser)
    add_json(parser)
    add_ledger(parser, reveal=True)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    view: DecisionView | SessionView
    if records := [found async for found in ledger.records(RecordFilter(decision_id=options.id))]:
        if options.at:
            raise Stop(f"`{options.id}` is a decision, and --at is for a session; leave it out")
        view = await DecisionView.read(ledger, records)
    else:
        view = await SessionView.read(ledger, options.id, options.at)
    print(json_line(view.as_json()) if options.json else "\n".join(view.lines()))
    return SUCCESS
