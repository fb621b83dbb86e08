"""The programs of MCP's makers, from npm: the conformance suite and the reference servers."""

import fcntl
import functools
from pathlib import Path

from tests.languages.tools import require, run

PACKAGE = Path(__file__).with_name("mcp-tools")


@functools.cache
def program(name):
    """Return the path of `conformance`, `mcp-server-filesystem` or another, once installed."""
    require("node", "npm", "make")
    # Several of pytest's workers may come here at once.
    with (PACKAGE / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run("make", "mcp-tools")
    return str(PACKAGE / "node_modules" / ".bin" / name)
