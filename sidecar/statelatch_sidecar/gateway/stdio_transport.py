"""Serving one host on standard input and output."""

import asyncio
import threading
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import anyio
from mcp.server.stdio import stdio_server

from statelatch_sidecar.gateway.server import GatewayServer


async def serve(gateway: GatewayServer, stop: asyncio.Event) -> None:
    """Serve until the input ends or `stop` is set. A stray `print` goes to standard error."""
    lines: asyncio.Queue[bytes] = asyncio.Queue(1)
    # The SDK's own reader cannot be cancelled, and would keep the process alive after a signal.
    threading.Thread(target=_read, args=(lines, asyncio.get_running_loop()), daemon=True).start()

    async def until_the_end() -> AsyncIterator[str]:
        while line := await lines.get():
            yield line.decode(errors="replace")

    async def end_on_stop() -> None:
        await stop.wait()
        await gateway.drain()
        await lines.put(b"")

    stdin: Any = until_the_end()
    async with stdio_server(stdin) as (reader, writer), anyio.create_task_group() as tasks:
        tasks.start_soon(end_on_stop)
        await gateway.run(reader, writer, gateway.create_initialization_options())
        tasks.cancel_scope.cancel()


def _read(lines: asyncio.Queue[bytes], loop: asyncio.AbstractEventLoop) -> None:
    # The loop may close first.
    with suppress(RuntimeError, CancelledError), open(0, "rb", closefd=False) as stdin:
        while True:
            line = stdin.readline()
            asyncio.run_coroutine_threadsafe(lines.put(line), loop).result()
            if not line:
                return
