"""The MCP servers that a command is given."""

import argparse
from pathlib import Path

from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.gateway import config


def add_upstreams(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "MCP servers", "A command after `--`, or --url, or --servers."
    )
    group.add_argument("--url", metavar="URL", help="a server that speaks streamable HTTP")
    group.add_argument("--servers", type=Path, metavar="FILE", help="an `mcpServers` JSON file")
    group.add_argument(
        "--server-name", metavar="NAME", help="the name of the command or URL in a policy's pins"
    )
    group.add_argument(
        "--env",
        action="append",
        default=[],
        metavar="NAME",
        help="pass this variable on to the command; may be repeated",
    )


def upstreams(options: argparse.Namespace) -> dict[str, config.ServerConfig]:
    """Return the servers that the options name, if any. Raises `Stop` or `StartError`."""
    if sum(map(bool, (options.command, options.url, options.servers))) > 1:
        raise Stop("give one of a command, --url and --servers; the file can name several servers")
    if options.env and not options.command:
        raise Stop("--env is for a command after `--`; in a --servers file, write `env`")
    if options.server_name and not (options.command or options.url):
        raise Stop("--server-name is for a command or a --url; a --servers file names its own")
    if options.command:
        return config.from_command(options.command, options.env, options.server_name)
    if options.url:
        return config.from_url(options.url, options.server_name)
    return config.from_file(options.servers) if options.servers else {}


def required_upstreams(options: argparse.Namespace) -> dict[str, config.ServerConfig]:
    if not (servers := upstreams(options)):
        raise Stop("name an MCP server: a command after `--`, --url or --servers")
    return servers
