"""The connections to the upstream servers: one set for each caller, and a bound on the sets."""

import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio

from statelatch_sidecar.gateway.tool_registry import ToolRegistry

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
        self.first, self._limits = first, limits
        self._by_caller: WeakValueDictionary[str, ToolRegistry] = WeakValueDictionary()
        self._leases: dict[ToolRegistry, _Lease] = {}
        # Held while a lease ends or begins, so that old servers are gone before new ones start.
        self._changing = anyio.Lock()

    def registry_of(self, caller: str) -> ToolRegistry:
        if self._limits is None:
            return self.first
        return self._by_caller.get(caller) or self._by_caller.setdefault(caller, self.first.fork())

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
