import shutil

import pytest

from tests.languages.scenario import check_player
from tests.languages.tools import blocks, check_quick_start, require, run, shell
from tests.support import ROOT

MODULE = ROOT / "clients" / "go"


@pytest.fixture(scope="module", autouse=True)
def toolchain():
    require("go")


def test_the_conformance_scenario(scenario_sidecar):
    check_player(scenario_sidecar, "go", "-C", MODULE, "run", "./internal/conformance")


def test_the_typed_example(ordering_sidecar):
    check_quick_start("Go", MODULE / "examples/quickstart/main.go", ordering_sidecar)


def test_another_module_can_use_the_stubs(tmp_path):
    run("go", "mod", "init", "agent", cwd=tmp_path)
    shutil.copy(MODULE / "examples/quickstart/main.go", tmp_path)
    shell(blocks("guides/languages.md", "Go")[2], cwd=tmp_path, env={"CLONE": str(ROOT)})
    run("go", "vet", cwd=tmp_path)
