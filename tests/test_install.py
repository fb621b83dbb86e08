"""The product as a user installs it: away from the checkout, with only what it declares."""

import json
import shlex
import shutil
import subprocess
import sys

import grpc
import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.admin_service_pb2 import ReloadPolicyRequest
from tests.support import ROOT
from tests.support.lacking import lacking
from tests.support.policies import ORDERING
from tests.support.sidecars import spawned

PIP = [sys.executable, "-m", "pip", "--quiet"]
UV = [sys.executable, "-m", "uv", "--quiet"]
PHRASES = "phrases: [That is all., I will close this., We are done.]"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def from_wheel(folder, environment):
    run(*UV, "build", "--wheel", "--out-dir", folder, ROOT, cwd=folder)
    wheel = next(folder.glob("*.whl"))
    run(*UV, "pip", "install", "--python", environment, wheel, cwd=folder)
    return wheel


def from_git(folder, environment):
    if not (ROOT / ".git").exists():
        lacking("this copy is not a git checkout")
    url = f"git+{ROOT.as_uri()}"
    run(*PIP, "--python", environment, "install", "--no-compile", url, cwd=folder)
    return url


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Shared, so that the dependencies are installed once."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
    run(*UV, "pip", "install", "--python", folder, "-r", ROOT / "pyproject.toml", cwd=folder)
    return folder


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_serve_and_replay_run_once_installed(source, environment, tmp_path):
    run(*UV, "pip", "uninstall", "--python", environment, "statelatch", cwd=tmp_path)
    origin = source(tmp_path, environment)
    command = environment / "bin" / "statelatch"
    policy = shutil.copytree(ORDERING.parent, tmp_path / "ordering") / "policy.yaml"

    call = {"id": "c", "type": "function", "function": {"name": "mark_done", "arguments": "{}"}}
    (tmp_path / "log.json").write_text(json.dumps([{"role": "assistant", "tool_calls": [call]}]))
    line = run(command, "replay", policy, "log.json", "--json", cwd=tmp_path)
    assert json.loads(line)["reason"] == "ACTION_NOT_ALLOWED"

    with spawned(policy, tmp_path / "data", command=[command]) as sidecar:
        opened = sidecar.agent.OpenSession(pb.OpenSessionRequest(session_id="s", subject="u"))
        assert opened.session.state == "intent_collecting"

        # Phrases need the extra, which this environment lacks.
        taught = policy.read_text().replace("  mark_done:\n", f"  mark_done:\n    {PHRASES}\n")
        policy.write_text(taught)
        with pytest.raises(grpc.RpcError, match="need the extra `intent`"):
            sidecar.administer.ReloadPolicy(ReloadPolicyRequest(), metadata=sidecar.admin)
    run(command, "check", policy, cwd=tmp_path)
    assert run(command, "replay", policy, "log.json", "--json", cwd=tmp_path) == line
    serve = [command, "serve", policy, "--listen", "127.0.0.1:0"]
    refused = subprocess.run(serve, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=60)
    assert refused.returncode == 2, refused.stderr
    python, *install, target = shlex.split(refused.stderr.splitlines()[-1])
    assert python.startswith(str(environment)) and install == ["-m", "pip", "install"]
    assert str(origin) in target and "[intent]" in target
