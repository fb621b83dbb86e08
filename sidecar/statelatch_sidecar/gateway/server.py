"""The MCP server that the host sees."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from statelatch import SidecarError
from statelatch_sidecar.gateway import forwarding, protocol_versions, results
from statelatch_sidecar.gateway.callers import Callers
from statelatch_sidecar.gateway.calls import HostCall, call_tool
from statelatch_sidecar.gateway.connections import HostConnection
from statelatch_sidecar.gateway.exchanges import RESUMABLE_METHODS, TASK_METHODS, Exchanges
from statelatch_sidecar.gateway.gate import Gate, Services
from statelatch_sidecar.gateway.hosts import Context, Host, connection_of, is_modern
from statelatch_sidecar.gateway.messages import (
    TASKS_EXTENSION,
    InputRefused,
    Payload,
    as_payload,
    invalid,
)
from statelatch_sidecar.gateway.pool import PoolFull
from statelatch_sidecar.gateway.results import NoEffectRule
from statelatch_sidecar.gateway.sessions import GatewaySession, GatewaySessions
from statelatch_sidecar.gateway.upstream import UpstreamUnavailable

# Bounds the legacy hosts' connections, and the modern ones' streams. Each is polled once a second.
MAX_LISTENERS = 1000
# For each connection or stream.
MAX_SUBSCRIPTIONS = 1000

log = logging.getLogger("statelatch.gateway")

_FORWARDED = {
    "resources": {"subscribe": True, "listChanged": True},
    "prompts": {"listChanged": True},
    "completions": {},
    "logging": {},
}
_TASKS: Payload = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
_GREETINGS = ("initialize", "server/discover")
# A model behind the gateway gets no prompt, and would take a tool that must wait not to exist.
_NARROW_LIST = (
    "Only the tools that can be used now are listed. Others appear once the steps before them are "
    "done, such as looking something up. If the tool that you need is missing, take those first."
)
# The key of a `HostConnection` in the state of the SDK's connection.
_CONNECTION = "statelatch"
_DRAIN_S = 10
_ANNOUNCE_S = 1


class GatewayServer(Server[Any]):
    """Answers a host's requests, as one server with all that the servers behind it have."""

    def __init__(
        self,
        callers: Callers,
        sessions: GatewaySessions,
        services: Services,
        rules: Sequence[NoEffectRule],
        tasks: TaskGroup,
    ) -> None:
        super().__init__(
            "statelatch",
            version=version("statelatch"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=self._listen,
            # Headers that mirror arguments are never read, so no listing is needed to check them.
            get_tool_input_schema=lambda name: None,
        )
        handlers = {
            **dict.fromkeys(forwarding.METHODS, self._forward),
            **dict.fromkeys(TASK_METHODS, self._serve_task),
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._unsubscribe,
            "logging/setLevel": self._set_log_level,
        }
        for method, handler in handlers.items():
            # The SDK checks the params of MCP's own methods before it calls any handler.
            self.add_request_handler(method, types.RequestParams, handler)
        self.add_notification_handler(
            "notifications/roots/list_changed", types.NotificationParams, self._roots_changed
        )
        self.middleware += [self._greet, self._in_exchange, _refuse_quoted_arguments]
        self._callers, self._sessions, self._services = callers, sessions, services
        self._rules, self._exchanges = rules, Exchanges(tasks)
        # What the gateway declares before it knows the caller comes from these.
        self._upstreams = services.pool.first.upstreams
        self._streams = 0
        self._stopping = False

    def get_capabilities(
        self, *_: Any, protocol_version: str | None = None, **__: Any
    ) -> types.ServerCapabilities:
        """Declare what any of the servers has. The policy decides on each use of it."""
        relays = [upstream.relay for upstream in self._upstreams]
        own: Payload = {"tools": {"listChanged": True}}
        own |= {name: each for name, each in _FORWARDED.items() if any(r.has(name) for r in relays)}
        known = [relay.capabilities or {} for relay in relays]
        if any("tasks" in each or TASKS_EXTENSION in each.get("extensions", ()) for each in known):
            modern = protocol_version in MODERN_PROTOCOL_VERSIONS
            own |= {"extensions": {TASKS_EXTENSION: {}}} if modern else {"tasks": _TASKS}
        return types.ServerCapabilities.model_validate(own)

    async def drain(self) -> None:
        """Take no more calls, and let those under way end, since one cut off has no outcome."""
        self._stopping = True
        with anyio.move_on_after(_DRAIN_S):
            while any(session.queue.length for session in self._sessions):
                await anyio.sleep(0.05)
        for session in self._sessions:
            session.listen.close()

    async def _greet(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Middleware that greets a host with the servers' instructions, then the gateway's."""
        if ctx.method == "server/discover":
            # Refuse discovery that names no session. The host then falls back on the handshake.
            self._callers.identify(ctx)
        result = await call_next(ctx)
        if ctx.method not in _GREETINGS or not isinstance(result, dict):
            return result
        texts = await self._sessions.pins.instructions(self._upstreams)
        text = "\n\n".join(filter(None, [*texts, _NARROW_LIST if self._sessions.narrow else ""]))
        return result | {"instructions": text} if text else result

    async def _in_exchange(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Middleware that lets a request outlast its first answer, if its method can."""
        if ctx.method not in RESUMABLE_METHODS:
            return await call_next(ctx)
        # The gateway has no lifespan, so that member is free to carry the host to the handler.
        return await self._exchanges.serve(
            ctx, self._session(ctx), lambda host: call_next(replace(ctx, lifespan_context=host))
        )

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        session = self._session(context)
        try:
            async with self._gate(context).entered():
                tools = await session.tools()
        except (SidecarError, PoolFull) as error:
            session.forget_tools()
            raise MCPError(types.INTERNAL_ERROR, _explained(error)) from None
        if not is_modern(context):
            tools = [protocol_versions.legacy_tool(tool) for tool in tools]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> Any:
        if self._stopping:
            return results.nothing_done("the gateway is stopping")
        gate, task = self._gate(context), _params(context).get("task")
        call = HostCall(params.name, params.arguments, dict(context.meta or {}), task)
        try:
            result = await call_tool(gate, call, self._rules)
        except (SidecarError, PoolFull) as error:
            return results.nothing_done(_explained(error))
        if gate.session.narrow:
            # The host should know of a new state before it asks its model again.
            with anyio.move_on_after(_ANNOUNCE_S):
                await gate.session.announce()
        payload = as_payload(
            result if is_modern(context) else protocol_versions.legacy_result(result)
        )
        if "is_error" not in result.model_fields_set:
            # The SDK's default, which the server did not send.
            del payload["isError"]
        return payload

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        if self._streams >= MAX_LISTENERS:
            raise MCPError(
                types.INTERNAL_ERROR, f"{MAX_LISTENERS} streams are open, which is the limit"
            )
        session = self._session(context)
        self._streams += 1
        try:
            with session.watched():
                async with AsyncExitStack() as subscriptions:
                    wanted = params.notifications
                    uris, wanted.resource_subscriptions = wanted.resource_subscriptions, []
                    for uri in (uris or [])[:MAX_SUBSCRIPTIONS]:
                        # The acknowledgement leaves out what is refused.
                        with suppress(MCPError):
                            subscriptions.push_async_callback(await self._subscribed(context, uri))
                            wanted.resource_subscriptions.append(uri)
                    # Changes count from here.
                    await session.announce()
                    return await session.listen(context, params)
        finally:
            self._streams -= 1

    async def _forward(self, context: Context, _: object) -> Payload:
        async with self._entered(context) as gate:
            return await forwarding.forward(gate, context.method, _params(context))

    async def _serve_task(self, context: Context, _: object) -> Payload:
        return await self._exchanges.serve_task(context, self._session(context))

    async def _subscribe(self, context: Context, _: object) -> Payload:
        uri, own = _params(context)["uri"], self._connection(context).subscriptions
        if len(own) >= MAX_SUBSCRIPTIONS:
            raise invalid(f"a connection has at most {MAX_SUBSCRIPTIONS} subscriptions")
        unsubscribe = await self._subscribed(context, uri)
        if own.setdefault(uri, unsubscribe) is not unsubscribe:
            await unsubscribe()
        return {}

    async def _unsubscribe(self, context: Context, _: object) -> Payload:
        own = self._connection(context).subscriptions
        if unsubscribe := own.pop(_params(context)["uri"], None):
            await unsubscribe()
        return {}

    async def _subscribed(self, context: Context, uri: str) -> Callable[[], Awaitable[None]]:
        async with self._entered(context) as gate:
            return await forwarding.subscribe(gate, uri)

    async def _set_log_level(self, context: Context, _: object) -> Payload:
        level = _params(context)["level"]
        Host(context).set_log_level(level)
        async with self._entered(context) as gate:
            for upstream in gate.session.registry.upstreams:
                if upstream.relay.has("logging"):
                    await upstream.relay.tell(context.method, {"level": level})
        return {}

    async def _roots_changed(self, context: Context, _: object) -> None:
        for upstream in self._session(context).registry.upstreams:
            await upstream.relay.roots_changed()

    @asynccontextmanager
    async def _entered(self, context: Context) -> AsyncIterator[Gate]:
        """Yield the entered gate of a request whose result has no place for an error."""
        try:
            gate = self._gate(context)
            async with gate.entered():
                yield gate
        except (SidecarError, PoolFull, UpstreamUnavailable, InputRefused) as error:
            raise MCPError(types.INTERNAL_ERROR, _explained(error)) from None
        except (ValidationError, ConnectionClosedError):
            raise MCPError(types.INTERNAL_ERROR, "the server gave no valid answer") from None

    def _gate(self, context: Context) -> Gate:
        exchange = context.lifespan_context
        host = exchange if isinstance(exchange, Host) else Host(context)
        return Gate(self._session(context), host, self._services)

    def _connection(self, context: Context) -> HostConnection:
        self._session(context)
        connection: HostConnection = connection_of(context).state[_CONNECTION]
        return connection

    def _session(self, context: Context) -> GatewaySession:
        """Return a request's session. A legacy host's first request ties it to the connection."""
        identity = self._callers.identify(context)
        session = self._sessions.get(identity)
        if not is_modern(context) and _CONNECTION not in connection_of(context).state:
            gate = Gate(session, Host(context, standing=True), self._services)
            connection = connection_of(context)
            own = connection.state[_CONNECTION] = HostConnection(gate)
            connection.exit_stack.push_async_callback(own.close)
            connection.exit_stack.callback(self._sessions.end, identity)
            if identity.transient and not identity.subject:
                connection.exit_stack.callback(self._services.pool.release, session.registry)
        return session


async def _refuse_quoted_arguments(ctx: Context, call_next: CallNext) -> HandlerResult:
    """Middleware that explains `arguments` in JSON text. MCP's error may not reach the model."""
    if ctx.method == "tools/call" and isinstance(_params(ctx).get("arguments"), str):
        advice = "Send the object itself, {…}, with no quotes around it"
        return results.nothing_done(f"the arguments were sent as text. {advice}")
    return await call_next(ctx)


def _params(context: Context) -> Payload:
    return dict(context.params or {})


def _explained(error: Exception) -> str:
    """Log why a request cannot be served, and return the reason in words for the model."""
    log.warning("%s", error)
    if isinstance(error, SidecarError) and error.reason == "UNREACHABLE":
        return "the Statelatch sidecar, which must allow each call, does not answer"
    return error.summary if isinstance(error, UpstreamUnavailable) else str(error)
