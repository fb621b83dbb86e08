"""One MCP server behind the gateway: its connection, its tools, and a call that is sent once."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self, cast

import anyio
import httpx2
from anyio.abc import TaskGroup, TaskStatus
from mcp import Client, StdioServerParameters, types
from mcp.client import Transport
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from statelatch_sidecar.gateway.config import ServerConfig

log = logging.getLogger("statelatch.gateway")

# `npx` and `uvx` may first have to download the server.
_START_S = 60
_PROBE_S = 2
_RETRY_S = 1
_PAGES = 1000
# The SDK's own bound is 1 MiB, which one image can pass.
_EVENT_BYTES = 64 * 1024 * 1024


class UpstreamUnavailable(Exception):
    """The server cannot be reached, and was sent no call."""


class Upstream:
    """A connection to one MCP server, which is made on demand and made again once it is lost."""

    def __init__(self, name: str, server: ServerConfig, tasks: TaskGroup) -> None:
        self.name = name
        # As last listed. They outlast the connection, because a call is what renews that.
        self.tools: list[types.Tool] = []
        self.instructions = ""
        self._server, self._tasks = server, tasks
        self._client: Client | None = None
        self._connection = anyio.CancelScope()
        self._connection_ended: anyio.Event | None = None
        self._connecting = anyio.Lock()
        self._outdated = anyio.Event()

    def fork(self) -> Self:
        """Return a separate connection to the same server, which is not open yet."""
        fork = type(self)(self.name, self._server, self._tasks)
        fork.tools, fork.instructions = self.tools, self.instructions
        return fork

    async def ensure_connected(self) -> None:
        """Check that the server answers, and start or dial it if need be.

        Raises `UpstreamUnavailable`. A failure here costs nothing, whereas one after a call is sent
        leaves its outcome unknown.
        """
        try:
            client = self._client
            if client and await _is_connected(client):
                return
            async with self._connecting:
                # Another call may have connected meanwhile.
                if self._client is client or self._client is None:
                    await self._end_connection()
                    await self._tasks.start(self._hold_connection)
        except Exception as error:
            why = f"the server `{self.name}` does not answer ({describe(error)})"
            raise UpstreamUnavailable(why) from None

    async def disconnect(self) -> None:
        """End the server's process or session, and wait until it has ended."""
        async with self._connecting:
            await self._end_connection()

    async def call(
        self,
        tool: str,
        arguments: dict[str, Any] | None,
        meta: dict[str, Any],
        progress: ProgressFnT,
    ) -> types.CallToolResult:
        """Send a call exactly once. `Client.call_tool` may resend it; its session's never does."""
        if self._client is None:
            raise UpstreamUnavailable(f"the server `{self.name}` has gone")
        result = await self._client.session.call_tool(
            tool,
            arguments,
            progress_callback=progress,
            meta=cast(types.RequestParamsMeta, meta),
            allow_input_required=True,
        )
        if isinstance(result, types.InputRequiredResult):
            raise RuntimeError("the server asked for input, which the gateway does not pass on")
        return result

    async def _end_connection(self) -> None:
        self._client = None
        self._connection.cancel()
        if self._connection_ended:
            await self._connection_ended.wait()

    async def _hold_connection(self, *, task_status: TaskStatus[None]) -> None:
        """Own one connection. The SDK's contexts must be left by the task that entered them."""
        self._connection_ended = ended = anyio.Event()
        self._connection = scope = anyio.CancelScope(deadline=anyio.current_time() + _START_S)
        client = None
        try:
            with scope:
                async with self._connected() as opened, anyio.create_task_group() as tasks:
                    self.tools = await _all_tools(opened)
                    self.instructions = opened.instructions or ""
                    self._client = client = opened
                    scope.deadline = float("inf")
                    task_status.started()
                    tools = client.server_capabilities.tools
                    if client.session.discover_result and tools and tools.list_changed:
                        tasks.start_soon(self._listen, client)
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
            raise TimeoutError(f"it listed no tools within {_START_S} s")

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        server = self._server
        transport: StdioServerParameters | Transport
        async with AsyncExitStack() as stack:
            if server.command:
                # The child gets `env` and a few variables such as PATH, and nothing else of ours.
                transport = StdioServerParameters(
                    command=server.command, args=server.args, env=server.env, cwd=server.cwd
                )
            else:
                http = httpx2.AsyncClient(
                    headers=server.headers,
                    # The grant bounds a call.
                    timeout=httpx2.Timeout(10, read=None),
                    limits=httpx2.Limits(max_connections=None),
                )
                transport = streamable_http_client(
                    server.url,
                    http_client=await stack.enter_async_context(http),
                    max_sse_event_size=_EVENT_BYTES,
                    keep_open_on_network_error=True,
                )
            # Checking a result would raise after the tool has run. The host's client checks it.
            client = Client(
                transport, cache=None, validate_tool_results=False, message_handler=self._on_message
            )
            yield await stack.enter_async_context(client)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._outdated.set()

    async def _listen(self, client: Client) -> None:
        """Subscribe to changes of the tools. From 2026-07-28 a server repeats none we missed."""
        while True:
            with suppress(MCPError, RuntimeError):
                async with client.listen(tools_list_changed=True) as changes:
                    self._outdated.set()
                    async for _ in changes:
                        self._outdated.set()
            await anyio.sleep(_RETRY_S)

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


async def _is_connected(client: Client) -> bool:
    """Probe the connection. A slow server may only be busy, so it counts as connected."""
    try:
        with anyio.move_on_after(_PROBE_S):
            if client.session.discover_result:
                await client.session.send_discover(client.protocol_version)
            else:
                await client.session.send_ping()
    except (ConnectionClosedError, SessionNotFoundError):
        return False
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise
    return True


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"its list of tools has over {_PAGES} pages")
