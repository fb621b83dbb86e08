"""A legacy host's connection, over which it can be told and asked things at any time."""

import asyncio
from collections.abc import Awaitable, Callable

from mcp.shared.subscriptions import ResourceUpdated, ServerEvent, event_to_notification

from statelatch_sidecar.gateway.gate import Gate


class HostConnection:
    """Sends a host its session's changes, and lets the servers reach it between its requests."""

    def __init__(self, gate: Gate) -> None:
        # How to end each of its subscriptions, by URI.
        self.subscriptions: dict[str, Callable[[], Awaitable[None]]] = {}
        self._gate = gate
        self._relays = [upstream.relay for upstream in gate.session.registry.upstreams]
        for relay in self._relays:
            relay.standing.append(gate)
        # A change that comes twice before it is sent is sent once.
        self._unsent: dict[ServerEvent, None] = {}
        self._changed = asyncio.Event()
        self._stop_hearing = gate.session.changes.subscribe(self._hear)
        self._sender = asyncio.create_task(self._send_changes())

    async def close(self) -> None:
        self._sender.cancel()
        self._stop_hearing()
        for relay in self._relays:
            relay.standing.remove(self._gate)
        while self.subscriptions:
            await self.subscriptions.popitem()[1]()

    def _hear(self, event: ServerEvent) -> None:
        uris = tuple(self.subscriptions)
        if not isinstance(event, ResourceUpdated) or event.uri.startswith(uris):
            self._unsent[event] = None
            self._changed.set()

    async def _send_changes(self) -> None:
        with self._gate.session.watched():
            while await self._changed.wait():
                self._changed.clear()
                events, self._unsent = self._unsent, {}
                for event in events:
                    params = {"uri": event.uri} if isinstance(event, ResourceUpdated) else None
                    await self._gate.host.notify(event_to_notification(event, {}).method, params)
