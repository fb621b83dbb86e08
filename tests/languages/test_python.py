"""`statelatch-client` alone in a clean environment, at both ends of the versions that it claims."""

import json
import os
import sys
import tomllib

import pytest

from tests.languages.scenario import check_player
from tests.languages.tools import blocks, check_quick_start, run
from tests.support import ROOT
from tests.support.policies import ORDERING

CLIENT = ROOT / "clients" / "python"
UV = [sys.executable, "-m", "uv"]
CLAIMED = tomllib.loads((CLIENT / "pyproject.toml").read_text())["project"]["dependencies"]
PINS = {"oldest": [claim.replace(">=", "==") for claim in CLAIMED], "newest": []}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, CLIENT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=PINS)
def python(request, wheel, tmp_path_factory):
    if request.param == "oldest" and sys.version_info >= (3, 14):
        pytest.skip("the oldest grpcio has no wheel for this Python")
    folder = tmp_path_factory.mktemp(request.param)
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(*UV, "pip", "install", "--python", folder, wheel, *PINS[request.param])
    return folder / "bin" / "python"


def test_it_brings_only_grpc_and_protobuf(python):
    listed = json.loads(run(*UV, "pip", "list", "--python", python, "--format=json"))
    # grpcio itself needs typing_extensions.
    names = {package["name"].replace("_", "-") for package in listed} - {"typing-extensions"}
    assert names == {"statelatch-client", "grpcio", "protobuf"}


def test_the_conformance_scenario(python, scenario_sidecar):
    env = {"PYTHONPATH": str(ORDERING.parent), "PYTHONUTF8": "1"}
    check_player(scenario_sidecar, python, "tests/languages/conformance.py", env=env)


def test_the_typed_example(python, ordering_sidecar):
    env = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    check_quick_start("Python", ORDERING.with_name("typed.py"), ordering_sidecar, env)


def test_the_blocking_and_the_asyncio_quick_start(python, ordering_sidecar):
    examples = blocks("guides/client.md", "Quick start")
    assert "AsyncClient" in "".join(examples)
    env = {"STATELATCH_SIDECAR": ordering_sidecar.address}
    for code, output in zip(examples[::2], examples[1::2], strict=True):
        assert run(python, "-c", code, env=env) == output
