"""One MCP server behind the gateway: its connection, its tools, and a call that is sent once."""

import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Self

import anyio
from anyio.abc import TaskGroup, TaskStatus
from mcp import Client, types
from mcp.shared.exceptions import MCPError

from statelatch_sidecar.gateway.config import ServerConfig
from statelatch_sidecar.gateway.dialling import START_S, Dialler
from statelatch_sidecar.gateway.messages import MAX_PAGES, Payload
from statelatch_sidecar.gateway.relay import Peer, Relay
from statelatch_sidecar.gateway.subscriptions import Subscriptions
from statelatch_sidecar.policy.pins import Pins

log = logging.getLogger("statelatch.gateway")

_RETRY_S, _LONGEST_RETRY_S = 1, 30


class UpstreamUnavailable(Exception):
    """The server cannot be reached, and was sent no call."""

    def __init__(self, summary: str, cause: str = "") -> None:
        super().__init__(f"{summary} ({cause})" if cause else summary)
        # All that a host is told. The cause may be in the server's words, which nothing has judged.
        self.summary = summary


class Upstream:
    """A connection to one MCP server, which is made on demand and made again once it is lost."""

    def __init__(self, name: str, server: ServerConfig, tasks: TaskGroup) -> None:
        self.name = name
        # As last listed. They outlast the connection, because a call is what renews that.
        self.tools: list[types.Tool] = []
        self.instructions = ""
        # Whether it has ever answered. Until then its tools are not known.
        self.has_listed = False
        # The names of its tools at an earlier start, which no other server's tool may take.
        self.earlier_names: list[str] = []
        # Why the last try to join failed, if it did.
        self.failure = ""
        self.relay = Relay(name)
        self.subscriptions = Subscriptions(self.relay, lambda: self._outdated.set())
        self._server, self._tasks = server, tasks
        self._dialler = Dialler(name, server)
        self._joining: anyio.CancelScope | None = None
        self._client: Client | None = None
        self._connection = anyio.CancelScope()
        self._connection_ended: anyio.Event | None = None
        self._connecting = anyio.Lock()
        # Set when the tools must be listed again.
        self._outdated = anyio.Event()
        self._introducing = anyio.Lock()

    def fork(self) -> Self:
        """Return a separate connection to the same server, which is not open yet."""
        fork = type(self)(self.name, self._server, self._tasks)
        fork.relay.capabilities = self.relay.capabilities
        fork.tools, fork.instructions = self.tools, self.instructions
        fork.has_listed = self.has_listed
        fork.earlier_names = [*self.earlier_names, *(tool.name for tool in self.tools)]
        return fork

    def name_in(self, pins: Pins) -> str:
        """Return the name under which the server is pinned, or would be."""
        return pins.server_for(self.name, is_named=self._server.named)

    async def ensure_connected(self, *, may_sign_in: bool = True) -> None:
        """Check that the server answers, and start or dial it if need be.

        Raises `UpstreamUnavailable`. A failure here costs nothing, whereas one after a call is sent
        leaves its outcome unknown.
        """
        try:
            client = self._client
            if client and await self._dialler.is_connected(client):
                return
            async with self._connecting:
                # Another call may have connected meanwhile.
                if self._client is client or self._client is None:
                    await self._end_connection()
                    with self._dialler.signing_in(allowed=may_sign_in):
                        await self._tasks.start(self._hold_connection)
        except Exception as error:
            cause = ": ".join(filter(None, (self._dialler.refusal, describe(error))))
            raise UpstreamUnavailable(f"the server `{self.name}` does not answer", cause) from None

    def join(self) -> anyio.Event:
        """Connect in the background, and keep trying until the server answers or is disconnected.

        The event is set once the first try is over. `failure` then says why it failed, if it did.
        """
        tried = anyio.Event()
        if self._joining:
            self._joining.cancel()
        self._joining = anyio.CancelScope()
        self._tasks.start_soon(self._join, self._joining, tried)
        return tried

    async def disconnect(self) -> None:
        """End the server's process or session, and wait until it has ended."""
        if self._joining:
            self._joining.cancel()
        async with self._connecting:
            await self._end_connection()

    @property
    def introduced(self) -> bool:
        """Whether the server knows what its first host can answer, or will on connecting."""
        is_stale = self._client is not None and self.relay.needs_handshake
        return not (self.relay.host_capabilities is None or is_stale or self._introducing.locked())

    async def introduce(self, capabilities: Payload) -> None:
        """Tell the server what its first host can answer, which may take a new connection."""
        if self.relay.host_capabilities is None:
            self.relay.host_capabilities = capabilities
        async with self._introducing:
            if self._client and self.relay.needs_handshake:
                await self.disconnect()
                await self.join().wait()

    async def prepare(self, peer: Peer) -> None:
        """Make the server ready for a host's request. Raises `UpstreamUnavailable`."""
        await self.ensure_connected()
        await self.relay.settle_roots(peer)

    async def request(self, method: str, params: Payload, peer: Peer) -> Payload:
        """Send a request once, and return its final result. `Client.call_tool` might resend it."""
        if self._client is None:
            raise UpstreamUnavailable(f"the server `{self.name}` has gone")
        return await self.relay.request(method, params, peer)

    async def _join(self, scope: anyio.CancelScope, tried: anyio.Event) -> None:
        pause_s = _RETRY_S
        with scope:
            try:
                while True:
                    try:
                        await self.ensure_connected(may_sign_in=not tried.is_set())
                        break
                    except UpstreamUnavailable as error:
                        self.failure = str(error)
                    tried.set()
                    await anyio.sleep(pause_s)
                    pause_s = min(2 * pause_s, _LONGEST_RETRY_S)
                if self.failure:
                    log.info("the server `%s` has joined", self.name)
                self.failure = ""
            finally:
                tried.set()

    async def _end_connection(self) -> None:
        self._client = None
        self._connection.cancel()
        if self._connection_ended:
            await self._connection_ended.wait()

    async def _hold_connection(self, *, task_status: TaskStatus[None]) -> None:
        """Own one connection. The SDK's contexts must be left by the task that entered them."""
        self._connection_ended = ended = anyio.Event()
        self._connection = scope = anyio.CancelScope()
        client = None
        try:
            with scope, ExitStack() as starting:
                starting.enter_context(self._dialler.time_limit(scope, START_S))
                async with self._connected() as opened, anyio.create_task_group() as tasks:
                    self.subscriptions.attach(opened, tasks, is_first=not self.has_listed)
                    self.relay.attach(opened)
                    self.tools = await _all_tools(opened)
                    self.instructions = opened.instructions or ""
                    self._client = client = opened
                    self.has_listed = True
                    starting.close()
                    task_status.started()
                    await self._keep_tools_current(client)
        except Exception as error:
            if client is None:
                raise
            log.warning("lost the server `%s`: %s", self.name, describe(error))
        finally:
            if self._client is client:
                self._client = None
            ended.set()
        if client is None:
            raise TimeoutError(f"it listed no tools within {START_S} s")

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        async with self._dialler.transport() as transport:
            # Checking a result would raise after the tool has run. The host's client checks it.
            client = Client(
                transport,
                cache=None,
                validate_tool_results=False,
                message_handler=self._on_message,
                **self.relay.client_options(),
            )
            async with client:
                yield client

    async def _on_message(self, message: object) -> None:
        await self.subscriptions.on_notification(message)
        await self.relay.on_notification(message)

    async def _keep_tools_current(self, client: Client) -> None:
        while True:
            await self._outdated.wait()
            self._outdated = anyio.Event()
            try:
                self.tools = await _all_tools(client)
            except (MCPError, ValueError) as error:
                log.warning("cannot list the tools of `%s`: %s", self.name, describe(error))


def describe(error: BaseException) -> str:
    """Return the text of an error, or of the first error in a group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(MAX_PAGES):
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            # A server may have only resources or prompts.
            if error.code != types.METHOD_NOT_FOUND or client.server_capabilities.tools:
                raise
            return tools
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"its list of tools has over {MAX_PAGES} pages")
