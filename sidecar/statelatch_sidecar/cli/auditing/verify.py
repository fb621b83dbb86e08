"""Check the ledger's hash chain, and the stored state against it. Safe beside a running sidecar.

The exit status is 0 when the ledger is intact, and 1 when it is not or its file cannot be read.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from statelatch.v1 import audit_service_pb2 as pb
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.failures import LedgerDamaged
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.options import add_json
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.formatting import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--decisions",
        action="store_true",
        help="also derive every decision again from its recorded input and policy",
    )
    parser.add_argument(
        "--checkpoint",
        type=Path,
        metavar="FILE",
        help="also check that the ledger holds all that `statelatch checkpoint` signed",
    )
    parser.add_argument("--public-key", type=Path, metavar="FILE", help="the signer's, in PEM")
    add_json(parser)
    add_ledger(parser, reveal=False)


def run(options: argparse.Namespace) -> int:
    if bool(options.checkpoint) != bool(options.public_key):
        raise Stop("give both --checkpoint and --public-key")
    try:
        return _verify(options)
    except LedgerDamaged as damage:
        unread = pb.VerifyLedgerResponse(problems=[pb.LedgerProblem(message=str(damage))])
        return _report(unread, options)


@with_ledger
async def _verify(ledger: Ledger, options: argparse.Namespace) -> int:
    request = pb.VerifyLedgerRequest(decisions=options.decisions)
    if options.checkpoint:
        from statelatch_sidecar.cli.auditing import signing

        key = signing.public_key(options.public_key)
        found = await signing.verify_against(ledger.audit, request, options.checkpoint, key)
    else:
        found = await ledger.audit.call("VerifyLedger", request)
    return _report(found, options)


def problem_lines(found: pb.VerifyLedgerResponse) -> Iterator[str]:
    return (_line(problem, found) for problem in found.problems)


def _line(problem: pb.LedgerProblem, found: pb.VerifyLedgerResponse) -> str:
    place = f"record {problem.sequence}{_of(problem.chain, found)}: "
    return printable(place * bool(problem.sequence) + problem.message)


def _of(chain: int, found: pb.VerifyLedgerResponse) -> str:
    return f" of chain {chain}" if chain > 1 or len(found.heads) > 1 else ""


def _report(found: pb.VerifyLedgerResponse, options: argparse.Namespace) -> int:
    print(replies.as_json(found) if options.json else "\n".join(_lines(found, options)))
    return SUCCESS if found.intact else FINDING


def _lines(found: pb.VerifyLedgerResponse, options: argparse.Namespace) -> Iterator[str]:
    yield from (_line(revised, found) for revised in found.revised)
    if found.revised_count:
        yield (
            f"{count(found.revised_count, 'command')} of an earlier engine revision would now come "
            "out differently. Their hashes and effects are verified all the same."
        )
    if found.skipped_count:
        yield (
            f"{count(found.skipped_count, 'command')} read user messages that retention has "
            "removed, so only their hashes and effects are verified."
        )
    yield from problem_lines(found)
    checked = f"{count(found.record_count, 'record')} checked"
    if options.decisions:
        checked += f", {count(found.derived_count, 'command')} derived again"
    if found.intact:
        yield f"The ledger is intact: {checked}."
        if options.checkpoint:
            yield "It holds all that the checkpoint signed."
        for head in found.heads:
            yield f"Last hash{_of(head.chain, found)}: {head.hash.hex()}"
    else:
        yield f"The ledger FAILED: {count(len(found.problems), 'problem')} listed, {checked}."
