"""A server's news of changes to its lists and resources, and the sessions that are told."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import anyio
from anyio.abc import TaskGroup
from mcp import Client, types
from mcp.server.subscriptions import SubscriptionBus
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import (
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
)

from statelatch_sidecar.gateway.messages import AnyRequest, Payload, as_payload, send_request
from statelatch_sidecar.gateway.relay import Relay

_RETRY_S = 1


class Subscriptions:
    """The subscriptions to one server's changes. They outlast a connection."""

    def __init__(self, relay: Relay, on_tools_changed: Callable[[], None]) -> None:
        # The server's resources and prompts, by the method that lists them, until they change.
        self.listings: dict[str, list[Payload]] = {}
        # The sessions that are told when those lists change.
        self.listeners: WeakSet[SubscriptionBus] = WeakSet()
        self._relay, self._on_tools_changed = relay, on_tools_changed
        self._subscribers: dict[str, list[SubscriptionBus]] = {}
        # A modern server has a stream for each URI.
        self._streams: dict[str, anyio.CancelScope] = {}
        self._connection: tuple[Client, TaskGroup] | None = None

    def attach(self, client: Client, tasks: TaskGroup, *, is_first: bool) -> None:
        """Take up a new connection, whose end ends `tasks`, and renew the subscriptions on it."""
        self._connection, self._streams = (client, tasks), {}
        if is_first:
            for event in (ResourcesListChanged(), PromptsListChanged()):
                tasks.start_soon(self._list_changed, event)
        capabilities = as_payload(client.server_capabilities)
        lists = {
            f"{kind}_list_changed": True
            for kind in ("tools", "resources", "prompts")
            if capabilities.get(kind, {}).get("listChanged")
        }
        if lists and client.session.discover_result:
            # A server repeats no change that came while the stream was down.
            tasks.start_soon(_listen, client, lists, self._on_tools_changed)
        for uri in self._subscribers:
            tasks.start_soon(self._renew, uri)

    async def subscribe(self, uri: str, subscriber: SubscriptionBus) -> None:
        """Tell `subscriber` of a resource's updates. The server must be connected."""
        if uri not in self._subscribers:
            await self._watch(uri)
        self._subscribers.setdefault(uri, []).append(subscriber)

    async def unsubscribe(self, uri: str, subscriber: SubscriptionBus) -> None:
        self._subscribers[uri].remove(subscriber)
        if not self._subscribers[uri]:
            del self._subscribers[uri]
            if stream := self._streams.pop(uri, None):
                stream.cancel()
            else:
                await self._relay.tell("resources/unsubscribe", {"uri": uri})

    async def on_notification(self, message: object) -> None:
        match message:
            case types.ToolListChangedNotification():
                self._on_tools_changed()
            case types.ResourceListChangedNotification():
                await self._list_changed(ResourcesListChanged())
            case types.PromptListChangedNotification():
                await self._list_changed(PromptsListChanged())
            case types.ResourceUpdatedNotification():
                uri = message.params.uri
                # An update may be about a part of the resource that was subscribed to.
                buses = (b for own, b in self._subscribers.items() if uri.startswith(own))
                await _publish({bus for each in buses for bus in each}, ResourceUpdated(uri))

    async def _watch(self, uri: str) -> None:
        assert self._connection
        client, tasks = self._connection
        if not client.session.discover_result:
            request = AnyRequest(method="resources/subscribe", params={"uri": uri})
            await send_request(client.session, request)
        elif uri not in self._streams:
            self._streams[uri] = scope = anyio.CancelScope()
            wanted, tried = {"resource_subscriptions": [uri]}, anyio.Event()

            async def listen() -> None:
                with scope:
                    await _listen(client, wanted, on_open=tried.set, on_close=tried.set)

            tasks.start_soon(listen)
            await tried.wait()

    async def _renew(self, uri: str) -> None:
        with suppress(MCPError):
            await self._watch(uri)

    async def _list_changed(self, event: ServerEvent) -> None:
        self.listings.clear()
        await _publish(self.listeners, event)


async def _listen(
    client: Client,
    wanted: dict[str, Any],
    on_open: Callable[[], None],
    on_close: Callable[[], None] = lambda: None,
) -> None:
    """Keep a modern server's stream open. What it brings arrives at `on_notification`."""
    while True:
        try:
            with suppress(MCPError, RuntimeError):
                async with client.listen(**wanted) as events:
                    on_open()
                    async for _ in events:
                        pass
        finally:
            on_close()
        await anyio.sleep(_RETRY_S)


async def _publish(buses: Iterable[SubscriptionBus], event: ServerEvent) -> None:
    for bus in list(buses):
        await bus.publish(event)
