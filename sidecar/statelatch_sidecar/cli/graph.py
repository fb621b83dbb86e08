"""Draw a policy's state machine with its guards, or print the table of its entities.

Solid arrows are actions, with their needs and guards in brackets, and dotted arrows are events.
"""

import argparse

from statelatch_sidecar.authoring.graph import dot, entity_table, mermaid
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.policy_file import add_policy, read_policy
from statelatch_sidecar.policy.model import Policy


def _markdown(policy: Policy) -> str:
    drawing = f"```mermaid\n{mermaid(policy)}\n```"
    return f"{drawing}\n\n{entity_table(policy)}" if policy.entities else drawing


_FORMATS = {"markdown": _markdown, "mermaid": mermaid, "dot": dot, "entities": entity_table}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy(parser)
    parser.add_argument(
        "--format",
        choices=_FORMATS,
        default="markdown",
        help="markdown, the default, is the Mermaid drawing and then the table",
    )


def run(options: argparse.Namespace) -> int:
    print(_FORMATS[options.format](read_policy(options.policy, options.set)))
    return SUCCESS
