"""Stand between an agent and its MCP servers, and forward only the calls that a policy allows.

With a POLICY the gateway runs a sidecar of its own. With --sidecar it uses one that is running.
"""

import argparse
import asyncio
import logging
import re
import signal
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from statelatch import AsyncClient
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.listening import listen
from statelatch_sidecar.cli.options import DEFAULT_DATA, assignment, variable
from statelatch_sidecar.cli.policy_file import add_set
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.cli.upstreams import add_upstreams, required_upstreams
from statelatch_sidecar.domain.errors import PolicyRefused, StartError
from statelatch_sidecar.gateway import http_transport, stdio_transport
from statelatch_sidecar.gateway.app import open_gateway
from statelatch_sidecar.gateway.callers import Callers, CallerTokens
from statelatch_sidecar.gateway.pool import PoolLimits
from statelatch_sidecar.gateway.results import NoEffectRule
from statelatch_sidecar.gateway.review_store import default_folder

log = logging.getLogger("statelatch")

_DEFAULT_HTTP = "127.0.0.1:7434"
# A model waits this long to hear that the sidecar is down.
_SIDECAR_TIMEOUT_S = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (POLICY | --sidecar ADDRESS) [options] [-- COMMAND ...]"
    parser.add_argument("policy", nargs="?", type=Path, metavar="POLICY", help="its YAML file")
    add_set(parser)
    parser.add_argument("--sidecar", metavar="ADDRESS", help="HOST:PORT or unix:PATH")
    parser.add_argument(
        "--data",
        type=Path,
        default=variable("DATA") or None,
        metavar="FOLDER",
        help=f"for the ledger and the open reviews (default with a POLICY: {DEFAULT_DATA})",
    )
    parser.add_argument(
        "--no-effect",
        type=_rule,
        action="append",
        default=[],
        metavar="TOOL[=PATTERN]",
        help="an error of this tool (* for all) means that it did nothing; may be repeated",
    )
    parser.add_argument(
        "--narrow",
        action="store_true",
        help="list only the tools that can be used now, with the policy's schemas",
    )
    add_upstreams(parser)

    group = parser.add_argument_group("session")
    group.add_argument("--session", default="", metavar="ID", help="default: a new one")
    group.add_argument("--subject", default="", metavar="NAME", help="the end user")
    group.add_argument(
        "--attribute",
        type=assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="given to every session; may be repeated",
    )

    group = parser.add_argument_group("streamable HTTP", "Without --http, stdio is served.")
    group.add_argument(
        "--http", nargs="?", const=_DEFAULT_HTTP, metavar="IP:PORT", help="default: %(const)s"
    )
    group.add_argument(
        "--callers", type=Path, metavar="FILE", help="a JSON object of subjects and their tokens"
    )
    group.add_argument(
        "--host-name",
        action="append",
        default=[],
        metavar="NAME",
        help="a name by which callers reach the gateway; may be repeated",
    )
    group.add_argument(
        "--max-callers",
        type=int,
        default=PoolLimits().callers,
        metavar="NUMBER",
        help="how many callers may have their own servers at once (default: %(default)s)",
    )
    group.add_argument(
        "--caller-idle",
        type=int,
        default=PoolLimits().idle_s,
        metavar="SECONDS",
        help="close a caller's servers after this long without a request (default: %(default)s)",
    )


def run(options: argparse.Namespace) -> int:
    if bool(options.policy) == bool(options.sidecar):
        raise Stop("name either a policy or a --sidecar, as in `gateway policy.yaml -- COMMAND`")
    if options.set and options.sidecar:
        raise Stop("--set needs a policy; give it to the `statelatch serve` of that sidecar")
    if (options.callers or options.host_name) and options.http is None:
        raise Stop("--callers and --host-name need --http")
    if options.callers and options.subject:
        raise Stop("with --callers, a caller's token gives its subject; leave out --subject")
    if options.max_callers < 1 or options.caller_idle < 0:
        raise Stop("--max-callers must be 1 or more, and --caller-idle 0 or more")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    try:
        asyncio.run(_serve(options))
    except PolicyRefused as error:
        raise Stop(error, FINDING) from None
    except StartError as error:
        raise Stop(printable(str(error))) from None
    return SUCCESS


def _rule(text: str) -> NoEffectRule:
    tool, _, pattern = text.partition("=")
    try:
        return NoEffectRule(tool, re.compile(pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"`{pattern}` is no regular expression: {error}") from None


async def _serve(options: argparse.Namespace) -> None:
    async with _started(options) as serve_until:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await serve_until(stop)


@asynccontextmanager
async def _started(
    options: argparse.Namespace,
) -> AsyncIterator[Callable[[asyncio.Event], Awaitable[None]]]:
    """Start the gateway's parts, and yield a function that serves hosts until an event is set."""
    servers = required_upstreams(options)
    tokens = CallerTokens(options.callers) if options.callers else None
    session_id, listener = options.session, None
    async with AsyncExitStack() as running:
        if options.http is None:
            session_id = session_id or f"mcp-{uuid.uuid4().hex}"
        else:
            advice = "anyone who reaches it could act as the agent, so name them with --callers"
            listener = listen(options.http, unless_local=advice if tokens is None else "")
            running.enter_context(listener)
        address, data = options.sidecar, options.data
        if options.policy:
            from statelatch_sidecar.cli.own_sidecar import own_sidecar

            data = data or Path(DEFAULT_DATA)
            sidecar = own_sidecar(options.policy, options.set, data)
            address = await running.enter_async_context(sidecar)
        elif data:
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
        elif options.session or listener:
            # Any other session ends with this process, and so do its reviews.
            data = default_folder(address)
        gateway = open_gateway(
            await running.enter_async_context(_client(address)),
            servers,
            Callers(session_id, options.subject, tokens, transient=session_id != options.session),
            attributes=dict(options.attribute),
            rules=options.no_effect,
            narrow=options.narrow,
            data=data,
            limits=PoolLimits(options.max_callers, options.caller_idle),
        )
        server = await running.enter_async_context(gateway)
        if listener:
            names = options.host_name
            yield lambda stop: http_transport.serve(server, stop, listener, tokens, names)
        else:
            yield lambda stop: stdio_transport.serve(server, stop)


def _client(address: str) -> AsyncClient:
    try:
        return AsyncClient(address, timeout_s=_SIDECAR_TIMEOUT_S)
    except ValueError as error:
        raise Stop(error) from None
