"""Reaching one server: the transport to it, and whether a connection to it still stands."""

import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from http import HTTPStatus
from typing import Any

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp import Client, StdioServerParameters, types
from mcp.client import Transport
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from statelatch_sidecar.gateway.config import ServerConfig
from statelatch_sidecar.gateway.oauth import sign_in_for

# `npx` and `uvx` may first have to download the server.
START_S = 60

_PROBE_S = 2
# The SDK's own bound is 1 MiB, which one image can pass.
_EVENT_BYTES = 64 * 1024 * 1024
# MCP has a server answer a session that it does not know with 404. Many answer 400.
_STALE_SESSION = (HTTPStatus.NOT_FOUND, HTTPStatus.BAD_REQUEST)
_NOT_ADMITTED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
# Loading the certificate authorities stops the event loop for tens of milliseconds.
_tls_context = cache(httpx2.create_ssl_context)


class Dialler:
    """Opens transports to one server, and keeps what outlasts each of them."""

    def __init__(self, name: str, server: ServerConfig) -> None:
        self._server = server
        self._sign_in = sign_in_for(name, server)
        # The SDK's errors do not say which HTTP status they came with.
        self._stale_answers = 0
        # The status of the last answer, if it refused the gateway's credentials.
        self.refusal = ""
        # The messages from a command's latest process.
        self._output: MemoryObjectReceiveStream[Any] | None = None

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Transport]:
        server = self._server
        if server.command:
            yield self._child_process()
            return
        async with httpx2.AsyncClient(
            headers=server.headers,
            auth=self._sign_in,
            verify=_tls_context(),
            # The grant bounds a call.
            timeout=httpx2.Timeout(10, read=None),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [self._note_status]},
        ) as http:
            yield streamable_http_client(
                server.url,
                http_client=http,
                max_sse_event_size=_EVENT_BYTES,
                keep_open_on_network_error=True,
            )

    @contextmanager
    def signing_in(self, *, allowed: bool) -> Iterator[None]:
        """Say whether the server may open the user's browser during the block."""
        if self._sign_in:
            self._sign_in.may_open_browser = allowed
        try:
            yield
        finally:
            if self._sign_in:
                self._sign_in.may_open_browser = True

    @contextmanager
    def time_limit(self, scope: anyio.CancelScope, seconds: float) -> Iterator[None]:
        """Cancel a scope if the block takes too long. The time that a person takes is free."""
        limits = self._sign_in.limits if self._sign_in else {}
        limits[scope] = seconds
        if not (self._sign_in and self._sign_in.waits_for_user):
            scope.deadline = anyio.current_time() + seconds
        try:
            yield
        finally:
            del limits[scope]
            scope.deadline = math.inf

    async def is_connected(self, client: Client) -> bool:
        """Check a connection. A slow server may only be busy, so it counts as connected."""
        if self._output:
            # A process that ends closes its pipe. Only a server on HTTP has to be asked.
            return self._output.statistics().open_send_streams > 0
        stale_answers, is_modern = self._stale_answers, bool(client.session.discover_result)
        try:
            with anyio.CancelScope() as scope, self.time_limit(scope, _PROBE_S):
                if is_modern:
                    await client.session.send_discover(client.protocol_version)
                else:
                    await client.session.send_ping()
        except (ConnectionClosedError, SessionNotFoundError):
            return False
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND and not is_modern:
                return True
            if self._stale_answers > stale_answers:
                return False
            if error.code != types.METHOD_NOT_FOUND:
                raise
        return True

    @asynccontextmanager
    async def _child_process(self) -> AsyncIterator[Any]:
        server = self._server
        # The child gets `env` and a few variables such as PATH, and nothing else of ours.
        command = StdioServerParameters(
            command=server.command, args=server.args, env=server.env, cwd=server.cwd
        )
        async with stdio_client(command) as streams:
            if isinstance(output := streams[0], MemoryObjectReceiveStream):
                self._output = output
            yield streams

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            status = response.status_code
            self._stale_answers += status in _STALE_SESSION
            self.refusal = f"HTTP {status}" if status in _NOT_ADMITTED else ""
