"""Starting: the manual, `init`, and wrong calls."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from statelatch_sidecar.cli.commands import MODULES
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.policy.loader import load_policy
from tests.gateway.harness import BANK, Log, over_stdio, said, statelatch
from tests.support import ROOT
from tests.support.policies import EXAMPLES
from tests.support.sidecars import STATELATCH

POLICY = str(EXAMPLES / "gateway")
# Any server may ask these of its host.
QUESTIONS = {"mcp_sample", "mcp_elicit", "mcp_list_roots"}
ACTIONS = QUESTIONS | {"login", "look", "pay", "act", "slow", "repo_wipe"}


def test_the_quick_start_prints_what_it_says(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quick")
    (folder / "examples").symlink_to(EXAMPLES)
    manual = (ROOT / "docs/guides/gateway.md").read_text(encoding="utf-8")
    [(code, output)] = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", manual, re.DOTALL)
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-c", code]
    assert subprocess.check_output(command, cwd=folder, env=env, text=True) == output


async def test_what_init_reads_from_a_command_works_behind_the_gateway(tmp_path_factory, capfd):
    folder = tmp_path_factory.mktemp("init")
    log = Log(folder / "calls.jsonl")
    arguments = ["init", folder / "bank", "--", *BANK, log.path]
    assert await statelatch(*arguments) == 0
    assert load_policy(folder / "bank" / "policy.yaml").actions.keys() == ACTIONS
    assert log.calls == []

    advised = shlex.split(capfd.readouterr().out.rpartition("statelatch gateway ")[2])
    async with over_stdio(*advised) as agent:
        assert await agent.names() == ["act", "login", "look", "pay", "repo/wipe", "slow"]
        assert said(await agent.call("pay", cents=5)) == "done"
        assert said(await agent.call("repo/wipe")) == "done"
    assert [call["tool"] for call in log.calls] == ["pay", "repo/wipe"]
    assert (folder / "bank" / "statelatch-data" / "ledger.db").exists()


def test_init_reads_a_url(bank, tmp_path):
    assert main(["init", str(tmp_path), "--url", bank]) == 0
    assert load_policy(tmp_path / "policy.yaml").actions.keys() == ACTIONS


def test_init_writes_nothing_if_the_server_does_not_start(tmp_path, capsys):
    assert main(["init", str(tmp_path), "--", sys.executable, "-c", ""]) == 2
    assert "does not answer" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "file", "problem"),
    [
        ("-- server", None, "either a policy or a --sidecar"),
        ("p", None, "name an MCP server"),
        ("p --url ftp://127.0.0.1", None, "URL must be"),
        ("--sidecar 127.0.0.1:0 --url http://127.0.0.999", None, "Invalid IPv4 address"),
        ("p --servers f -- server", None, "give one of"),
        ("p --http 0.0.0.0:0 -- server", None, "not a local address"),
        ("p --http 7434 -- server", None, "write IP:PORT"),
        ("p --env STATELATCH_TOKEN_FILE -- server", None, "never given to a server"),
        ("p --env NO_SUCH_VARIABLE -- server", None, "is not set"),
        ("p --http --max-callers 0 -- server", None, "must be 1 or more"),
        ("p --callers f -- server", {}, "need --http"),
        ("p --http --callers f -- server", {"ann": "short"}, "16 or more"),
        ("p --http --callers f -- server", {"a": "t" * 16, "b": "t" * 16}, "its own token"),
        ("p --servers f", [], '{"mcpServers"'),
        ("p --servers f", {"mcpServers": {"a": {}}}, "`a`: give either `command` or `url`"),
        ("p --servers f", {"mcpServers": {"a": {"command": "x", "args": "y"}}}, "$.args"),
    ],
)
def test_a_wrong_call_names_its_cause(arguments, file, problem, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("f").write_text(json.dumps(file))
    assert main(["gateway", *arguments.split()]) == 2
    assert problem in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "told"),
    [("CLIENT_KEY_FILE", "set both STATELATCH_CLIENT"), ("TOKEN_FILE", "STATELATCH_TOKEN_FILE: a")],
)
def test_a_wrong_credential_is_named(name, told, tmp_path, monkeypatch, capsys):
    (tmp_path / "empty").touch()
    monkeypatch.setenv(f"STATELATCH_{name}", str(tmp_path / "empty"))
    assert main(["gateway", "--sidecar", "127.0.0.1:0", "--", "server"]) == 2
    assert capsys.readouterr().err.startswith(f"statelatch: {told}")


def test_its_own_sidecar_exports_and_leaves_standard_output_to_mcp(bank, tmp_path_factory):
    env = {f"OTEL_{signal}_EXPORTER": "console" for signal in ("TRACES", "METRICS", "LOGS")}
    ran = subprocess.run(
        [*STATELATCH, "gateway", POLICY, "--data", tmp_path_factory.mktemp("own"), "--url", bank],
        input="",
        capture_output=True,
        text=True,
        env={**os.environ, **env},
    )
    assert (ran.returncode, ran.stdout) == (0, "")
    for sign in ('AgentService/OpenSession"', '"statelatch.records"', '"body": "policy '):
        assert sign in ran.stderr


def test_no_other_command_imports_mcp():
    modules = ", ".join(path for name, path in MODULES.items() if name != "gateway")
    code = f"import sys, {modules}; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
