"""Imported files in a serving sidecar, and in its ledger once the files are gone."""

import asyncio
import json
import shutil

from statelatch.v1.admin_service_pb2 import GetPolicyRequest
from statelatch.v1.decision_pb2 import VERDICT_DENY
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime import reload
from tests.cli.running import statelatch
from tests.runtime.reload.flows import PROTO, THREE, Host, alerts, in_effect
from tests.server.calls import assert_intact
from tests.support.policies import write_policy
from tests.support.sidecars import served

COMMON = """
functions: {under(n): n < most}
constants: {most: 50}
guards: [{name: capped, actions: [pay], require: under(params.cents)}]
"""


def write_files(folder):
    path = write_policy(folder / "shop", THREE + "imports: [../common.yaml]", PROTO)
    (folder / "common.yaml").write_text(COMMON)
    return path


async def test_a_changed_a_missing_and_a_broken_import_are_all_watched(tmp_path, monkeypatch):
    monkeypatch.setattr(reload.Reloader, "poll_s", 0.03)
    path = write_files(tmp_path)
    async with served(load_policy(path), tmp_path / "data", watch=True) as sidecar:
        host = await Host(sidecar, "s").open("start")
        (tmp_path / "common.yaml").write_text(COMMON.replace("50", "5"))
        await in_effect(sidecar, path)
        assert (await host.propose("pay", 5)).verdict == VERDICT_DENY

        (tmp_path / "common.yaml").write_text(COMMON + "imports: [more.yaml]")
        assert "there is no file" in (await alerts(sidecar))[0].message
        (tmp_path / "more.yaml").write_text("let: [")
        assert "more.yaml:1:7: not valid YAML" in (await alerts(sidecar, 2))[1].message
        (tmp_path / "more.yaml").write_text("let: {}")
        await in_effect(sidecar, path)
        await host.report(await host.propose("pay", 5))

        policy = await sidecar.administer.GetPolicy(GetPolicyRequest(), metadata=sidecar.admin)
        assert set(policy.imports) == {"../common.yaml", "../more.yaml"}
        assert policy.imports["../more.yaml"] == "let: {}"
        await assert_intact(sidecar)


async def test_the_ledger_is_enough_without_the_files(tmp_path):
    data, importing = tmp_path / "data", load_policy(write_files(tmp_path / "gone"))
    async with served(importing, data) as sidecar:
        host = await Host(sidecar, "s").open("start")
        assert (await host.propose("pay", 60)).verdict == VERDICT_DENY
        grant = await (await Host(sidecar, "open").open("start")).propose("pay")
    shutil.rmtree(tmp_path / "gone")

    plain = write_policy(tmp_path, THREE, PROTO)
    async with served(load_policy(plain), data) as sidecar:
        host = Host(sidecar, "open")
        await host.report(grant)
        assert (await host.session()).state == "paid"

    def run(*arguments):
        return asyncio.to_thread(statelatch, *arguments, "--data", data)

    verified = await run("verify", "--decisions")
    assert verified.returncode == 0, verified.stdout
    scenario = await run("scenario", "s")
    assert scenario.returncode == 0 and "capped" in scenario.stdout, scenario.stderr
    replayed = await run("replay", plain, "--json")
    assert "capped" in json.dumps(json.loads(replayed.stdout.splitlines()[0])), replayed.stderr
