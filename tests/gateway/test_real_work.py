"""Everyday work on the makers' filesystem, git and memory servers, in scratch folders."""

import asyncio
import contextlib
import json
import shutil
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from statelatch import AsyncClient
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.gateway.config import from_file
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime.clock import system_clock
from tests.gateway.harness import decision_of, in_process, said
from tests.server.calls import assert_intact
from tests.support.mcp_tools import program
from tests.support.policies import example
from tests.support.sidecars import served

# With these, two runs make the same commits.
AUTHORSHIP = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "test", "EMAIL": "test", "DATE": "1700000000 +0000"}.items()
}


@pytest.fixture
def project(tmp_path):
    return tmp_path / "project"


@pytest.fixture
def servers(tmp_path, project):
    """A file of servers, as a host has."""
    memory = {"MEMORY_FILE_PATH": str(project / "memory.jsonl")}
    entries = {
        "files": {"command": program("mcp-server-filesystem"), "args": [str(tmp_path)]},
        "git": {"command": sys.executable, "args": ["-m", "mcp_server_git"], "env": AUTHORSHIP},
        "memory": {"command": program("mcp-server-memory"), "env": memory},
    }
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": entries}))
    return tmp_path / "servers.json"


def start_afresh(project):
    shutil.rmtree(project, ignore_errors=True)
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", project], check=True)
    (project / "main.py").write_text("print(1)\n")
    (project / ".env").write_text("KEY=hidden\n")
    (project / "large.txt").write_text("a line of a log\n" * 80_000)


def work(project):
    """Yield each call, and whether its server answers with an error."""
    main_py, git = {"path": f"{project}/main.py"}, {"repo_path": str(project)}
    fact = {"entityName": "parser", "contents": ["It reads 茶 as text."]}

    def edit(old):
        return {**main_py, "edits": [{"oldText": old, "newText": "print(2)"}]}

    yield "list_directory", {"path": str(project)}, False
    yield "read_text_file", {"path": f"{project}/mian.py"}, True
    yield "read_text_file", {**main_py, "head": 1}, False
    yield "read_text_file", {"path": f"{project}/large.txt"}, False
    for missing in ("print(0)", "print(3)", "print(4)", "print(4)"):
        yield "edit_file", edit(missing), True
    yield "edit_file", {**edit("print(1)"), "dryRun": True}, False
    yield "edit_file", edit("print(1)"), False
    yield "write_file", {"path": f"{project}/docs/a/b.md", "content": ""}, True
    yield "create_directory", {"path": f"{project}/docs/a"}, False
    yield "write_file", {"path": f"{project}/docs/a/b.md", "content": ""}, False
    yield "move_file", {"source": f"{project}/none", "destination": f"{project}/some"}, True
    yield "search_files", {"path": str(project), "pattern": "**/*.md"}, False
    yield "git_add", {**git, "files": ["mian.py"]}, True
    yield "git_add", {**git, "files": ["main.py", "docs"]}, False
    yield "git_commit", {**git, "message": "Print two"}, False
    yield "git_checkout", {**git, "branch_name": "faeture"}, True
    yield "git_create_branch", {**git, "branch_name": "feature", "base_branch": None}, False
    yield "git_checkout", {**git, "branch_name": "feature"}, False
    yield "git_log", {**git, "max_count": 1}, False
    yield "git_show", {**git, "revision": "HEAD"}, False
    yield "git_status", git, False
    yield "add_observations", {"observations": [fact]}, True
    parser = {"name": "parser", "entityType": "module", "observations": []}
    yield "create_entities", {"entities": [parser]}, False
    yield "add_observations", {"observations": [fact]}, False
    yield "search_nodes", {"query": "茶"}, False
    yield "delete_entities", {"entityNames": ["parser"]}, False
    yield "read_graph", {}, False


async def listed(client):
    return {tool.name: tool for tool in (await client.list_tools()).tools}


async def answers(client_of, project):
    start_afresh(project)
    results = []
    for tool, arguments, fails in work(project):
        result = await client_of(tool).call_tool(tool, arguments)
        assert result.is_error == fails, (tool, said(result))
        results.append((tool, result.content, result.structured_content))
    return results


async def test_an_enforced_import_gives_the_servers_own_answers(servers, project, tmp_path):
    tools, clients = {}, {}
    async with contextlib.AsyncExitStack() as stack:
        for entry in json.loads(servers.read_text())["mcpServers"].values():
            client = await stack.enter_async_context(Client(StdioServerParameters(**entry)))
            tools |= (own := await listed(client))
            clients |= dict.fromkeys(own, client)
        direct = await answers(clients.get, project)

    policy = tmp_path / "imported" / "policy.yaml"
    init = ["init", str(policy.parent), "--servers", str(servers)]
    assert await asyncio.to_thread(main, init) == 0
    policy.write_text(policy.read_text().replace("\nmode: shadow", "\nmode: enforce"))
    async with served(load_policy(policy, {}), tmp_path / "data", system_clock) as sidecar:
        # The servers' own protocol, since a later one has no `execution` in a tool.
        async with in_process(sidecar, from_file(servers), era="legacy") as agent:
            assert await listed(agent.client) == tools
            assert await answers(lambda _: agent.client, project) == direct
            assert decision_of(await agent.call("git_status"))["reason"] == "INVALID_PARAMS"
        await assert_intact(sidecar)


async def test_the_coding_example_guards_the_real_servers(servers, project, tmp_path):
    start_afresh(project)
    main_py, new, git = f"{project}/main.py", f"{project}/src/new.py", {"repo_path": str(project)}
    async with (
        served(example("coding", folder=str(project)), tmp_path / "data", system_clock) as sidecar,
        in_process(sidecar, from_file(servers)) as agent,
        AsyncClient(sidecar.address) as host,
    ):
        assert len(await agent.names()) == len(example("coding").actions)
        assert "is outside" in said(await agent.call("read_text_file", path=str(servers)))
        assert "hold secrets" in said(await agent.call("read_text_file", path=f"{project}/.env"))
        assert "Read all of" in said(await agent.call("write_file", path=main_py, content=""))
        assert said(await agent.call("read_text_file", path=main_py)) == "print(1)\n"

        missing = [{"oldText": "print(0)", "newText": ""}]
        assert "Could not find" in said(await agent.call("edit_file", path=main_py, edits=missing))
        assert (await agent.call("read_text_file", path=new)).is_error
        for tool, arguments in (
            ("write_file", {"path": main_py, "content": "print(2)\n"}),
            ("create_directory", {"path": f"{project}/src"}),
            ("write_file", {"path": new, "content": "pass\n"}),
            ("git_add", {**git, "files": ["main.py", "src/new.py"]}),
            ("git_commit", {**git, "message": "Print two"}),
        ):
            result = await agent.call(tool, **arguments)
            assert not result.is_error, said(result)

        everything = decision_of(await agent.call("git_add", **git, files=["."]))
        assert everything["verdict"] == "review"
        await host.withdraw(everything["id"])
        move = await agent.call("move_file", source=main_py, destination=f"{project}/old.py")
        assert decision_of(move)["verdict"] == "review"
    assert (project / "main.py").read_text() == "print(2)\n"
