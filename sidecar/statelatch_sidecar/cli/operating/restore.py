"""Verify a backup, and copy it into a data folder that has no ledger.

The exit status is 1 when the backup is not intact.
"""

import argparse
import asyncio
from pathlib import Path

from statelatch.v1.audit_service_pb2 import VerifyLedgerRequest
from statelatch_sidecar.audit_client.reader import LedgerReader
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.cli.direct import open_directly
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.options import add_data, data_folder
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.ledger.sqlite.copying import copy_ledger
from statelatch_sidecar.ledger.sqlite.reader import FILE_NAME
from statelatch_sidecar.ledger.store import StoreError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("backup", type=Path, metavar="BACKUP", help="one backup's folder")
    add_data(parser, "where it goes")


def run(options: argparse.Namespace) -> int:
    backup, data = options.backup, data_folder(options)
    # SQLite would apply an older ledger's write-ahead log to the copy.
    if in_the_way := sorted(data.glob(f"{FILE_NAME}*")):
        raise Stop(f"{in_the_way[0]} exists; move that folder aside, or name another with --data")
    if not (backup / FILE_NAME).is_file():
        raise Stop(
            f"{backup} holds no {FILE_NAME}; name one backup, a folder inside that of --backups"
        )
    last = asyncio.run(_last_verified(backup))
    try:
        copy_ledger(backup, data)
    except StoreError as error:
        raise Stop(error) from None
    print(f"{count(last.number, 'record')} restored to {data}.")
    advice = "check that before it serves"
    print(f"It knows nothing of what was granted after {last.short_time}; {advice}.")
    return SUCCESS


async def _last_verified(backup: Path) -> AuditRecord:
    """Verify a backup, and return its last record."""
    async with open_directly(backup) as direct:
        found = await direct.call("VerifyLedger", VerifyLedgerRequest())
        if not found.intact:
            raise Stop(f"Nothing is restored: run `statelatch verify --data {backup}`.", FINDING)
        # SQLite skips no number, so the count is the last record's number.
        return await LedgerReader(direct, reveal=False).record(found.record_count)
