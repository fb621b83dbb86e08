"""Holding servers to the policy's pins: fetching those, and reporting what differs from them."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from mcp import types

from statelatch import AsyncClient, SidecarError
from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.gateway.cancellation import cancellable
from statelatch_sidecar.gateway.messages import as_payload
from statelatch_sidecar.gateway.tool_naming import PINNED, ToolId, assign_names
from statelatch_sidecar.gateway.upstream import Upstream
from statelatch_sidecar.policy.pins import Listing, Pins, read_pins

log = logging.getLogger("statelatch.gateway")


def listing_of(upstream: Upstream) -> Listing:
    """Return what a server says now, with each tool under the server's own name for it."""
    return Listing(upstream.instructions, {each.name: as_payload(each) for each in upstream.tools})


def pins_for(listings: Mapping[str, Listing], before: Pins, policy: Collection[str]) -> Pins:
    """Return the pins that accept these listings. A tool that has a listed name keeps it."""
    pinned = {
        ToolId(server, tool["name"]): name
        for server, listing in before.servers.items()
        for name, tool in listing.tools.items()
    }
    listed = (ToolId(server, name) for server, each in listings.items() for name in each.tools)
    ranks = dict.fromkeys(listed, 0) | dict.fromkeys(pinned, PINNED)
    names = assign_names(ranks, pinned, {*before.servers, *listings}, policy)
    servers = dict(before.servers)
    for server, listing in listings.items():
        named = ((names.get(ToolId(server, own)), tool) for own, tool in listing.tools.items())
        servers[server] = Listing(listing.instructions, {name: t for name, t in named if name})
    return Pins(servers)


class PinKeeper:
    """Keeps the pins of the policy in effect, and tells the sidecar of each listing once."""

    def __init__(self, client: AsyncClient) -> None:
        self._transport = client._transport
        self._pins: Pins | None = None
        self._prompt_version = ""
        # For each server: the pins, the tools and the instructions of its last report.
        self._reported: WeakKeyDictionary[Upstream, tuple[Pins, list[types.Tool], str]] = (
            WeakKeyDictionary()
        )

    async def check(self, upstreams: Iterable[Upstream], prompt_version: str) -> Pins | None:
        """Return the pins that go with a prompt, having reported any listing that is new."""
        if prompt_version != self._prompt_version:
            await self._fetch()
        pins = self._pins
        await self._report(upstreams, pins)
        return pins

    async def instructions(self, upstreams: list[Upstream]) -> list[str]:
        """Return the servers' instructions: as pinned, unless the policy is only in shadow mode."""
        try:
            in_shadow, pins = await self._fetch(), self._pins
            await self._report(upstreams, pins)
        except SidecarError as error:
            log.warning("%s; the servers' instructions are withheld", error)
            return []
        if pins is None or in_shadow:
            return [each.instructions for each in upstreams]
        names = (each.name_in(pins) for each in upstreams)
        return [pins.servers[name].instructions for name in names if name in pins.servers]

    async def _fetch(self) -> bool:
        """Take in the policy's pins, and return whether it is in shadow mode for everyone."""
        reply: pb.GetPinsResponse = await self._call("GetPins", pb.GetPinsRequest())
        if reply.prompt_version != self._prompt_version:
            self._pins = read_pins(reply.pins_json) if reply.pins_json else None
            self._prompt_version = reply.prompt_version
        return reply.shadow

    async def _report(self, upstreams: Iterable[Upstream], pins: Pins | None) -> None:
        if pins is None:
            return
        for upstream in upstreams:
            now, last = (pins, upstream.tools, upstream.instructions), self._reported.get(upstream)
            if not upstream.has_listed or now == last:
                continue
            server = upstream.name_in(pins)
            listing = msgspec.json.encode(listing_of(upstream)).decode()
            request = pb.ReportToolsRequest(server=server, listing_json=listing)
            try:
                if message := (await self._call("ReportTools", request)).message:
                    log.warning("%s", message)
            except SidecarError as error:
                if error.reason in ("UNREACHABLE", "OVERLOADED"):
                    raise
                # The pins hold all the same, and one server's listing must not stop the others.
                log.error("cannot report the tools of `%s`: %s", server, error)
            self._reported[upstream] = now

    async def _call(self, method: str, request: object) -> Any:
        return await cancellable(self._transport.call(method, request))
