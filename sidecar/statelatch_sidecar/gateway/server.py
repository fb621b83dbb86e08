"""The MCP server that the host sees. It has tools, and nothing else."""

import asyncio
import logging
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import anyio
from mcp import types
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.session import ServerSession
from mcp.shared.exceptions import MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from statelatch import SidecarError
from statelatch_sidecar.gateway import protocol_versions, results
from statelatch_sidecar.gateway.callers import Callers
from statelatch_sidecar.gateway.calls import CallHandler, HostCall
from statelatch_sidecar.gateway.pool import PoolFull, UpstreamPool
from statelatch_sidecar.gateway.sessions import GatewaySession, GatewaySessions

# Bounds the connections with a handshake, and the listening streams. Each is polled once a second.
MAX_LISTENERS = 1000

log = logging.getLogger("statelatch.gateway")

_Context = ServerRequestContext[Any]
_DRAIN_S = 10
_ANNOUNCE_S = 1


class GatewayServer(Server[Any]):
    """Answers a host's requests to list tools, call them and listen for changes."""

    def __init__(
        self,
        callers: Callers,
        sessions: GatewaySessions,
        pool: UpstreamPool,
        calls: CallHandler,
        instructions: str,
    ) -> None:
        super().__init__(
            "statelatch",
            version=version("statelatch"),
            instructions=instructions,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=self._listen,
            # Headers that mirror arguments are never read, so no listing is needed to check them.
            get_tool_input_schema=lambda name: None,
        )
        self.middleware.append(self._require_session)
        self._callers, self._sessions, self._pool, self._calls = callers, sessions, pool, calls
        self._streams = 0
        self._stopping = False

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """Declare that the list changes. The SDK's HTTP transport has no option for that."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def drain(self) -> None:
        """Take no more calls, and let those under way end, since one cut off holds its session."""
        self._stopping = True
        with anyio.move_on_after(_DRAIN_S):
            while self._calls.under_way:
                await anyio.sleep(0.05)
        for session in self._sessions:
            session.listen.close()

    async def _require_session(self, ctx: _Context, call_next: CallNext) -> HandlerResult:
        """Refuse discovery that names no session. The host then falls back on the handshake."""
        if ctx.method == "server/discover":
            self._callers.identify(ctx)
        return await call_next(ctx)

    async def _list_tools(self, context: _Context, _: object) -> types.ListToolsResult:
        session = self._session(context)
        try:
            async with self._pool.lease(session.registry):
                tools = await session.tools()
        except (SidecarError, PoolFull) as error:
            session.forget_tools()
            raise MCPError(types.INTERNAL_ERROR, _explained(error)) from None
        if not _is_modern(context):
            tools = [protocol_versions.legacy_tool(tool) for tool in tools]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(
        self, context: _Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if self._stopping:
            return results.nothing_done("the gateway is stopping")
        session, progress = self._session(context), context.session.report_progress
        call = HostCall(params.name, params.arguments, dict(context.meta or {}), progress)
        try:
            result = await self._calls.handle(session, call)
        except (SidecarError, PoolFull) as error:
            return results.nothing_done(_explained(error))
        # The host should know of a new state before it asks its model again.
        with anyio.move_on_after(_ANNOUNCE_S):
            await session.announce()
        return result if _is_modern(context) else protocol_versions.legacy_result(result)

    async def _listen(
        self, context: _Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        if self._streams >= MAX_LISTENERS:
            raise MCPError(
                types.INTERNAL_ERROR, f"{MAX_LISTENERS} streams are open, which is the limit"
            )
        session = self._session(context)
        self._streams += 1
        try:
            with session.watched():
                # Changes count from here.
                await session.announce()
                return await session.listen(context, params)
        finally:
            self._streams -= 1

    def _session(self, context: _Context) -> GatewaySession:
        identity = self._callers.identify(context)
        session = self._sessions.get(identity)
        if not _is_modern(context):
            # The SDK gives a handler no public way to learn that its connection has ended.
            connection = context.session._connection
            if "statelatch" not in connection.state:
                task = connection.state["statelatch"] = asyncio.create_task(
                    _notify_changes(session, context.session)
                )
                connection.exit_stack.callback(task.cancel)
                connection.exit_stack.callback(self._sessions.end, identity)
                if identity.transient and not identity.subject:
                    connection.exit_stack.callback(self._pool.release, session.registry)
        return session


async def _notify_changes(session: GatewaySession, host: ServerSession) -> None:
    """Send every change to a host of 2025-11-25 or earlier, for as long as it is connected."""
    changed = asyncio.Event()
    unsubscribe = session.changes.subscribe(lambda _: changed.set())
    try:
        with session.watched(), suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            while await changed.wait():
                changed.clear()
                await host.send_tool_list_changed()
    finally:
        unsubscribe()


def _is_modern(context: _Context) -> bool:
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


def _explained(error: SidecarError | PoolFull) -> str:
    """Log why a request cannot be served, and return the reason in words for the model."""
    log.warning("%s", error)
    if isinstance(error, SidecarError) and error.reason == "UNREACHABLE":
        return "the Statelatch sidecar, which must allow each call, does not answer"
    return str(error)
