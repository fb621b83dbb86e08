"""The flags of `serve` that say where a ledger is kept, and for how long."""

import pytest

from tests.cli.running import told
from tests.support.policies import ORDERING


def refusal(folder, *flags):
    printed = told("serve", ORDERING, "--data", folder / "data", *flags, status=2)
    assert not (folder / "data").exists()
    return printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--backup-every 1h", "needs --backups"),
        ("--keep-backups 3", "needs --backups"),
        ("--backups b --keep-backups 0", "--keep-backups: expected a number"),
        ("--archive-every 0s", "--archive-every: expected a duration"),
        ("--archive-every forever", "--archive-every: expected a duration"),
        ("--keep-bodies 30", "--keep-bodies: expected a duration"),
        ("--close-idle soon", "--close-idle: expected a duration"),
        ("--keep-finished soon", "--keep-finished: expected a duration"),
        ("--keep-bodies forever --keep-finished 1d", "needs --keep-bodies"),
        ("--store postgresql://127.0.0.1:1/none --keep-bodies 7d", "needs --archives"),
        ("--store postgresql://127.0.0.1:1/none --archive-every 1h", "needs --archives"),
    ],
)
def test_a_wrong_flag_is_named(tmp_path, flags, message):
    assert message in refusal(tmp_path, *flags.split())


@pytest.mark.parametrize("flags", [("--store", ""), ("--store=",), ("--tls-client-ca", "")])
def test_an_empty_value_is_not_taken_for_a_flag_left_out(tmp_path, flags):
    assert f"{flags[0].rstrip('=')} is empty" in refusal(tmp_path, *flags)


def test_an_empty_variable_does_not_start_a_fleet_on_sqlite(tmp_path, monkeypatch):
    monkeypatch.setenv("STATELATCH_STORE", "")
    assert "STATELATCH_STORE is empty" in refusal(tmp_path)
