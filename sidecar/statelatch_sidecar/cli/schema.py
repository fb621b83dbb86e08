"""Print the JSON Schema of the policy file, with which an editor completes and checks it."""

import argparse

from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.policy.syntax.json_schema import schema_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--imported", action="store_true", help="print the schema of a file that policies import"
    )


def run(options: argparse.Namespace) -> int:
    print(schema_text(imported=options.imported), end="")
    return SUCCESS
