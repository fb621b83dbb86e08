"""A real MCP server that logs each call, and misbehaves on request.

bank.py LOG [--legacy] [--prefix TEXT] [--port NUMBER]
"""

import gc

if __name__ == "__main__":
    # Much of the time of importing `mcp` goes to the garbage collector.
    gc.disable()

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

PAY = {
    "type": "object",
    "properties": {
        "cents": {"type": "integer", "description": "How much."},
        "note": {"type": "string"},
    },
    "required": ["cents"],
}
ECHO = {"type": "object", "properties": {"do": {"type": "string"}}, "additionalProperties": True}
SCHEMAS = {"login": ECHO, "look": ECHO, "pay": PAY, "act": ECHO, "slow": ECHO, "repo/wipe": ECHO}


class Bank(Server):
    def __init__(self, log, *, legacy=False, prefix="", also=()):
        self.log, self.legacy, self.prefix = Path(log), legacy, prefix
        self.schemas = SCHEMAS | dict.fromkeys(also, ECHO)
        # By MCP session. Over stdio there is one.
        self.notes = {}
        self.bus, self.met, self.waiting = InMemorySubscriptionBus(), anyio.Event(), []
        super().__init__(
            "bank",
            instructions="Log in first.",
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
            on_subscriptions_listen=ListenHandler(self.bus),
        )
        if legacy:
            self.middleware.append(without_discovery)

    async def list_tools(self, context, params):
        """Two to a page."""
        start = int(params.cursor or 0)
        tools = [
            types.Tool(name=self.prefix + name, description=f"The bank's {name}.", input_schema=own)
            for name, own in list(self.schemas.items())[start : start + 2]
        ]
        if context.protocol_version == "2026-07-28" and tools[0].name == "slow":
            # Only this protocol has output that is not an object.
            tools[0].output_schema = {"type": "array"}
        more = start + 2 < len(self.schemas)
        return types.ListToolsResult(tools=tools, next_cursor=str(start + 2) if more else None)

    async def call_tool(self, context, params):
        arguments, key = params.arguments, context.meta.get("statelatch/idempotency-key")
        entry = {"tool": params.name, "arguments": arguments, "key": key, "pid": os.getpid()}
        entry["meta"] = {name: value for name, value in context.meta.items() if "example" in name}
        entry["session"] = context.request and context.request.headers.get("mcp-session-id")
        with self.log.open("a") as log:
            log.write(json.dumps(entry) + "\n")
        match (arguments or {}).get("do"):
            case "die" if __name__ == "__main__":
                os._exit(1)
            case "hang":
                await anyio.sleep_forever()
            case "wait":
                await until_exists(arguments["for"])
            case "meet":
                self.waiting.append(key)
                if len(self.waiting) == 2:
                    self.met.set()
                await self.met.wait()
            case "mismatch":
                why = "On this error, the SDK's client calls again."
                raise MCPError(types.HEADER_MISMATCH, why)
            case "refuse":
                raise MCPError(
                    types.INVALID_PARAMS, "Those params are wrong.", arguments.get("data")
                )
            case "return":
                return types.CallToolResult.model_validate(arguments["result"])
            case "environment":
                return text(json.dumps(dict(os.environ)))
            case "progress":
                await context.session.report_progress(1, 2, "Halfway.")
                await until_exists(arguments["for"])
            case "note":
                kept = self.notes.setdefault(entry["session"], [])
                kept += arguments.get("add", [])
                return text(" ".join(kept))
            case "drop" | "add":
                if self.schemas.pop(arguments["tool"], None) is None:
                    self.schemas[arguments["tool"]] = ECHO
                await self.bus.publish(ToolsListChanged())
                await context.session.send_tool_list_changed()
        return text("done")

    async def over_stdio(self):
        greeting = self.create_initialization_options(NotificationOptions(tools_changed=True))
        async with stdio_server() as streams:
            if self.legacy:
                await serve_loop(self, *streams, lifespan_state={}, init_options=greeting)
            else:
                await self.run(*streams, greeting)


def text(words):
    return types.CallToolResult(content=[types.TextContent(text=words)])


async def until_exists(path):
    while not Path(path).exists():
        await anyio.sleep(0.02)


async def without_discovery(context, call_next):
    """The client then falls back on the handshake, which over HTTP begins a session."""
    if context.method == "server/discover":
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    return await call_next(context)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("log")
    parser.add_argument("--legacy", action="store_true")
    parser.add_argument("--prefix", default="")
    parser.add_argument("--port", type=int)
    options = parser.parse_args()
    bank = Bank(options.log, legacy=options.legacy, prefix=options.prefix)
    if options.port is None:
        anyio.run(bank.over_stdio)
        # Python's own exit would free every class of the SDK, one by one.
        os._exit(0)
    listener = socket.create_server(("127.0.0.1", options.port))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(bank.streamable_http_app(), log_level="warning")).run([listener])
