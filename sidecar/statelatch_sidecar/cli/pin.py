"""Show how MCP servers differ from a policy's pins, and accept the difference.

Accepting pins what the servers list now, and brings the actions and their params up to date. The
policy's rules and comments stay. The exit status is 1 while a difference is not accepted.
"""

import argparse
import asyncio
import hashlib
import json
import shutil
import sys
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path

import msgspec

from statelatch_sidecar.authoring.scaffold.proto_merge import MergeConflict
from statelatch_sidecar.authoring.scaffold.update import Update, updated
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.policy_file import add_policy, read_policy
from statelatch_sidecar.cli.upstreams import add_upstreams, required_upstreams
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.formatting import visible
from statelatch_sidecar.formats.tool_lists import ToolListError
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.pins import Difference, Listing, Pins, differences
from statelatch_sidecar.policy.problems import PolicyError

_CODE_DIGITS = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s POLICY [options] [-- COMMAND ...]"
    add_policy(parser)
    parser.add_argument(
        "--accept",
        metavar="CODE",
        help="accept the difference that was shown with this code; a terminal is asked instead",
    )
    add_upstreams(parser)


def run(options: argparse.Namespace) -> int:
    from statelatch_sidecar.gateway.pinning import pins_for

    policy = read_policy(options.policy, options.set)
    before = policy.pins or Pins({})
    listings = _listings(options, before)
    before, renamed = _with_new_name(before, listings)
    lines = [*renamed, *_changes(before, listings)]
    if not lines:
        print("The servers list what the policy pins.")
        return SUCCESS
    print(*map(visible, lines), sep="\n", flush=True)
    update = _update(policy, pins_for(listings, before, policy.actions))
    print(f"\nAccepting this writes {visible(', '.join(map(str, update.files)))}.")
    for note in update.notes:
        print(f"  {visible(note)}")
    if not _is_accepted(update, options.accept):
        return FINDING
    for path, text in update.files.items():
        _replace(path, text)
    print("Accepted.")
    return SUCCESS


def _listings(options: argparse.Namespace, pins: Pins) -> dict[str, Listing]:
    """Return what each server lists, by its name in the pins."""
    from statelatch_sidecar.gateway.discovery import list_servers

    try:
        servers = required_upstreams(options)
        if len(pins.servers) > 1 and not all(each.named for each in servers.values()):
            known = visible(", ".join(pins.servers))
            raise Stop(f"the policy pins several servers ({known}); say which with --server-name")
        listings, _ = asyncio.run(list_servers(servers))
    except StartError as error:
        raise Stop(visible(str(error))) from None
    return {
        pins.server_for(name, is_named=servers[name].named): listing
        for name, listing in listings.items()
    }


def _with_new_name(pins: Pins, listings: Mapping[str, Listing]) -> tuple[Pins, list[str]]:
    """Follow a policy's only server to a new name, as when it moves into a --servers file."""
    if len(pins.servers) != 1 or pins.servers.keys() & listings.keys():
        return pins, []
    [(old, pinned)] = pins.servers.items()
    tools = pinned.by_own_name().keys()
    match [name for name, each in listings.items() if len(tools & each.tools) > len(tools) / 2]:
        case [new]:
            return Pins({new: pinned}), [f"{new}: takes the place of {old}, with its tools' rules"]
    return pins, []


def _changes(pins: Pins, listings: Mapping[str, Listing]) -> Iterator[str]:
    for server, listing in listings.items():
        found = differences(pins.servers.get(server, Listing()), listing)
        for tool, own in groupby(found, lambda each: each.tool):
            yield from _tool_changes(f"{server}: {tool or 'its instructions'}", list(own))


def _tool_changes(title: str, found: list[Difference]) -> Iterator[str]:
    first = found[0]
    if first.tool is not None and not first.path:
        is_new = first.pinned is msgspec.UNSET
        yield f"{title} is {'new' if is_new else 'gone'}"
        for key, value in first.listed.items() if is_new else ():
            if key != "name":
                yield f"    + {key}: {json.dumps(value, ensure_ascii=False)}"
        return
    yield f"{title} changed"
    for each in found:
        if each.path:
            yield f"  {'.'.join(each.path)}"
        for sign, value in (("-", each.pinned), ("+", each.listed)):
            if value is not msgspec.UNSET:
                yield f"    {sign} {json.dumps(value, ensure_ascii=False)}"


def _update(policy: Policy, pins: Pins) -> Update:
    try:
        return updated(policy, pins)
    except (MergeConflict, ToolListError) as error:
        raise Stop(f"\nNothing was written. {visible(str(error))}", FINDING) from None
    except PolicyError as error:
        problems = "\n".join(map(visible, str(error).split("\n")))
        why = "Fix what the policy says of the old tools first, or it would not load"
        raise Stop(f"\nNothing was written. {why}:\n{problems}", FINDING) from None


def _is_accepted(update: Update, given: str | None) -> bool:
    """Whether a person accepts this very update. A server may list something else at each start."""
    code = hashlib.sha256(json.dumps([*update.files.values()]).encode()).hexdigest()[:_CODE_DIGITS]
    if given == code:
        return True
    if given is None and sys.stdin.isatty() and sys.stdout.isatty():
        print("Accept? [y/N] ", end="", flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")
    stale = "That code is for another difference. " if given else ""
    print(f"\n{stale}To accept this one, run the command with --accept {code}")
    return False


def _replace(path: Path, text: str) -> None:
    """Write a file whole, since a running sidecar may read it at any moment."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.new")
    has_crlf = path.exists() and b"\r\n" in path.read_bytes()
    draft.write_text(text, encoding="utf-8", newline="\r\n" if has_crlf else "\n")
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)
