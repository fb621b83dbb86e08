"""Show who last wrote each field of a session, when, and why.

The entities that it shares are included, whichever session wrote them.
"""

import argparse
from collections.abc import Iterator

from statelatch_sidecar.cli.cells import Cell
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.records import json_line
from statelatch_sidecar.cli.selection import field, moment, name
from statelatch_sidecar.cli.text import labelled, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", type=name, metavar="SESSION", help="the session's id")
    parser.add_argument(
        "field", type=field, nargs="?", metavar="FIELD", help="only ENTITY or ENTITY.FIELD"
    )
    parser.add_argument(
        "--at", type=moment, metavar="MOMENT", help="a record's number or a time (default: now)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_ledger(parser, reveal=True)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    written = list(Cell.all_in(await ledger.diff(options.session, None, options.at)))
    cells = [cell for cell in written if not options.field or cell.change.within(options.field)]
    if options.json:
        print(json_line({"session_id": options.session, "fields": [c.as_json() for c in cells]}))
    elif cells:
        print("\n\n".join("\n".join(_lines(cell, options.session)) for cell in cells))
    elif names := sorted({f"{cell.change.entity}.{cell.change.field}" for cell in written}):
        print(printable(f"Nothing has written {options.field}. Written: {', '.join(names)}."))
    else:
        print("Nothing has been written.")
    return SUCCESS


def _lines(cell: Cell, session_id: str) -> Iterator[str]:
    change, record = cell.change, cell.record
    yield printable(f"{change.path} {change.left}")
    other = "" if record.session_id == session_id else f", in session {record.session_id}"
    yield from labelled(
        when=f"{record.second}, record {record.sequence}, version {change.version}",
        who=f"{record.actor} (source: {record.source}){other}",
        why=f"{change.cause} ({record.kind} {record.action})",
        decision=record.decision_id,
    )
