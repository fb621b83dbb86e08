"""The connections to the upstream servers: one set for each caller, and a bound on the sets."""

import logging
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.gateway import known_tools
from statelatch_sidecar.gateway.config import ServerConfig
from statelatch_sidecar.gateway.pinning import listing_of
from statelatch_sidecar.gateway.relay import EVERY_CAPABILITY
from statelatch_sidecar.gateway.tool_registry import ToolRegistry
from statelatch_sidecar.gateway.upstream import Upstream, UpstreamUnavailable, describe
from statelatch_sidecar.policy.pins import Listing

log = logging.getLogger("statelatch.gateway")

_SWEEP_S = 1


class PoolLimits(NamedTuple):
    """How many callers may be connected at once, and for how long without a request."""

    callers: int = 64
    idle_s: float = 1800


class PoolFull(Exception):
    """Every connected caller has a request under way, so none can make room for another."""


@dataclass
class _Lease:
    """The state of a caller whose servers are connected, or are about to be."""

    requests: int = 0
    connected: bool = False
    idle_since: float = math.inf


class UpstreamPool:
    """Gives each caller its own process of, or session with, every server.

    A server may remember what it is told, so no connection ever passes from one caller to another.
    """

    def __init__(self, first: ToolRegistry, limits: PoolLimits | None) -> None:
        """Without `limits` the gateway has a single caller, which keeps `first` to the end."""
        self._first, self._limits = first, limits
        self._by_caller: WeakValueDictionary[str, ToolRegistry] = WeakValueDictionary()
        self._leases: dict[ToolRegistry, _Lease] = {}
        # Held while a lease ends or begins, so that old servers are gone before new ones start.
        self._changing = anyio.Lock()

    def registry_of(self, caller: str) -> ToolRegistry:
        if self._limits is None:
            return self._first
        return self._by_caller.get(caller) or self._by_caller.setdefault(caller, self._first.fork())

    @asynccontextmanager
    async def lease(self, registry: ToolRegistry) -> AsyncIterator[None]:
        """Keep a caller's servers connected during the block. Raises `PoolFull`."""
        if self._limits is None:
            yield
            return
        lease = self._leases.get(registry) or await self._admit(registry, self._limits.callers)
        lease.requests += 1
        lease.idle_since = math.inf
        try:
            if not lease.connected:
                await registry.connect()
                lease.connected = True
            yield
        finally:
            lease.requests -= 1
            if not lease.requests:
                lease.idle_since = anyio.current_time()

    def release(self, registry: ToolRegistry) -> None:
        """Have the next sweep disconnect an idle caller that will not come back."""
        if (lease := self._leases.get(registry)) and not lease.requests:
            lease.idle_since = -math.inf

    async def close_idle(self) -> None:
        """Disconnect each caller that stays idle for too long, until cancelled."""
        while self._limits:
            await anyio.sleep(_SWEEP_S)
            async with self._changing:
                cutoff = anyio.current_time() - self._limits.idle_s
                while await self._close_longest_idle(before=cutoff):
                    pass

    async def _admit(self, registry: ToolRegistry, limit: int) -> _Lease:
        async with self._changing:
            if registry not in self._leases and len(self._leases) >= limit:
                if not await self._close_longest_idle(before=math.inf):
                    raise PoolFull(f"the gateway is busy with its limit of callers ({limit})")
                log.warning("at --max-callers %d; closed the servers of the longest idle", limit)
            return self._leases.setdefault(registry, _Lease())

    async def _close_longest_idle(self, *, before: float) -> bool:
        """Disconnect the caller that has been idle longest. Return False if none was by then."""
        registry = min(self._leases, key=lambda each: self._leases[each].idle_since, default=None)
        if registry is None or self._leases[registry].idle_since >= before:
            return False
        del self._leases[registry]
        with anyio.CancelScope(shield=True):
            await registry.disconnect()
        return True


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
                        upstream.relay.host_capabilities = EVERY_CAPABILITY
                        starts.start_soon(upstream.ensure_connected)
            else:
                await registry.connect()
                _report_missing(upstreams)
            _keep_names(upstreams, servers)
            yield registry
            connections.cancel_scope.cancel()
    except ExceptionGroup as group:
        if refusals := group.subgroup((UpstreamUnavailable, StartError)):
            raise StartError(describe(refusals)) from None
        raise


def _keep_names(upstreams: list[Upstream], servers: Mapping[str, ServerConfig]) -> None:
    """Remember the tools of each server that is up, and recall those of each that is down."""
    for each in upstreams if len(upstreams) > 1 else ():
        if each.has_listed:
            known_tools.remember(each.name, servers[each.name], [tool.name for tool in each.tools])
        else:
            each.earlier_names = known_tools.recall(each.name, servers[each.name])


def _report_missing(upstreams: list[Upstream]) -> None:
    missing = [each for each in upstreams if not each.has_listed]
    if len(missing) == len(upstreams):
        raise StartError("; ".join(each.failure for each in missing))
    for each in missing:
        why = each.failure or f"the server `{each.name}` is slow to start"
        log.warning("%s; it joins when it answers", why)


async def list_servers(servers: Mapping[str, ServerConfig]) -> tuple[dict[str, Listing], set[str]]:
    """Return what each server lists, and the capabilities that any has. Raises `StartError`."""
    async with open_registry(servers, need_all=True) as registry:
        upstreams = registry.upstreams
        capabilities = {name for each in upstreams for name in each.relay.capabilities or ()}
        return {each.name: listing_of(each) for each in upstreams}, capabilities
