"""Make a token. It is written to a new file, and its line for `serve --roster` is printed.

Example: statelatch token review-desk reviewer auditor --out desk.token >> roster.yaml
"""

import argparse
from pathlib import Path

import msgspec

from statelatch_sidecar.cli.exits import SUCCESS, Stop
from statelatch_sidecar.server.access.authentication import write_token
from statelatch_sidecar.server.access.roster import Role, RosterEntry, digest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the actor in the records of its calls")
    roles = [role.value for role in Role]
    parser.add_argument("roles", nargs="+", choices=roles, metavar="ROLE", help=", ".join(roles))
    parser.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="GROUP",
        help="a group for which this reviewer can approve; may be repeated",
    )
    parser.add_argument(
        "--sso-name",
        metavar="NAME",
        help="with single sign-on: the same person's name at the provider, or `none`",
    )
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="a new file")


def run(options: argparse.Namespace) -> int:
    try:
        entry = RosterEntry(
            options.name,
            options.roles,
            sha256="to come",
            groups=options.group,
            sso_name=options.sso_name,
        )
    except ValueError as error:
        raise Stop(error) from None
    if options.out.exists():
        raise Stop(f"{options.out} exists, and may be a token in use; name another file")
    entry.sha256 = digest(write_token(options.out))
    print("-", msgspec.json.format(msgspec.json.encode(entry), indent=0).decode())
    return SUCCESS
