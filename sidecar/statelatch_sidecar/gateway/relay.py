"""What passes over one server's connection besides its list of tools, in either protocol era.

`Relay.request` gives a final result, whether the server answers at once, returns to ask for input,
or runs a task. What the server sends of its own accord goes to the hosts that use the connection.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Protocol
from weakref import WeakSet

import anyio
from anyio.abc import TaskGroup, TaskStatus
from mcp import Client, types
from mcp.client import MCPMessage, SendNext
from mcp.client.session import ClientSession
from mcp.server.subscriptions import SubscriptionBus
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import (
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
)

from statelatch_sidecar.gateway.hosts import (
    RELATED_TASK,
    TASKS_EXTENSION,
    AnyNotification,
    AnyRequest,
    AnyResult,
    Host,
    Payload,
    as_payload,
)

# For `init`, since some servers list a tool only to a host that can answer its questions.
EVERY_CAPABILITY: Payload = {
    "sampling": {"tools": {}},
    "elicitation": {"form": {}, "url": {}},
    "roots": {"listChanged": True},
}

_MAX_ROUNDS = 100
_RETRY_S = 1
_PAUSE_S = 0.1
_CANCEL_S = 2
_ROOTS_S = 5
_MAX_POLL_S = 5


class Peer(Protocol):
    """A session's host, as far as the policy lets a server reach it."""

    host: Host

    @property
    def session(self) -> object: ...

    @property
    def capabilities(self) -> Payload:
        """What the host can answer, and the policy permits."""

    async def ask(self, server: str, method: str, params: Payload) -> Payload: ...

    async def log(self, params: Payload) -> None: ...

    async def progress(self, progress: float, total: float | None, message: str | None) -> None: ...

    def task_status(self, message: str | None) -> None: ...


class InputRefused(Exception):
    """The server returned to ask for input, and could not be given it. It is doing nothing more."""


class _TaskRequest(AnyRequest):
    # Over HTTP, the SDK repeats this param in a header.
    name_param: ClassVar[str | None] = "taskId"


# For whom a request is being sent. The SDK's middleware runs in the sender's task.
_sender: ContextVar[Peer | None] = ContextVar("sender", default=None)


class Relay:
    """The traffic of one server with the hosts of one caller. It outlasts a connection."""

    def __init__(self, name: str) -> None:
        self.name = name
        # The server's, as last seen. None until it has answered.
        self.capabilities: Payload | None = None
        # What a handshake declares. None until a host has used the server.
        self.host_capabilities: Payload | None = None
        # The server's last answer to each method that lists.
        self.listings: dict[str, list[Payload]] = {}
        # Told when those lists change.
        self.listeners: WeakSet[SubscriptionBus] = WeakSet()
        # The hosts that are connected with a handshake, and so can be reached at any time.
        self.standing: list[Peer] = []
        self._waiting: list[Peer] = []
        self._subscribers: dict[str, list[SubscriptionBus]] = {}
        self._streams: dict[str, anyio.CancelScope] = {}
        self._connection: tuple[Client, TaskGroup] | None = None
        # What the last handshake declared, until a host's request has used that connection.
        self._declared: Payload | None = None
        self._lacks_roots = False
        # There from a server's request for roots until the next request to the server.
        self._roots_answered: anyio.Event | None = None

    @property
    def needs_handshake(self) -> bool:
        """Whether the connection is unused, and declared other capabilities than its host's."""
        return self._declared not in (None, self.host_capabilities or {})

    def has(self, capability: str) -> bool:
        """Return whether the server has a capability. Until it has answered, it may have any."""
        return self.capabilities is None or capability in self.capabilities

    def client_options(self) -> dict[str, Any]:
        """Return the arguments of `Client` that lead its traffic through here."""
        return {
            "middleware": [self._send],
            "sampling_callback": partial(self._on_request, "sampling/createMessage"),
            "elicitation_callback": partial(self._on_request, "elicitation/create"),
            "list_roots_callback": partial(self._on_request, "roots/list"),
        }

    def attach(self, client: Client, tasks: TaskGroup) -> None:
        """Take up a new connection, whose end ends `tasks`, and renew the subscriptions on it."""
        self._connection, self._streams = (client, tasks), {}
        if self.capabilities is None:
            for event in (ResourcesListChanged(), PromptsListChanged()):
                tasks.start_soon(self._list_changed, event)
        self.capabilities = own = as_payload(client.server_capabilities)
        lists = {
            f"{kind}_list_changed": True
            for kind in ("resources", "prompts")
            if own.get(kind, {}).get("listChanged")
        }
        if lists and client.session.discover_result:
            tasks.start_soon(self._listen, client, anyio.CancelScope(), lists)
        for uri in self._subscribers:
            tasks.start_soon(self._renew, uri)

    async def request(
        self, session: ClientSession, method: str, params: Payload, peer: Peer
    ) -> Payload:
        """Return the final result of a request. Raises `MCPError` or `InputRefused`.

        It is sent again only when the server's own answer asks for that.
        """
        answers: Payload = {}
        self._declared = None
        with self._serving(peer):
            for _ in range(_MAX_ROUNDS):
                request = AnyRequest(method=method, params=params | answers)
                result = await _result(session, request, peer.progress)
                if result.get("resultType") != "input_required":
                    return result
                answers = {key: result[key] for key in result if key == "requestState"}
                if questions := result.get("inputRequests"):
                    answers["inputResponses"] = await self._answers(questions, peer)
                else:
                    await anyio.sleep(_PAUSE_S)
        raise InputRefused(f"the server returned for more input {_MAX_ROUNDS} times")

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
                await self.tell("resources/unsubscribe", {"uri": uri})

    async def tell(self, method: str, params: Payload | None = None) -> None:
        """Send a message that only the earlier protocols have, if the server is connected."""
        if self._connection is None:
            return
        gone = (MCPError, RuntimeError, anyio.BrokenResourceError, anyio.ClosedResourceError)
        with suppress(*gone), anyio.move_on_after(_CANCEL_S, shield=True):
            if (session := self._connection[0].session).discover_result:
                return
            if method.startswith("notifications/"):
                notification: Any = AnyNotification(method=method, params=params)
                await session.send_notification(notification)
            else:
                await _result(session, AnyRequest(method=method, params=params))

    async def roots_changed(self) -> None:
        if "roots" in (self.host_capabilities or ()):
            await self.tell("notifications/roots/list_changed")

    async def settle_roots(self, peer: Peer) -> None:
        """Let a server that has asked for roots get them, before it is sent a request.

        If no host could be asked at the time, the server is told to ask again.
        """
        if self._lacks_roots and "roots" in peer.capabilities and peer.host.takes_questions:
            self._lacks_roots, self._roots_answered = False, anyio.Event()
            with self._serving(peer):
                await self.roots_changed()
                await self._wait_for_roots()
        else:
            await self._wait_for_roots()

    async def on_notification(self, message: object) -> None:
        match message:
            case types.LoggingMessageNotification():
                for peer in self._peers():
                    await peer.log({"data": None} | as_payload(message.params))
            case types.ElicitCompleteNotification():
                for peer in self._peers():
                    if not peer.host.modern:
                        await peer.host.notify(message.method, as_payload(message.params))
            case types.ResourceListChangedNotification():
                await self._list_changed(ResourcesListChanged())
            case types.PromptListChangedNotification():
                await self._list_changed(PromptsListChanged())
            case types.ResourceUpdatedNotification():
                uri = message.params.uri
                # An update may be about a part of the resource that was subscribed to.
                buses = (b for own, b in self._subscribers.items() if uri.startswith(own))
                await _publish({bus for each in buses for bus in each}, ResourceUpdated(uri))

    async def _wait_for_roots(self) -> None:
        if answered := self._roots_answered:
            with anyio.move_on_after(_ROOTS_S):
                await answered.wait()
                # Nothing in the protocol says when a server has taken them in.
                await anyio.sleep(_PAUSE_S)
        self._roots_answered = None

    @contextmanager
    def _serving(self, peer: Peer) -> Iterator[None]:
        self._waiting.append(peer)
        token = _sender.set(peer)
        try:
            yield
        finally:
            _sender.reset(token)
            self._waiting.remove(peer)

    def _peers(self) -> list[Peer]:
        """Return a host for each session that waits for the server, or else that is connected.

        Of a session's hosts, one that takes questions comes first.
        """
        peers = sorted(self._waiting or self.standing, key=lambda peer: peer.host.takes_questions)
        return list({peer.session: peer for peer in peers}.values())

    async def _on_request(self, method: str, _: object, params: Any = None) -> Any:
        """Answer a request of a server up to 2025-11-25, which does not say what call it is for."""
        peers = self._peers()
        if len(peers) != 1 or not peers[0].host.takes_questions:
            self._lacks_roots |= method == "roots/list"
            why = "several sessions use this server" if peers[1:] else "no host can be asked now"
            return types.ErrorData(code=types.INVALID_REQUEST, message=why)
        answered = anyio.Event()
        if method == "roots/list":
            self._roots_answered = answered = self._roots_answered or answered
        try:
            return await peers[0].ask(self.name, method, _own(as_payload(params) if params else {}))
        finally:
            answered.set()

    async def _answers(self, questions: Payload, peer: Peer) -> Payload:
        try:
            return {
                key: await peer.ask(self.name, each["method"], _own(each.get("params") or {}))
                for key, each in questions.items()
            }
        except MCPError as error:
            raise InputRefused(f"the server asked for input, but {error.message}") from None

    async def _send(self, message: MCPMessage[ClientSession], send: SendNext) -> Payload:
        """Declare the host's capabilities in place of the SDK's, and see a task to its end."""
        peer = _sender.get()
        if message.method == "initialize":
            self._declared = self.host_capabilities or {}
            params = {**message.params, "capabilities": self._declared}
            return await send(replace(message, params=params))
        if types.CLIENT_CAPABILITIES_META_KEY in message.meta:
            message = message.with_meta(self._envelope(peer))
        result = await send(message)
        if peer and message.method == "tools/call":
            if result.get("resultType") == "task":
                return await self._task_result(message.context, result, peer)
            if "task" in message.params and "task" in result:
                return _own(await self._task_result(message.context, result["task"], peer))
        return result

    def _envelope(self, peer: Peer | None) -> Payload:
        """Return what a request of 2026-07-28 says about its host."""
        if peer is None:
            return {types.CLIENT_CAPABILITIES_META_KEY: self.host_capabilities or {}}
        # The gateway waits for a task on behalf of a host that cannot.
        capabilities: Payload = peer.capabilities | {"extensions": {TASKS_EXTENSION: {}}}
        level = peer.host.log_level or (None if peer.host.modern else "info")
        logging = {types.LOG_LEVEL_META_KEY: level} if level else {}
        return {types.CLIENT_CAPABILITIES_META_KEY: capabilities} | logging

    async def _task_result(self, session: ClientSession, task: Payload, peer: Peer) -> Payload:
        """Poll a task until it has a result. If the call is given up, so is the task."""
        task_id, answered = task["taskId"], set[str]()
        pause_s = 0.0

        async def send(method: str, **params: Any) -> Payload:
            request = _TaskRequest(method=method, params={"taskId": task_id, **params})
            return await _result(session, request)

        try:
            while True:
                peer.task_status(task.get("statusMessage"))
                if task["status"] != "working" and not session.discover_result:
                    # It waits for the end, and the server asks its questions meanwhile.
                    return await send("tasks/result")
                if task["status"] == "cancelled":
                    raise MCPError(types.INTERNAL_ERROR, "the server cancelled the task")
                if "error" in task:
                    raise MCPError.from_error_data(types.ErrorData.model_validate(task["error"]))
                if "result" in task:
                    return {"resultType": "complete", **task["result"]}
                questions = task.get("inputRequests") or {}
                if new := {key: questions[key] for key in questions if key not in answered}:
                    await send("tasks/update", inputResponses=await self._answers(new, peer))
                    answered.update(new)
                await anyio.sleep(pause_s)
                interval_ms = task.get("pollIntervalMs") or task.get("pollInterval") or 1000
                pause_s = min(interval_ms / 1000, _MAX_POLL_S)
                task = await send("tasks/get")
        except (anyio.get_cancelled_exc_class(), InputRefused) as error:
            with anyio.move_on_after(_CANCEL_S, shield=True), suppress(MCPError):
                await send("tasks/cancel")
            if isinstance(error, InputRefused):
                # A server need not heed a cancellation, so the task may still do its work.
                raise RuntimeError(str(error)) from None
            raise

    async def _watch(self, uri: str) -> None:
        assert self._connection
        client, tasks = self._connection
        if not client.session.discover_result:
            request = AnyRequest(method="resources/subscribe", params={"uri": uri})
            await _result(client.session, request)
        elif uri not in self._streams:
            self._streams[uri] = scope = anyio.CancelScope()
            await tasks.start(self._listen, client, scope, {"resource_subscriptions": [uri]})

    async def _renew(self, uri: str) -> None:
        with suppress(MCPError):
            await self._watch(uri)

    async def _listen(
        self,
        client: Client,
        scope: anyio.CancelScope,
        wanted: dict[str, Any],
        *,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Keep a stream of 2026-07-28 open. What it brings arrives at `on_notification`."""

        def started() -> None:
            nonlocal task_status
            task_status.started()
            task_status = anyio.TASK_STATUS_IGNORED

        with scope:
            while True:
                with suppress(MCPError, RuntimeError):
                    async with client.listen(**wanted) as events:
                        started()
                        async for _ in events:
                            pass
                started()
                await anyio.sleep(_RETRY_S)
        started()

    async def _list_changed(self, event: ServerEvent) -> None:
        self.listings.clear()
        await _publish(self.listeners, event)


async def _result(
    session: ClientSession, request: AnyRequest, progress: ProgressFnT | None = None
) -> Payload:
    return (await session.send_request(request, AnyResult, progress_callback=progress)).model_dump()


async def _publish(buses: Iterable[SubscriptionBus], event: ServerEvent) -> None:
    for bus in list(buses):
        await bus.publish(event)


def _own(payload: Payload) -> Payload:
    """Return params or a result without what ties them to the server's tasks."""
    meta = {key: value for key, value in payload.get("_meta", {}).items() if key != RELATED_TASK}
    rest = {key: value for key, value in payload.items() if key not in ("task", "_meta")}
    return rest | ({"_meta": meta} if meta else {})
