"""The requests to one server, and its questions and logs for the hosts that use it.

`Relay.request` gives a final result, whether the server answers at once, returns to ask for input,
or runs a task.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import anyio
from mcp import Client, types
from mcp.client import MCPMessage, SendNext
from mcp.client.session import ClientSession
from mcp.shared.exceptions import MCPError

from statelatch_sidecar.gateway.hosts import Host
from statelatch_sidecar.gateway.messages import (
    RELATED_TASK,
    TASKS_EXTENSION,
    AnyNotification,
    AnyRequest,
    InputRefused,
    Payload,
    as_payload,
    send_request,
)
from statelatch_sidecar.gateway.server_tasks import follow_task

_MAX_ROUNDS = 100
_PAUSE_S = 0.1
_TELL_S = 2
_ROOTS_S = 5


class Peer(Protocol):
    """A session's host, as far as the policy lets a server reach it. `Gate` implements this."""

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
        # The legacy hosts that are connected, and so can be reached at any time.
        self.standing: list[Peer] = []
        # The hosts that have a request under way.
        self._waiting: list[Peer] = []
        self._session: ClientSession | None = None
        # What the last handshake declared, until a host's request has used that connection.
        self._declared: Payload | None = None
        # The server asked for roots when no host could be asked.
        self._lacks_roots = False
        # Kept from a server's request for roots until the next request to the server.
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

    def attach(self, client: Client) -> None:
        """Take up a new connection."""
        self._session, self.capabilities = client.session, as_payload(client.server_capabilities)

    async def request(self, method: str, params: Payload, peer: Peer) -> Payload:
        """Return the final result of a request. Raises `MCPError` or `InputRefused`.

        It is sent again only when the server's own answer asks for that.
        """
        assert self._session
        session, self._declared = self._session, None
        answers: Payload = {}
        with self._serving(peer):
            for _ in range(_MAX_ROUNDS):
                request = AnyRequest(method=method, params=params | answers)
                result = await send_request(session, request, peer.progress)
                if result.get("resultType") != "input_required":
                    return result
                answers = {key: result[key] for key in result if key == "requestState"}
                if questions := result.get("inputRequests"):
                    answers["inputResponses"] = await self._answers(questions, peer)
                else:
                    await anyio.sleep(_PAUSE_S)
        raise InputRefused(f"the server returned for more input {_MAX_ROUNDS} times")

    async def tell(self, method: str, params: Payload | None = None) -> None:
        """Send a message that only a legacy server takes, if such a server is connected."""
        session = self._session
        if session is None or session.discover_result:
            return
        gone = (MCPError, RuntimeError, anyio.BrokenResourceError, anyio.ClosedResourceError)
        with suppress(*gone), anyio.move_on_after(_TELL_S, shield=True):
            if method.startswith("notifications/"):
                notification: Any = AnyNotification(method=method, params=params)
                await session.send_notification(notification)
            else:
                await send_request(session, AnyRequest(method=method, params=params))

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

    async def _wait_for_roots(self) -> None:
        if answered := self._roots_answered:
            with anyio.move_on_after(_ROOTS_S):
                await answered.wait()
                # Nothing in the protocol says when a server has taken them in.
                await anyio.sleep(_PAUSE_S)
        self._roots_answered = None

    @contextmanager
    def _serving(self, peer: Peer) -> Iterator[None]:
        """Have the server's questions and logs go to this host during the block."""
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
        """Answer a legacy server's request, which does not say what call it is for."""
        peers = self._peers()
        if len(peers) != 1 or not peers[0].host.takes_questions:
            self._lacks_roots |= method == "roots/list"
            why = "several sessions use this server" if peers[1:] else "no host can be asked now"
            return types.ErrorData(code=types.INVALID_REQUEST, message=why)
        answered = anyio.Event()
        if method == "roots/list":
            self._roots_answered = answered = self._roots_answered or answered
        question = _without_task(as_payload(params)) if params else {}
        try:
            return await peers[0].ask(self.name, method, question)
        finally:
            answered.set()

    async def _answers(self, questions: Payload, peer: Peer) -> Payload:
        answers = {}
        try:
            for key, question in questions.items():
                params = _without_task(question.get("params") or {})
                answers[key] = await peer.ask(self.name, question["method"], params)
        except MCPError as error:
            raise InputRefused(f"the server asked for input, but {error.message}") from None
        return answers

    async def _send(self, message: MCPMessage[ClientSession], send: SendNext) -> Payload:
        """Declare the host's capabilities in place of the SDK's, and see a task to its end."""
        peer = _sender.get()
        if message.method == "initialize":
            self._declared = self.host_capabilities or {}
            params = {**message.params, "capabilities": self._declared}
            return await send(replace(message, params=params))
        if types.CLIENT_CAPABILITIES_META_KEY in message.meta:
            message = message.with_meta(self._host_meta(peer))
        result = await send(message)
        if peer and message.method == "tools/call":
            if result.get("resultType") == "task":
                return await self._follow(message.context, result, peer)
            if "task" in message.params and "task" in result:
                return _without_task(await self._follow(message.context, result["task"], peer))
        return result

    async def _follow(self, session: ClientSession, task: Payload, peer: Peer) -> Payload:
        return await follow_task(session, task, peer.task_status, partial(self._answers, peer=peer))

    def _host_meta(self, peer: Peer | None) -> Payload:
        """Return what a request to a modern server says about its host."""
        if peer is None:
            return {types.CLIENT_CAPABILITIES_META_KEY: self.host_capabilities or {}}
        # The gateway waits for a task on behalf of a host that cannot.
        capabilities: Payload = peer.capabilities | {"extensions": {TASKS_EXTENSION: {}}}
        level = peer.host.log_level or (None if peer.host.modern else "info")
        logging = {types.LOG_LEVEL_META_KEY: level} if level else {}
        return {types.CLIENT_CAPABILITIES_META_KEY: capabilities} | logging


def _without_task(payload: Payload) -> Payload:
    """Return params or a result without what ties them to the server's tasks."""
    meta = {key: value for key, value in payload.get("_meta", {}).items() if key != RELATED_TASK}
    rest = {key: value for key, value in payload.items() if key not in ("task", "_meta")}
    return rest | ({"_meta": meta} if meta else {})
