"""Show a session, now or at a past moment, or one decision with what led to it."""

import argparse

from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.audit_client.decisions import HISTORY_LIMIT, DecisionHistory
from statelatch_sidecar.audit_client.records import json_line
from statelatch_sidecar.cli.auditing.selection import add_at
from statelatch_sidecar.cli.auditing.show_decision import DecisionReport
from statelatch_sidecar.cli.auditing.show_session import SessionReport
from statelatch_sidecar.cli.exits import SUCCESS, Stop
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.options import add_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a session's id, or a decision's")
    add_at(parser)
    parser.add_argument(
        "--all",
        action="store_true",
        help=f"list all of a decision's earlier records and map entries, not {HISTORY_LIMIT}",
    )
    add_json(parser)
    add_ledger(parser, reveal=True)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    report: DecisionReport | SessionReport
    if records := [found async for found in ledger.records(RecordFilter(decision_id=options.id))]:
        if options.at:
            raise Stop(f"`{options.id}` is a decision, and --at is for a session; leave it out")
        history = await DecisionHistory.read(
            ledger, records, None if options.all else HISTORY_LIMIT
        )
        report = DecisionReport(history, whole=options.all)
    else:
        report = await SessionReport.read(ledger, options.id, options.at)
    print(json_line(report.as_json()) if options.json else "\n".join(report.lines()))
    return SUCCESS
