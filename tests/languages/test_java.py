import os

import pytest

from tests.languages.scenario import check_player
from tests.languages.tools import check_quick_start, require, run
from tests.support import ROOT

EXAMPLE = ROOT / "clients" / "java" / "example"


@pytest.fixture(scope="module", autouse=True)
def built():
    require("java", "javac", "mvn", "make")
    run("make", "java")


def test_the_conformance_scenario(scenario_sidecar):
    classes = os.pathsep.join(
        f"{EXAMPLE}/target/{part}" for part in ("example.jar", "test-classes")
    )
    check_player(scenario_sidecar, "java", "-cp", classes, "Conformance")


def test_the_typed_example(ordering_sidecar):
    check_quick_start("Java", EXAMPLE / "src/main/java/QuickStart.java", ordering_sidecar)
