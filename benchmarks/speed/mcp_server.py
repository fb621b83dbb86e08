"""An MCP server whose tools do no work, so that only the path of a call is timed."""

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("notes", log_level="WARNING")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def read_note(name: str) -> str:
    return name


@server.tool()
async def write_note(name: str) -> str:
    return name


if __name__ == "__main__":
    server.run()
