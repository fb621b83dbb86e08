"""A real MCP server over HTTP on the test's own loop, whose tools a test writes, and its policy."""

import asyncio
import contextlib
import copy
import socket

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server

from statelatch.v1.record_pb2 import RECORD_KIND_ALERT
from statelatch_sidecar.gateway.config import ServerConfig
from tests.gateway.bank import without_discovery
from tests.gateway.harness import statelatch
from tests.server.calls import records, until

SEARCH = {
    "name": "search",
    "title": "Search",
    "description": "Finds goods.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "words": {"type": "array", "items": {"type": "string", "description": "One word."}},
            "limit": {"type": "number", "default": 10},
            "exact": {"type": "boolean"},
        },
        "required": ["words", "exact"],
    },
    "annotations": {"readOnlyHint": True},
}
BUY = {"name": "buy", "description": "Buys.", "inputSchema": {"type": "object"}}


class Shop:
    """It speaks only the handshake's protocol, so that it has sessions."""

    def __init__(self, port, *tools, instructions="Search first."):
        self.url = f"http://127.0.0.1:{port}/mcp"
        self.config = ServerConfig(url=self.url)
        self.tools = {tool["name"]: copy.deepcopy(tool) for tool in tools}
        self.instructions, self.calls, self._port = instructions, [], port

    @contextlib.asynccontextmanager
    async def running(self, wrap=lambda app: app, **options):
        """`options` go to the SDK's app, and `wrap` may put another around that."""
        server = Server(
            "shop",
            instructions=self.instructions,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        server.middleware.append(without_discovery)
        app = wrap(server.streamable_http_app(**options))
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0)
        web = uvicorn.Server(config)
        web.capture_signals = contextlib.nullcontext
        with socket.create_server(("127.0.0.1", self._port)) as listener:
            serving = asyncio.create_task(web.serve([listener]))
            try:
                await until(lambda: web.started)
                yield self
            finally:
                web.should_exit = True
                await serving

    async def _list_tools(self, context, params):
        return types.ListToolsResult.model_validate({"tools": list(self.tools.values())})

    async def _call_tool(self, context, params):
        self.calls.append((params.name, params.arguments))
        return types.CallToolResult(content=[types.TextContent(text="done")])


async def enforced_import(folder, *arguments):
    """Run `init`, take the policy out of shadow mode, and return its file."""
    assert await statelatch("init", folder, *arguments) == 0
    policy = folder / "policy.yaml"
    policy.write_text(policy.read_text().replace("\nmode: shadow\n", "\n"))
    return policy


async def alerts(sidecar):
    return await records(sidecar, kinds=[RECORD_KIND_ALERT])


async def listed(agent):
    tools = (await agent.client.list_tools()).tools
    return {tool.name: tool.model_dump(by_alias=True, exclude_none=True) for tool in tools}
