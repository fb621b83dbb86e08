"""MCP's own conformance suite passes through the gateway whatever it passes directly."""

import asyncio
import json
import re

from tests.gateway.scene import scene
from tests.languages.tools import run
from tests.support import mcp_tools
from tests.support.lacking import lacking

SHADOW = "mode: shadow\ninitial: a\nstates: {a: {actions: [pay]}}\nactions: {pay: {params: json}}"


async def passed(url, folder):
    """Return the checks that succeed, as `scenario/check`, and the suite's output."""
    command = [mcp_tools.program("conformance"), "server", "--url", url, "--suite", "all"]
    process = await asyncio.create_subprocess_exec(
        *command, "-o", folder, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    output = (await process.communicate())[0].decode()
    checks = {
        f"{re.sub(r'^server-|-[0-9]{4}-[0-9]{2}-[0-9]{2}T.*', '', path.parent.name)}/{check['id']}"
        for path in folder.glob("*/checks.json")
        for check in json.loads(path.read_text())
        if check["status"] == "SUCCESS"
    }
    return checks, output


async def test_the_suite_passes_through_a_gateway_in_shadow_mode(tmp_path):
    mcp_tools.program("conformance")
    if int(run("node", "--print", "parseInt(process.versions.node)")) < 22:
        lacking("the conformance suite needs Node.js 22")
    async with scene(tmp_path, SHADOW, "legacy") as stage:
        direct, output = await passed(stage.server.url, tmp_path / "direct")
        assert len({check.partition("/")[0] for check in direct}) >= 30, output
        through, output = await passed(stage.url, tmp_path / "through")
        assert direct - through == set(), output
