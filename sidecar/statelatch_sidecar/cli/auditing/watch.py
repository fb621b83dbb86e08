"""Print the ledger's records, and then each new one, until Ctrl-C or SIGTERM.

When the sidecar restarts, it reconnects and resumes with no gap and no repeat. When it stops, it
prints the cursor to resume from on standard error. A stream is always masked.
"""

import argparse
import asyncio
import signal
import sys
from contextlib import suppress

from statelatch.v1.audit_service_pb2 import WatchRecordsRequest
from statelatch_sidecar.audit_client.records import json_line
from statelatch_sidecar.cli.auditing import timeline
from statelatch_sidecar.cli.auditing.selection import add_filter, read_filter
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.failures import Unavailable
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.options import add_json

_RETRY_INTERVAL_S = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--cursor", help="resume where an earlier `watch` stopped")
    start.add_argument("--from-now", action="store_true", help="skip the records written so far")
    add_json(parser, "print a JSON line for each record")
    add_filter(parser)
    add_ledger(parser, reveal=False)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    request = WatchRecordsRequest(
        cursor=options.cursor, from_now=options.from_now, filter=read_filter(options)
    )
    following = asyncio.create_task(_follow(ledger, request, as_json=options.json))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, following.cancel)
    with suppress(asyncio.CancelledError):
        await following
    if request.cursor:
        _say(f"stopped; resume with --cursor {request.cursor}")
    return SUCCESS


async def _follow(ledger: Ledger, request: WatchRecordsRequest, *, as_json: bool) -> None:
    """Print records as they come, and keep `request.cursor` just after the last."""
    reached = connected = False
    while True:
        try:
            async for response in ledger.audit.watch(request):
                records = await ledger.with_bodies(response.records)
                if not as_json:
                    records = [await ledger.with_progress(record) for record in records]
                if not connected:
                    _say(f"watching {ledger.audit.name}")
                    reached = connected = True
                # Nothing is awaited from here on, so no stop parts the lines from their cursor.
                for line in (
                    map(json_line, records) if as_json else timeline.lines(records, sessions=True)
                ):
                    print(line, flush=True)
                request.cursor = response.cursor
        except Unavailable as error:
            # An address that has never answered is more likely wrong than restarting.
            if not reached:
                raise
            if connected:
                # A sidecar that cannot reach its store is unavailable too, and says why.
                _say(f"lost {ledger.audit.name}: {str(error).partition(';')[0]}; trying again")
        connected = False
        await asyncio.sleep(_RETRY_INTERVAL_S)


def _say(message: str) -> None:
    print(f"statelatch: {message}", file=sys.stderr, flush=True)
