"""The programs of MCP's makers, from npm: the conformance suite and the reference servers."""

from pathlib import Path

from tests.support.npm import made

PACKAGE = Path(__file__).with_name("mcp-tools")


def program(name):
    """Return the path of `conformance`, `mcp-server-filesystem` or another, once installed."""
    return str(made("mcp-tools", PACKAGE) / "node_modules" / ".bin" / name)
