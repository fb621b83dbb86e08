"""Show how a session, and the entities that it shares, differ between two moments.

A moment is a record's number, meaning just after that record, or a time with its offset.
"""

import argparse
from collections.abc import Iterator
from typing import Any

from statelatch.v1.audit_service_pb2 import DiffSessionResponse
from statelatch_sidecar.audit_client.cells import WrittenCell
from statelatch_sidecar.audit_client.records import json_line
from statelatch_sidecar.cli.auditing.selection import moment
from statelatch_sidecar.cli.auditing.timeline import transition
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.options import add_json
from statelatch_sidecar.cli.text import Colour, coloured, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION", help="the session's id")
    parser.add_argument(
        "--from",
        dest="start",
        type=moment,
        default="0",
        metavar="MOMENT",
        help="the earlier moment (default: the start of the ledger)",
    )
    parser.add_argument(
        "--to", dest="end", type=moment, metavar="MOMENT", help="the later moment (default: now)"
    )
    add_json(parser)
    add_ledger(parser, reveal=True)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    diff = await ledger.diff(options.session, options.start, options.end)
    if options.json:
        print(json_line(_json(options.session, diff)))
    else:
        print("\n".join(_lines(options.session, diff)) or "No differences.")
    return SUCCESS


def _json(session_id: str, diff: DiffSessionResponse) -> dict[str, Any]:
    differences = [
        {
            **cell.change.as_json(),
            "members": [member._asdict() for member in cell.change.members()],
            "written_by": cell.writer_json(),
        }
        for cell in WrittenCell.all_in(diff)
    ]
    return {
        "session_id": session_id,
        "state_before": diff.state_before,
        "state_after": diff.state_after,
        "fingerprint_before": diff.fingerprint_before,
        "fingerprint_after": diff.fingerprint_after,
        "differences": differences,
    }


def _lines(session_id: str, diff: DiffSessionResponse) -> Iterator[str]:
    if diff.state_before != diff.state_after:
        yield printable(f"state: {diff.state_before or '(not open)'} → {diff.state_after}")
    for cell in WrittenCell.all_in(diff):
        for path, old, new in cell.change.members():
            yield printable(f"{path}: {transition(old, new)}")
        yield coloured(printable(f"    {cell.describe_write(session_id)}"), Colour.DIM)
