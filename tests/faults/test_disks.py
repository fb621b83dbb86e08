"""`statelatch serve` on a small file system that only this test's processes see."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import grpc
import pytest

from statelatch.v1.audit_service_pb2 import VerifyLedgerRequest
from tests.server.calls import opening, proposal, report
from tests.support.lacking import lacking
from tests.support.sidecars import STATELATCH, spawned

PAY = proposal("pay", {"amount": 60}, request_id="r1")
UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]


class Disk:
    def __init__(self, data, holder):
        self.data = data
        self._enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount"]
        self._enter += ["--preserve-credentials", "--wd"]
        self.command = [*self._enter, *STATELATCH]

    def shell(self, script):
        subprocess.run([*self._enter, "sh", "-ec", script, self.data], check=True)

    def fill(self):
        self.shell('! cat /dev/zero > "$0/ballast" 2> /dev/null')

    def refusal(self, policy):
        serve = ["serve", policy, "--data", self.data, "--listen", "127.0.0.1:0"]
        done = subprocess.run([*self.command, *serve], capture_output=True, text=True, timeout=60)
        assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
        return done.stderr


@pytest.fixture
def disk(tmp_path):
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        lacking("unshare and nsenter are not installed")
    data, token = tmp_path / "data", "0123456789abcdef"
    data.mkdir()
    # The test reads the token from under the mount.
    (data / "admin.token").write_text(token)
    mount = f'mount -t tmpfs -o size=2m disk "$0"; echo {token} > "$0/admin.token"; echo; exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*UNSHARE, "sh", "-ec", mount, data], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a tmpfs in a namespace of its own")
        yield Disk(data, holder)


def failure(call, request):
    with pytest.raises(grpc.RpcError) as raised:
        call(request)
    assert ("statelatch-reason", "STORE_FAILED") in raised.value.trailing_metadata()
    return raised.value.details()


def assert_pays_once(sidecar):
    decision = sidecar.agent.Propose(PAY).decision
    assert decision.HasField("grant") and not decision.duplicate
    sidecar.agent.Report(report(decision, {}))
    assert not sidecar.agent.Propose(proposal("pay", {"amount": 60})).decision.HasField("grant")
    request = VerifyLedgerRequest(decisions=True)
    found = sidecar.audit.VerifyLedger(request, metadata=sidecar.admin)
    assert found.intact and found.record_count == 5, found


def test_a_full_disk_stops_a_start_and_fails_calls_until_there_is_room(disk, policy):
    disk.fill()
    assert "disk is full" in disk.refusal(policy)
    disk.shell('rm "$0/ballast"')
    with spawned(policy, disk.data, command=disk.command) as sidecar:
        sidecar.agent.OpenSession(opening())
        disk.fill()
        for _ in range(2):
            assert "disk is full" in failure(sidecar.agent.Propose, PAY)
        disk.shell('rm "$0/ballast"')
        assert_pays_once(sidecar)


def test_a_read_only_disk_stops_a_start_and_can_still_be_verified(disk, policy):
    with spawned(policy, disk.data, command=disk.command) as sidecar:
        sidecar.agent.OpenSession(opening())
    disk.shell('mount -o remount,bind,ro "$0"')
    assert "Read-only file system" in disk.refusal(policy)
    subprocess.run([*disk.command, "verify", "--data", disk.data], check=True)


@pytest.fixture
def on_disk():
    """The system's temporary folder may be in memory. This one outlasts a reboot."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


def test_files_that_turn_read_only_fail_calls_until_they_can_be_written(on_disk, policy):
    """Linux will not remount a disk that is being written, but ext4 can freeze its files."""
    data = on_disk / "data"
    with spawned(policy, data) as sidecar:
        sidecar.agent.OpenSession(opening())
        files = [*data.glob("ledger.db"), *data.glob("ledger.db-wal")]
        kind = subprocess.run(["stat", "-fc%T", data], capture_output=True, text=True).stdout
        if "ext" not in kind or not shutil.which("chattr"):
            pytest.skip("this needs chattr, and /var/tmp on ext4")
        if subprocess.run(["chattr", "+i", *files]).returncode:
            pytest.skip("this user may not make a file immutable")
        try:
            for _ in range(2):
                assert "disk I/O error" in failure(sidecar.agent.Propose, PAY)
        finally:
            subprocess.run(["chattr", "-i", *files], check=True)
        assert_pays_once(sidecar)
