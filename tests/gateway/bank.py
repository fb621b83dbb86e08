"""A real MCP server that logs each call, and misbehaves on request.

bank.py LOG [--legacy] [--prefix TEXT] [--port NUMBER] [--also TOOL]
"""

import argparse
import json
import os
import socket
from pathlib import Path

import anyio
import uvicorn
from mcp import types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError

parser = argparse.ArgumentParser()
parser.add_argument("log", type=Path)
parser.add_argument("--legacy", action="store_true")
parser.add_argument("--prefix", default="")
parser.add_argument("--port", type=int)
parser.add_argument("--also", action="append", default=[])
options = parser.parse_args()

PAY = {
    "type": "object",
    "properties": {
        "cents": {"type": "integer", "description": "How much."},
        "note": {"type": "string"},
    },
    "required": ["cents"],
}
ECHO = {"type": "object", "properties": {"do": {"type": "string"}}, "additionalProperties": True}
schemas = {"login": ECHO, "look": ECHO, "pay": PAY, "act": ECHO, "slow": ECHO, "repo/wipe": ECHO}
schemas |= dict.fromkeys(options.also, ECHO)
# By MCP session. Over stdio there is one.
notes = {}
bus, met, waiting = InMemorySubscriptionBus(), anyio.Event(), []


async def list_tools(context, params):
    """Two to a page."""
    start = int(params.cursor or 0)
    tools = [
        types.Tool(name=options.prefix + name, description=f"The bank's {name}.", input_schema=own)
        for name, own in list(schemas.items())[start : start + 2]
    ]
    if context.protocol_version == "2026-07-28" and tools[0].name == "slow":
        # Only this protocol has output that is not an object.
        tools[0].output_schema = {"type": "array"}
    more = start + 2 < len(schemas)
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 2) if more else None)


async def call_tool(context, params):
    arguments, key = params.arguments, context.meta.get("statelatch/idempotency-key")
    entry = {"tool": params.name, "arguments": arguments, "key": key, "pid": os.getpid()}
    entry["meta"] = {name: value for name, value in context.meta.items() if "example" in name}
    entry["session"] = context.request and context.request.headers.get("mcp-session-id")
    with options.log.open("a") as log:
        log.write(json.dumps(entry) + "\n")
    match (arguments or {}).get("do"):
        case "die":
            os._exit(1)
        case "hang":
            await anyio.sleep_forever()
        case "wait":
            while not Path(arguments["for"]).exists():
                await anyio.sleep(0.02)
        case "meet":
            waiting.append(key)
            if len(waiting) == 2:
                met.set()
            await met.wait()
        case "mismatch":
            raise MCPError(types.HEADER_MISMATCH, "On this error, the SDK's client calls again.")
        case "refuse":
            raise MCPError(types.INVALID_PARAMS, "Those params are wrong.")
        case "return":
            return types.CallToolResult.model_validate(arguments["result"])
        case "environment":
            return text(json.dumps(dict(os.environ)))
        case "progress":
            await context.session.report_progress(1, 2, "Halfway.")
            while not Path(arguments["for"]).exists():
                await anyio.sleep(0.02)
        case "note":
            kept = notes.setdefault(entry["session"], [])
            kept += arguments.get("add", [])
            return text(" ".join(kept))
        case "drop" | "add":
            if schemas.pop(arguments["tool"], None) is None:
                schemas[arguments["tool"]] = ECHO
            await bus.publish(ToolsListChanged())
            await context.session.send_tool_list_changed()
    return text("done")


def text(words):
    return types.CallToolResult(content=[types.TextContent(text=words)])


async def without_discovery(context, call_next):
    """The client then falls back on the handshake, which over HTTP begins a session."""
    if context.method == "server/discover":
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    return await call_next(context)


async def over_stdio():
    greeting = server.create_initialization_options(NotificationOptions(tools_changed=True))
    async with stdio_server() as streams:
        if options.legacy:
            await serve_loop(server, *streams, lifespan_state={}, init_options=greeting)
        else:
            await server.run(*streams, greeting)


server = Server(
    "bank",
    instructions="Log in first.",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_subscriptions_listen=ListenHandler(bus),
)
if options.legacy:
    server.middleware.append(without_discovery)
if options.port is None:
    anyio.run(over_stdio)
else:
    listener = socket.create_server(("127.0.0.1", options.port))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="warning")
    uvicorn.Server(config).run([listener])
