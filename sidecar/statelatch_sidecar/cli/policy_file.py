"""The policy that a command is given."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from statelatch_sidecar.cli.exits import FINDING, Stop
from statelatch_sidecar.cli.options import add_assignments
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError, SettingError


def add_set(parser: argparse.ArgumentParser) -> None:
    about = "replace a constant, or one entry of it as NAME.KEY=VALUE; may be repeated"
    add_assignments(parser, "--set", "CONSTANT", about)


def add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", type=Path, metavar="POLICY", help="the policy's YAML file, or its folder"
    )
    add_set(parser)


def read_policy(path: Path, settings: Iterable[tuple[str, str]]) -> Policy:
    if path.name.endswith(".test.yaml"):
        raise Stop(f"{path} is a file of scenarios; name the policy or its folder first")
    try:
        return load_policy(path / "policy.yaml" if path.is_dir() else path, dict(settings))
    except PolicyError as error:
        raise Stop(error, FINDING) from None
    except SettingError as error:
        raise Stop(error) from None
