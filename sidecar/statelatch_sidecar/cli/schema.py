"""Print the JSON Schema of the policy file, with which an editor completes and checks it."""

import argparse

from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.policy.schema import schema_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(options: argparse.Namespace) -> int:
    print(schema_text(), end="")
    return SUCCESS
