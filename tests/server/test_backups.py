import asyncio
import itertools
import json
import shutil
import stat
from pathlib import Path

import pytest

from statelatch.v1 import admin_service_pb2 as admin
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.record_pb2 import RECORD_KIND_ALERT
from statelatch_sidecar.domain.times import SECOND_US, to_datetime
from statelatch_sidecar.runtime import backups
from statelatch_sidecar.runtime.backups import BackupSchedule
from tests.cli.running import statelatch
from tests.ledger.files import blamed, sql
from tests.server.calls import failure, opening, propose, records, shop, until
from tests.support.policies import ORDERING
from tests.support.sidecars import Clock, served, spawned

HOUR_S = 3600


@pytest.fixture
def schedule(tmp_path, monkeypatch):
    monkeypatch.setattr(backups.Backups, "poll_s", 0.01)
    return BackupSchedule(tmp_path / "backups", HOUR_S * SECOND_US, keep=3)


def back_up(sidecar, request_id):
    request = admin.CreateBackupRequest(request_id=request_id)
    return sidecar.administer.CreateBackup(request, metadata=sidecar.admin)


def numbers(schedule):
    return sorted(int(path.parent.name.split("-")[1]) for path in schedule.folder.glob("*/*.db"))


async def test_a_backup_under_load_verifies_and_holds_all_that_was_answered(data, schedule):
    async with served(shop(), data, backup_schedule=schedule) as sidecar:
        answered = []

        async def work(worker):
            for number in itertools.count():
                await sidecar.agent.OpenSession(opening(f"{worker}-{number}"))
                answered.append(f"{worker}-{number}")

        workers = [asyncio.create_task(work(worker)) for worker in range(8)]
        await until(lambda: len(answered) > 100)
        before = set(answered)
        folder = Path((await back_up(sidecar, "r")).folder)
        for worker in workers:
            worker.cancel()
    assert [(p.name, stat.S_IMODE(p.stat().st_mode)) for p in folder.iterdir()] == [
        ("ledger.db", 0o600)
    ]
    assert await blamed(folder, decisions=True) == set()
    assert before <= {row["session_id"] for row in sql(folder, "SELECT session_id FROM records")}


async def test_a_repeat_gives_the_same_backup_and_only_the_newest_are_kept(data, schedule):
    other = schedule.folder / "00000000-00000001-20231114T221320Z-000000000000"
    other.mkdir(parents=True)
    async with served(shop(), data, backup_schedule=schedule) as sidecar:
        await until(lambda: numbers(schedule))
        first = await back_up(sidecar, "a")
        assert f"-00000002-{to_datetime(sidecar.clock()):%Y%m%dT%H%M%S}Z-" in first.folder
        await sidecar.agent.OpenSession(opening())
        assert await back_up(sidecar, "a") == first
        sidecar.clock.advance(-10 * HOUR_S)
        for request_id in "bc":
            assert (await back_up(sidecar, request_id)).record_count == first.record_count + 1
    assert numbers(schedule) == [2, 3, 4] and other.exists()


async def test_a_restored_ledger_keeps_the_backups_of_what_it_has_forgotten(
    data, schedule, tmp_path
):
    async with served(shop(), data, backup_schedule=schedule) as sidecar:
        early = Path((await back_up(sidecar, "early")).folder)
        await sidecar.agent.OpenSession(opening())
        late = Path((await back_up(sidecar, "late")).folder)
    restored = shutil.copytree(early, tmp_path / "restored")
    async with served(shop(), restored, backup_schedule=schedule._replace(keep=1)) as sidecar:
        await back_up(sidecar, "shorter")
        await sidecar.agent.OpenSession(opening("another"))
        newest = Path((await back_up(sidecar, "as long")).folder)
    assert late.exists() and newest.exists() and not early.exists()


async def test_a_backup_that_fails_removes_none(data, schedule):
    async with served(shop(), data, backup_schedule=schedule) as sidecar:
        for request_id in "abc":
            await back_up(sidecar, request_id)
    before = set(schedule.folder.iterdir())
    async with served(shop(), data, backup_schedule=schedule._replace(keep=1)) as sidecar:
        (data / "ledger.db").rename(data / "away")
        assert await failure(back_up(sidecar, "d")) == ("FAILED_PRECONDITION", "BACKUP_FAILED")
        (data / "away").rename(data / "ledger.db")
    assert set(schedule.folder.iterdir()) == before


async def test_the_schedule_outlasts_a_restart(data, schedule):
    clock = Clock()
    async with served(shop(), data, clock, backup_schedule=schedule):
        await until(lambda: numbers(schedule) == [1])
    clock.advance(HOUR_S / 2)
    async with served(shop(), data, clock, backup_schedule=schedule) as sidecar:
        await sidecar.agent.OpenSession(opening())
        await back_up(sidecar, "r")
        assert numbers(schedule) == [1, 2]
        clock.advance(HOUR_S / 2)
        await until(lambda: numbers(schedule) == [1, 2, 3])


async def test_a_backup_that_fails_alerts_and_stops_no_decision(data, schedule):
    async with served(shop(), data, backup_schedule=schedule) as sidecar:
        await until(lambda: numbers(schedule))
        await back_up(sidecar, "waits for the first")
        shutil.rmtree(schedule.folder)
        schedule.folder.touch()
        assert await failure(back_up(sidecar, "r")) == ("FAILED_PRECONDITION", "BACKUP_FAILED")
        sidecar.clock.advance(HOUR_S)
        while not (alerts := await records(sidecar, kinds=[RECORD_KIND_ALERT])):
            await asyncio.sleep(0.01)
        assert "no backup was made" in str(alerts[0])
        await sidecar.agent.OpenSession(opening())
        assert (await propose(sidecar)).HasField("grant")


async def test_without_a_folder_there_is_no_backup(sidecar):
    assert await failure(back_up(sidecar, "r")) == ("FAILED_PRECONDITION", "BACKUP_FAILED")


def test_a_restored_sidecar_goes_on_from_its_backup(data, tmp_path):
    call = pb.Call(action="verify_user", params_json='{"code": "314159"}')
    proposal = pb.ProposeRequest(session_id="s1", request_id="r", call=call)
    with spawned(ORDERING, data, "--backups", tmp_path / "backups") as sidecar:
        sidecar.agent.OpenSession(opening())
        granted = sidecar.agent.Propose(proposal).decision
        made = statelatch("backup", "--sidecar", sidecar.address, "--data", data, "--json")
    backup, restored = Path(json.loads(made.stdout)["folder"]), tmp_path / "restored"
    [head] = json.loads(statelatch("verify", "--data", backup, "--json").stdout)["heads"]
    assert json.loads(made.stdout)["last_hash"] == head["hash"]

    assert statelatch("restore", backup, "--data", data).returncode == 2
    assert statelatch("restore", backup, "--data", restored).returncode == 0
    with spawned(ORDERING, restored) as sidecar:
        again = sidecar.agent.Propose(proposal).decision
        assert (again.duplicate, again.decision_id) == (True, granted.decision_id)
        report = pb.ReportRequest(decision_id=granted.decision_id, result_text='{"verified": true}')
        assert sidecar.agent.Report(report).session.state == "user_verified"

    sql(backup, "UPDATE records SET body = 'junk' WHERE sequence = 2")
    assert statelatch("restore", backup, "--data", tmp_path / "no").returncode == 1
    assert not (tmp_path / "no").exists()
