"""Print records as JSON Lines, oldest first.

Each line has the record's `header`, `hash` and `previous_hash`, so the chain of an unfiltered
export can be checked from the file alone.
"""

import argparse

from statelatch_sidecar.audit_client.records import json_line
from statelatch_sidecar.cli.auditing.selection import add_filter, read_filter
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_filter(parser)
    add_ledger(parser, reveal=True)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    async for record in ledger.records(read_filter(options)):
        print(json_line(record))
    return SUCCESS
