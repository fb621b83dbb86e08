"""Approve a review. The host may then claim its grant, unless a fact that it rests on changes."""

import argparse

from statelatch_sidecar.cli.connection import Connection, with_sidecar
from statelatch_sidecar.cli.people.answers import add_answer, answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_answer(parser, "why, for the ledger")


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    return await answer(sidecar, options, approve=True)
