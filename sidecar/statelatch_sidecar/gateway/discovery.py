"""The first connection to the servers, which finds out what tools they have."""

import hashlib
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import msgspec

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.gateway.config import ServerConfig, state_folder
from statelatch_sidecar.gateway.pinning import listing_of
from statelatch_sidecar.gateway.tool_registry import ToolRegistry
from statelatch_sidecar.gateway.upstream import Upstream, UpstreamUnavailable, describe
from statelatch_sidecar.policy.pins import Listing

log = logging.getLogger("statelatch.gateway")

# For `init`, since some servers list a tool only to a host that can answer its questions.
_EVERY_CAPABILITY = {
    "sampling": {"tools": {}},
    "elicitation": {"form": {}, "url": {}},
    "roots": {"listChanged": True},
}


@asynccontextmanager
async def open_registry(
    servers: Mapping[str, ServerConfig], *, need_all: bool = False
) -> AsyncIterator[ToolRegistry]:
    """Connect to the servers. The block's end disconnects forks too.

    Raises `StartError` if none answers or, with `need_all`, if any does not. That is for an
    import, so the servers are then told of a host that has every capability.
    """
    try:
        async with anyio.create_task_group() as connections:
            upstreams = [Upstream(name, server, connections) for name, server in servers.items()]
            registry = ToolRegistry(upstreams)
            if need_all:
                async with anyio.create_task_group() as starts:
                    for upstream in upstreams:
                        upstream.relay.host_capabilities = _EVERY_CAPABILITY
                        starts.start_soon(upstream.ensure_connected)
            else:
                await registry.connect()
                _report_missing(upstreams)
            if len(upstreams) > 1:
                for upstream in upstreams:
                    _keep_names(upstream, servers[upstream.name])
            yield registry
            connections.cancel_scope.cancel()
    except ExceptionGroup as group:
        if refusals := group.subgroup((UpstreamUnavailable, StartError)):
            raise StartError(describe(refusals)) from None
        raise


async def list_servers(servers: Mapping[str, ServerConfig]) -> tuple[dict[str, Listing], set[str]]:
    """Return what each server lists, and the capabilities that any has. Raises `StartError`."""
    async with open_registry(servers, need_all=True) as registry:
        upstreams = registry.upstreams
        capabilities = {name for each in upstreams for name in each.relay.capabilities or ()}
        return {each.name: listing_of(each) for each in upstreams}, capabilities


def _report_missing(upstreams: list[Upstream]) -> None:
    missing = [each for each in upstreams if not each.has_listed]
    if len(missing) == len(upstreams):
        raise StartError("; ".join(each.failure for each in missing))
    for each in missing:
        why = each.failure or f"the server `{each.name}` is slow to start"
        log.warning("%s; it joins when it answers", why)


def _keep_names(upstream: Upstream, server: ServerConfig) -> None:
    """Save the names of a server's tools if it is up, and recall them if it is down.

    Under a policy with no pins, another server's tool could otherwise take one of those names, and
    with it the rules. A saved name only ever keeps a tool from an action.
    """
    saved: list[str] = []
    with suppress(OSError, RuntimeError, msgspec.DecodeError):
        saved = msgspec.json.decode(_names_file(upstream.name, server).read_bytes(), type=list[str])
    if not upstream.has_listed:
        upstream.earlier_names = saved
    elif (names := [tool.name for tool in upstream.tools]) != saved:
        try:
            file = _names_file(upstream.name, server)
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.write_bytes(msgspec.json.encode(names))
        except (OSError, RuntimeError) as error:
            log.warning("cannot keep the names of the tools of `%s`: %s", upstream.name, error)


def _names_file(name: str, server: ServerConfig) -> Path:
    identity = msgspec.json.encode([name, server.command, server.args, server.url])
    return state_folder() / f"tools-{hashlib.sha256(identity).hexdigest()[:16]}.json"
