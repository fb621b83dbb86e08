import sys

import pytest

from tests.languages.scenario import check_player
from tests.languages.tools import blocks, check_quick_start, require, run, shell
from tests.support.policies import ROOT

PACKAGE = ROOT / "clients" / "typescript"


@pytest.fixture(scope="module", autouse=True)
def built():
    require("node", "npm", "make")
    run("make", "typescript")


def test_the_conformance_scenario(scenario_sidecar):
    check_player(scenario_sidecar, "node", PACKAGE / "dist/test/conformance.js")


def test_the_typed_example(ordering_sidecar):
    check_quick_start("TypeScript", PACKAGE / "examples/quickstart.ts", ordering_sidecar)


def test_the_clients_own_suite():
    printed = run("npm", "test", cwd=PACKAGE, env={"PYTHON_WITH_SIDECAR": sys.executable})
    assert "the tool runs once" in printed


def test_the_quick_start_runs_in_a_project_that_installed_the_package(ordering_sidecar, tmp_path):
    _build, install, *examples = blocks("typescript.md", "Quick start")
    examples += blocks("typescript.md", "Stubs")
    (tmp_path / "package.json").write_text("{}")
    shell(install, cwd=tmp_path, env={"CLONE": str(ROOT)})
    env = {"STATELATCH_SIDECAR": ordering_sidecar.address}
    assert len(examples) == 4
    for code, output in zip(examples[::2], examples[1::2], strict=True):
        (tmp_path / "agent.mjs").write_text(code, encoding="utf-8")
        assert run("node", "agent.mjs", cwd=tmp_path, env=env) == output
