import asyncio
import sys

import pytest

from statelatch_sidecar.server.sidecar import Security
from tests.languages.scenario import check_player
from tests.languages.tools import blocks, check_quick_start, run, shell
from tests.server.calls import shop
from tests.support import ROOT
from tests.support.certificates import issuer_in
from tests.support.sidecars import served
from tests.support.typescript import built

PACKAGE = ROOT / "clients" / "typescript"


@pytest.fixture(scope="module", autouse=True)
def package():
    built()


def test_the_conformance_scenario(scenario_sidecar):
    check_player(scenario_sidecar, "node", PACKAGE / "dist/test/conformance.js")


def test_the_typed_example(ordering_sidecar):
    check_quick_start("TypeScript", PACKAGE / "examples/quickstart.ts", ordering_sidecar)


def test_the_clients_own_suite(scenario_sidecar):
    env = {
        "PYTHON_WITH_SIDECAR": sys.executable,
        "SHARED_SIDECAR_ADDRESS": scenario_sidecar.address,
        "SHARED_SIDECAR_DATA": str(scenario_sidecar.data),
    }
    assert "the tool runs once" in run("npm", "test", cwd=PACKAGE, env=env)


def test_the_manual_runs_in_a_project_that_installed_the_package(ordering_sidecar, tmp_path):
    def check(code, output):
        (tmp_path / "agent.mjs").write_text(code, encoding="utf-8")
        env = {"STATELATCH_SIDECAR": ordering_sidecar.address}
        assert run("node", "agent.mjs", cwd=tmp_path, env=env) == output

    _build, install, *quick_start = blocks("guides/typescript.md", "Quick start")
    (tmp_path / "package.json").write_text("{}")
    quickly = {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")}
    quickly["npm_config_prefer_offline"] = "true"
    shell(install, cwd=tmp_path, env={"CLONE": str(ROOT), **quickly})
    check(*quick_start)
    check(*blocks("guides/typescript.md", "Any function"))
    check(*blocks("guides/typescript.md", "Stubs"))
    # The SDK is an optional peer: these links would fail if the package had brought it along.
    for name in ("ai", "zod"):
        (tmp_path / "node_modules" / name).symlink_to(PACKAGE / "node_modules" / name)
    check(*blocks("guides/vercel-ai.md", "Quick start"))


async def test_tls_and_mutual_tls(tmp_path):
    issue = issuer_in(tmp_path)
    authority, stranger = issue("authority"), issue("authority")
    own, forged = issue("shop", authority), issue("shop", stranger)
    (roster := tmp_path / "roster.yaml").write_text(
        "- {name: a, roles: [agent], certificate: shop}"
    )
    simple = Security(tls=issue("localhost", authority))
    mutual = Security(
        roster, [*issue("127.0.0.1", authority), authority.certificate], local_agent=False
    )
    async with (
        served(shop(), tmp_path / "simple", security=simple) as first,
        served(shop(), tmp_path / "mutual", security=mutual) as second,
    ):
        named = first.address.replace("127.0.0.1", "localhost")
        trusted = authority.certificate
        # The address, the three variables, and what comes of a call.
        cases = [
            (named, trusted, "", "", "opened"),
            (named, "", "", "", "UNREACHABLE"),
            (named, stranger.certificate, "", "", "UNREACHABLE"),
            # Its certificate is for another name.
            (first.address, trusted, "", "", "UNREACHABLE"),
            (second.address, trusted, *own, "opened"),
            (second.address, trusted, "", "", "UNREACHABLE"),
            (second.address, trusted, *forged, "UNREACHABLE"),
            (second.address, trusted, *issue("unlisted", authority), "BAD_TOKEN"),
            (second.address, trusted, own.certificate, "", "RangeError"),
        ]
        program = ["node", "--throw-deprecation", PACKAGE / "dist/test/dial.js"]
        arguments = [each for case in cases for each in case[:4]]
        printed = await asyncio.to_thread(run, *program, *arguments)
    assert printed.split() == [case[4] for case in cases]
