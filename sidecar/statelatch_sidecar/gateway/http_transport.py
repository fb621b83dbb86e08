"""Serving many hosts over streamable HTTP."""

import asyncio
import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import uvicorn
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.transport_security import TransportSecuritySettings
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.types import ASGIApp

from statelatch_sidecar.gateway.callers import CallerTokens
from statelatch_sidecar.gateway.server import MAX_LISTENERS, GatewayServer

log = logging.getLogger("statelatch.gateway")

_LOCAL_NAMES = ("127.0.0.1", "localhost", "[::1]")
# Every call has had its time before this starts, so it only bounds the wait for a stalled stream.
_GRACE_S = 1


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave the signals to the command, which has more to stop than this server."""
        yield


async def serve(
    gateway: GatewayServer,
    stop: asyncio.Event,
    listener: socket.socket,
    tokens: CallerTokens | None,
    host_names: Sequence[str],
) -> None:
    ip, port = listener.getsockname()[:2]
    own = f"[{ip}]" if ":" in ip else ip
    hosts = [form for name in (*_LOCAL_NAMES, own, *host_names) for form in (name, f"{name}:*")]
    origins = [f"{scheme}://{host}" for host in hosts for scheme in ("http", "https")]
    security = TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)
    app: ASGIApp = gateway.streamable_http_app(
        transport_security=security, max_sessions=MAX_LISTENERS
    )
    if tokens:
        app = AuthenticationMiddleware(RequireAuthMiddleware(app, []), BearerAuthBackend(tokens))
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=_GRACE_S
    )
    server = _Uvicorn(config)
    async with gateway.session_manager.run():
        serving = asyncio.create_task(server.serve([listener]))
        serving.add_done_callback(lambda _: stop.set())
        log.info("serving MCP on http://%s:%d/mcp", own, port)
        await stop.wait()
        await gateway.drain()
        server.should_exit = True
    await serving
