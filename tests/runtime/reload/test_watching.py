"""What makes a serving sidecar read its files again."""

import signal
from unittest.mock import patch

import pytest

from statelatch.v1.admin_service_pb2 import GetPolicyRequest
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime import reload
from tests.cli.running import statelatch
from tests.runtime.reload.flows import FIVE, PROTO, THREE, Host, alerts, in_effect
from tests.server.calls import assert_intact, entity, opening, proposal, report
from tests.support.policies import write_policy
from tests.support.sidecars import served, spawned
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def quick_watch(monkeypatch):
    monkeypatch.setattr(reload.Reloader, "poll_s", 0.03)


async def test_a_bad_file_raises_one_alert_and_a_mended_one_is_taken(tmp_path):
    path = write_policy(tmp_path, THREE, PROTO)
    async with served(load_policy(path), tmp_path / "data", watch=True) as sidecar:
        write_policy(tmp_path, THREE.replace("goto: paid", "goto: piad"), PROTO)
        await alerts(sidecar)
        assert (await (await Host(sidecar, "s").open()).finish()).state == "done"

        await in_effect(sidecar, write_policy(tmp_path, FIVE, PROTO))
        await in_effect(sidecar, write_policy(tmp_path, FIVE, PROTO + "// Only the proto changes."))
        [alert] = await alerts(sidecar)
        assert "did you mean `paid`?" in alert.message
        await assert_intact(sidecar)


async def test_a_reload_that_landed_is_in_effect_though_its_commit_reported_failure(tmp_path):
    path = write_policy(tmp_path, THREE, PROTO)
    async with served(load_policy(path), tmp_path / "data") as sidecar:
        host, store = await Host(sidecar, "s").open("start"), sidecar.runtime.store
        commit = store.commit

        async def land_then_fail(writes):
            await commit(writes)
            raise StoreError("disk I/O error")

        five = load_policy(write_policy(tmp_path, FIVE, PROTO))
        with patch.object(store, "commit", land_then_fail), pytest.raises(StoreError):
            await sidecar.runtime.adopt(five, "admin")
        session = await host.session()
        assert (session.state, session.allowed_actions) == ("billing", ["charge"])
        await assert_intact(sidecar)


async def test_a_grant_is_settled_by_its_own_policy_after_that_has_left_memory(tmp_path):
    yaml = """
        constants: {edition: 0}
        entities: {note: {type: t.Note}}
        initial: s
        states: {s: {actions: [write]}}
        actions: {write: {on_success: [{set: {note.edition: edition}}]}}
    """
    path = write_policy(tmp_path, yaml, "message Note { int32 edition = 1; }")
    async with served(load_policy(path, {"edition": "99"}), tmp_path / "data") as sidecar:
        await sidecar.agent.OpenSession(opening("s"))
        granted = await sidecar.agent.Propose(proposal("write", session_id="s"))
        for edition in range(20):
            await sidecar.runtime.adopt(load_policy(path, {"edition": str(edition)}), "admin")
        assert len(sidecar.runtime.transactions.known) == 16
        await sidecar.agent.Report(report(granted.decision, "done"))
        assert await entity(sidecar, "note", "s") == {"edition": 99}


async def test_a_config_maps_symlink_swap_is_seen(tmp_path):
    write_policy(tmp_path / "..v1", THREE, PROTO)
    write_policy(tmp_path / "..v2", FIVE, PROTO + "// The second.")
    (tmp_path / "..data").symlink_to("..v1")
    for name in ("policy.yaml", "t.proto"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    async with served(
        load_policy(tmp_path / "policy.yaml"), tmp_path / "data", watch=True
    ) as sidecar:
        host = await Host(sidecar, "s").open("start")
        (tmp_path / "..data_tmp").symlink_to("..v2")
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")
        await in_effect(sidecar, tmp_path / "..v2" / "policy.yaml")
        assert (await host.session()).state == "billing"


def test_sighup_and_the_command_keep_the_settings(tmp_path):
    constant = "\nconstants: {n: 1}"
    path = write_policy(tmp_path, THREE + constant, PROTO)
    with spawned(path, tmp_path / "data", "--watch", "off", "--set", "n=2") as sidecar:

        def policy():
            return sidecar.administer.GetPolicy(GetPolicyRequest(), metadata=sidecar.admin)

        write_policy(tmp_path, FIVE + constant, PROTO)
        sidecar.process.send_signal(signal.SIGHUP)
        eventually(lambda: "billing" in policy().yaml)
        assert policy().settings == {"n": "2"}

        command = ("reload", "--sidecar", sidecar.address, "--data", sidecar.data)
        assert "in effect already" in statelatch(*command).stdout
        write_policy(tmp_path, FIVE, PROTO)
        refused = statelatch(*command)
        assert refused.returncode == 1 and "unknown constant `n`" in refused.stderr


async def test_a_backend_that_the_environment_lacks_refuses_the_reload(tmp_path):
    path = write_policy(tmp_path, THREE, PROTO)
    async with served(load_policy(path), tmp_path / "data", watch=True, environment={}) as sidecar:
        write_policy(tmp_path, THREE + "\nbackends: {shop: {address: $SHOP_URL}}", PROTO)
        [alert] = await alerts(sidecar)
        assert "`SHOP_URL`" in alert.message and not sidecar.runtime.policy.backends
