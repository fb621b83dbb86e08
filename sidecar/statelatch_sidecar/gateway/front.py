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
from statelatch_sidecar.gateway import eras, results
from statelatch_sidecar.gateway.callers import Callers
from statelatch_sidecar.gateway.calls import Calls
from statelatch_sidecar.gateway.sessions import Session, Sessions

# Of connections with a handshake, and of listening streams. Each costs a question a second.
LISTENERS = 1000

log = logging.getLogger("statelatch.gateway")

_Context = ServerRequestContext[Any]
_DRAIN_S = 10
_ANNOUNCE_S = 1


class Front(Server[Any]):
    def __init__(
        self, callers: Callers, sessions: Sessions, calls: Calls, instructions: str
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
        self.middleware.append(self._needs_session)
        self._callers, self._sessions, self._calls = callers, sessions, calls
        self._streams = 0
        self._stopping = False

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """The SDK's HTTP transport has no other way to declare that the list changes."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def drain(self) -> None:
        """Take no more calls, and let those under way end, since one cut off holds its session."""
        self._stopping = True
        with anyio.move_on_after(_DRAIN_S):
            while self._calls.under_way:
                await anyio.sleep(0.05)
        for session in self._sessions:
            session.listen.close()

    async def _needs_session(self, ctx: _Context, call_next: CallNext) -> HandlerResult:
        """Refused here, a host falls back on the handshake, and so gets a session of its own."""
        if ctx.method == "server/discover":
            self._callers.identify(ctx)
        return await call_next(ctx)

    async def _list_tools(self, context: _Context, _: object) -> types.ListToolsResult:
        session = self._session(context)
        try:
            tools = await session.tools()
        except SidecarError as error:
            session.forget_tools()
            raise MCPError(types.INTERNAL_ERROR, _explained(error)) from None
        return types.ListToolsResult(
            tools=tools if _is_modern(context) else [eras.older_tool(tool) for tool in tools]
        )

    async def _call_tool(
        self, context: _Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if self._stopping:
            return results.nothing_done("the gateway is stopping")
        session, progress = self._session(context), context.session.report_progress
        try:
            result = await self._calls.call(session, params.name, params.arguments or {}, progress)
        except SidecarError as error:
            return results.nothing_done(_explained(error))
        # The host should know of a new state before it asks its model again.
        with anyio.move_on_after(_ANNOUNCE_S):
            await session.announce()
        return result if _is_modern(context) else eras.older_result(result)

    async def _listen(
        self, context: _Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        if self._streams >= LISTENERS:
            raise MCPError(
                types.INTERNAL_ERROR, f"{LISTENERS} streams are open, which is the limit"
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

    def _session(self, context: _Context) -> Session:
        session = self._sessions.get(self._callers.identify(context))
        if not _is_modern(context):
            # The SDK gives a handler no public way to learn that its connection has ended.
            connection = context.session._connection
            if "statelatch" not in connection.state:
                task = connection.state["statelatch"] = asyncio.create_task(
                    _tell_changes(session, context.session)
                )
                connection.exit_stack.callback(task.cancel)
        return session


async def _tell_changes(session: Session, host: ServerSession) -> None:
    """Up to 2025-11-25, a host hears of every change for as long as it is connected."""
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


def _explained(error: SidecarError) -> str:
    log.warning("%s", error)
    if error.reason == "UNREACHABLE":
        return "the Statelatch sidecar, which must allow each call, does not answer"
    return str(error)
