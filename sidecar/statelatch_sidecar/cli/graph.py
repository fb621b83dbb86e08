"""Draw a policy's state machine with its guards, and list its entities, tags, labels and counters.

Solid arrows are actions, with their needs, guards and counters in brackets, and dotted arrows are
events. A tag follows `#`, and a label that an action brings follows `+`.
"""

import argparse

from statelatch_sidecar.authoring.graph import dot, entity_table, mermaid, tables
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.policy_file import add_policy, read_policy
from statelatch_sidecar.policy.model import Policy


def _markdown(policy: Policy) -> str:
    drawing = f"```mermaid\n{mermaid(policy)}\n```"
    return "\n\n".join([drawing, *tables(policy)])


_FORMATS = {"markdown": _markdown, "mermaid": mermaid, "dot": dot, "entities": entity_table}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy(parser)
    parser.add_argument(
        "--format",
        choices=_FORMATS,
        default="markdown",
        help="markdown, the default, is the Mermaid drawing and then every table",
    )


def run(options: argparse.Namespace) -> int:
    print(_FORMATS[options.format](read_policy(options.policy, options.set)))
    return SUCCESS
