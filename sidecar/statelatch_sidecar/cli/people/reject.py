"""Reject a review. That counts as a strike against its session."""

import argparse

from statelatch_sidecar.cli.connection import Connection, with_sidecar
from statelatch_sidecar.cli.people.answers import add_answer, answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_answer(parser, "why, for the ledger and the model")


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    return await answer(sidecar, options, approve=False)
