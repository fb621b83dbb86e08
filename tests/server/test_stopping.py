"""Work that outlives its caller, and work that is asked for as the sidecar stops."""

import asyncio
import gc

import grpc

from statelatch.v1 import admin_service_pb2 as admin
from statelatch.v1.admin_service_pb2_grpc import AdminServiceStub
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime.backups import BackupSchedule
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.sidecar import serving
from tests.server.calls import PROTO, YAML, bearer, failure, shop
from tests.support.policies import write_policy
from tests.support.sidecars import served


async def test_no_reload_or_backup_starts_that_the_stop_would_not_wait_for(
    tmp_path, data, monkeypatch
):
    stop, endings, started = Runtime.stop, [], []

    async def stop_then_ask(runtime):
        await stop(runtime)
        write_policy(tmp_path, YAML.replace("bonus: 0", "bonus: 1"), PROTO)
        token = bearer((data / "admin.token").read_text().strip())
        async with grpc.aio.insecure_channel(sidecar.addresses[0]) as channel:
            stub, backup = AdminServiceStub(channel), admin.CreateBackupRequest(request_id="b")
            endings.append(await failure(stub.CreateBackup(backup, metadata=token)))
            reload = stub.ReloadPolicy(admin.ReloadPolicyRequest(), metadata=token)
            endings.append(await failure(reload))
        # As SIGHUP does, which has no caller to refuse.
        running = asyncio.all_tasks()
        sidecar.reloader.request()
        started.extend(asyncio.all_tasks() - running)

    monkeypatch.setattr(Runtime, "stop", stop_then_ask)
    policy = load_policy(write_policy(tmp_path, YAML, PROTO))
    schedule = BackupSchedule(tmp_path / "backups", 3600 * SECOND_US, keep=3)
    async with serving(policy, data, ["127.0.0.1:0"], backup_schedule=schedule) as sidecar:
        pass
    assert endings == [("UNAVAILABLE", "SHUTTING_DOWN")] * 2
    assert not started


async def test_the_text_of_a_fault_is_not_logged_once_its_caller_has_gone(data, caplog):
    begun, left = asyncio.Event(), asyncio.Event()

    async def work(_group):
        begun.set()
        await left.wait()
        raise KeyError("pin-" + "4711")

    async with served(shop(), data) as sidecar:
        caller = asyncio.create_task(sidecar.runtime.run_exclusive(work))
        await begun.wait()
        caller.cancel()
        await asyncio.wait([caller])
        left.set()
        await sidecar.runtime.run_exclusive(lambda _: asyncio.sleep(0))
    del caller
    gc.collect()
    assert "pin-4711" not in caplog.text
