"""Load a policy and its protos, and report every problem with its file, line and column."""

import argparse

from statelatch_sidecar.audit_client.formatting import count
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.policy_file import add_policy, read_policy

add_arguments = add_policy


def run(options: argparse.Namespace) -> int:
    policy = read_policy(options.policy, options.set)
    parts = f"{count(len(policy.states), 'state')}, {count(len(policy.actions), 'action')}"
    print(f"{options.policy}: ok ({policy.name}, version {policy.version}, {parts})")
    return SUCCESS
