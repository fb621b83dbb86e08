import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from statelatch_sidecar.ledger.cursors import to_cursor
from statelatch_sidecar.ledger.store import Tip
from tests.cli.ledgers import shop
from tests.cli.running import json_lines, over_grpc, statelatch
from tests.support.policies import ORDERING
from tests.support.sidecars import spawned


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with spawned(ORDERING, tmp_path_factory.mktemp("shop") / "data") as sidecar:
        shop(sidecar)
    return sidecar.data


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


def test_an_intact_ledger_passes_and_is_left_as_it_was(data):
    before = (data / "ledger.db").read_bytes()
    [found] = json_lines("verify", "--data", data, "--decisions", "--json")
    assert found["intact"] and found["record_count"] > found["derived_count"] > 0
    assert (data / "ledger.db").read_bytes() == before


def test_each_changed_record_is_named(data):
    with closing(sqlite3.connect(data / "ledger.db")) as database, database:
        database.execute("UPDATE records SET body = 'junk' WHERE sequence IN (4, 9)")
    done = statelatch("verify", "--data", data)
    assert done.returncode == 1
    assert "record 4:" in done.stdout and "record 9:" in done.stdout

    exported = statelatch("export", "--data", data)
    [line] = exported.stderr.splitlines()
    assert exported.returncode == 1 and "verify" in line


def test_damage_and_divergence_are_findings_through_a_sidecar_too(data):
    with closing(sqlite3.connect(data / "ledger.db")) as database, database:
        database.execute("UPDATE records SET body = 'junk' WHERE sequence = 4")
    foreign = to_cursor({1: Tip(2, bytes(32))})
    with spawned(ORDERING, data) as sidecar:
        for source in (over_grpc(sidecar), ["--data", data]):
            done = statelatch("watch", *source)
            assert done.returncode == 1 and "record 4 is damaged" in done.stderr
            assert statelatch("watch", "--cursor", foreign, *source).returncode == 1


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda whole: whole[: len(whole) // 2], lambda whole: whole[::-1]],
    ids=["empty", "cut short", "no database"],
)
def test_a_damaged_file_is_a_finding(data, damage):
    path = data / "ledger.db"
    path.write_bytes(damage(path.read_bytes()))
    done = statelatch("verify", "--data", data, "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["intact"], done.stderr) == (1, False, "")
    assert "ledger.db" in found["problems"][0]["message"]


def test_a_folder_with_no_ledger_is_a_wrong_call(tmp_path):
    done = statelatch("verify", "--data", tmp_path)
    assert done.returncode == 2 and "--data" in done.stderr
    assert not list(tmp_path.iterdir())
