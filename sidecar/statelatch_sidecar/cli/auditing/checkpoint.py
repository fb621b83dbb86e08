"""Verify the ledger, and sign each chain's last record into a file for `verify --checkpoint`.

If the file exists, the ledger must still hold what that signed. Otherwise the exit status is 1 and
the file stays as it is, so this can run on a schedule.
"""

import argparse
from datetime import UTC, datetime
from pathlib import Path

from statelatch.v1.audit_service_pb2 import VerifyLedgerRequest
from statelatch_sidecar.cli.auditing import signing
from statelatch_sidecar.cli.auditing.verify import problem_lines
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.ledger.disk import write_whole


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the checkpoint to write or renew")
    parser.add_argument(
        "--private-key", type=Path, required=True, metavar="FILE", help="Ed25519, in PEM"
    )
    add_ledger(parser, reveal=False)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    path, key = options.file, signing.private_key(options.private_key)
    request = VerifyLedgerRequest()
    if path.exists():
        found = await signing.verify_against(ledger.audit, request, path, key.public_key())
    else:
        found = await ledger.audit.call("VerifyLedger", request)
    if not found.intact:
        raise Stop("\n".join([*problem_lines(found), "Nothing is signed."]), FINDING)

    heads = [signing.SignedHead(h.chain, h.sequence, h.hash.hex()) for h in found.heads]
    write_whole(path, signing.sign(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", heads, key))
    print(f"Signed {count(found.record_count, 'record')} into {path}.")
    return SUCCESS
