"""Approve a review. Once all its approvers have, the host may claim its grant."""

import argparse

from statelatch_sidecar.cli.connection import Connection, with_sidecar
from statelatch_sidecar.cli.people.answers import add_answer, answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_answer(parser, "why, for the ledger")
    parser.add_argument(
        "--params", metavar="JSON", help="approve these params in place of the model's"
    )


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    return await answer(sidecar, options, approve=True, params=options.params)
