"""Load a policy and its protos, and report every problem and likely mistake with its place."""

import argparse
import sys

from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.policy_file import add_policy, read_policy
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.policy.warnings import Kind, find_warnings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy(parser)
    parser.add_argument("--strict", action="store_true", help="exit with 1 if there is a warning")
    parser.add_argument(
        "--ignore",
        choices=[kind.value for kind in Kind],
        action="append",
        default=[],
        help="leave out one kind of warning; may be repeated",
    )


def run(options: argparse.Namespace) -> int:
    policy = read_policy(options.policy, options.set)
    warnings = [warning for warning in find_warnings(policy) if warning.kind not in options.ignore]
    for warning in warnings:
        print(warning, file=sys.stderr)
    if warnings and options.strict:
        raise Stop(f"{options.policy}: {count(len(warnings), 'warning')}", FINDING)
    parts = f"{count(len(policy.states), 'state')}, {count(len(policy.actions), 'action')}"
    print(f"{options.policy}: ok ({policy.name}, version {policy.version}, {parts})")
    return SUCCESS
