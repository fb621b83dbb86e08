"""Write a working policy, its protos and a first test. No file is ever overwritten."""

import argparse
import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from statelatch_sidecar.authoring.scaffold.project import (
    POLICY,
    Project,
    blank_project,
    imported_project,
)
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.options import DEFAULT_DATA
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.cli.upstreams import add_upstreams, upstreams
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.formats.tool_lists import ToolList, ToolListError, read_tool_list
from statelatch_sidecar.policy.mcp_lookups import McpLookup, lookups_for
from statelatch_sidecar.policy.pins import Pins, read_pins
from statelatch_sidecar.policy.problems import PolicyError

_PLACES_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path(), metavar="FOLDER", help="default: this one"
    )
    parser.add_argument(
        "--from",
        dest="tools",
        type=Path,
        metavar="FILE",
        help="a JSON tool list in OpenAI, Anthropic or MCP form, to import in shadow mode",
    )
    parser.add_argument("--name", help="the policy's name; default: the folder's")
    add_upstreams(parser)


def run(options: argparse.Namespace) -> int:
    folder: Path = options.folder
    server = _server_arguments(options)
    if server and options.tools:
        raise Stop("give either --from or an MCP server")
    with stop_unless_it_loads():
        project = _project(policy_name(options.name, folder), options, from_servers=bool(server))
    write_files(project.files, folder)
    print(printable(f"Wrote {', '.join(project.files)} in {folder.resolve()}"))
    for text, places in project.notes.items():
        shown, more = ", ".join(places[:_PLACES_SHOWN]), len(places) - _PLACES_SHOWN
        rest = f" and {more} more, listed in {POLICY}" if more > 0 else ""
        print(f"\n{printable(text)}:\n  {printable(shown)}{rest}")
    print(f"\n{printable(_next_step(folder, server, imported=bool(options.tools)))}")
    return SUCCESS


def _project(name: str, options: argparse.Namespace, *, from_servers: bool) -> Project:
    if from_servers:
        pins, lookups = _listed_by_servers(options)
        definitions = json.dumps([tool | {"name": key} for key, tool in pins.tools().items()])
        listed = tool_list(definitions.encode(), "the server's tools")
        return imported_project(name, listed, pins=pins, lookups=lookups)
    if options.tools:
        return imported_project(name, tool_list(options.tools.read_bytes(), options.tools))
    return blank_project(name)


def _next_step(folder: Path, server: str, *, imported: bool) -> str:
    policy = shlex.quote(str(folder / POLICY))
    # The default folder may hold another policy's sessions.
    data = f"--data {shlex.quote(str(folder / DEFAULT_DATA))}"
    if server:
        return f"Next, have the agent run: statelatch gateway {policy} {data} {server}"
    if imported:
        return f"Next: statelatch serve {policy} {data}"
    return f"Next: statelatch test {policy}"


def _server_arguments(options: argparse.Namespace) -> str:
    """The arguments that name MCP servers, as a shell would pass them to the gateway."""
    words = [word for name in options.env for word in ("--env", name)]
    words += ["--server-name", options.server_name] if options.server_name else []
    words += ["--url", options.url] if options.url else []
    words += ["--servers", str(options.servers)] if options.servers else []
    return shlex.join([*words, "--", *options.command] if options.command else words)


def _listed_by_servers(options: argparse.Namespace) -> tuple[Pins, list[McpLookup]]:
    import asyncio

    from statelatch_sidecar.gateway.discovery import list_servers
    from statelatch_sidecar.gateway.pinning import pins_for

    try:
        listings, capabilities = asyncio.run(list_servers(upstreams(options)))
        return pins_for(listings, Pins({}), ()), lookups_for(capabilities)
    except StartError as error:
        raise Stop(printable(str(error))) from None


def tool_list(data: bytes, origin: object) -> ToolList:
    """Read a list of tools, or the tools in a file of pins."""
    with suppress(ValueError):
        if (pins := read_pins(data.decode())).servers:
            return pins.tool_list()
    try:
        return read_tool_list(data)
    except ToolListError as error:
        raise Stop(printable(f"{origin}: {error}"), FINDING) from None


@contextmanager
def stop_unless_it_loads() -> Iterator[None]:
    """End the command if the policy that is being made would not load."""
    try:
        yield
    except PolicyError as error:
        lines = ["nothing was written, as the policy would not load:", *map(str, error.problems)]
        raise Stop("\n  ".join(map(printable, lines)), FINDING) from None


def policy_name(given: str | None, folder: Path) -> str:
    return printable((given or "").strip() or folder.resolve().name.strip() or "policy")


def write_files(files: dict[str, str], folder: Path) -> None:
    """Write all of the files or, if the folder has any of them, none."""
    if present := [file for file in files if os.path.lexists(folder / file)]:
        raise Stop(printable(f"{folder} already has {', '.join(present)}; name another folder"))
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        with (folder / file).open("x", encoding="utf-8") as output:
            output.write(text)
