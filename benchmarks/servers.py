"""Starting the processes that a benchmark measures."""

import ctypes
import os
import platform
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import psutil

POLICY = Path(__file__).with_name("policy.yaml")
STATELATCH = "statelatch_sidecar"
ON_LOOPBACK = ("--listen", "127.0.0.1:0")
MACHINE = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"


class Server(NamedTuple):
    """A process that is listening, and how long it took to start."""

    process: psutil.Process
    address: str
    start_s: float
    data: Path = Path()

    @property
    def token(self) -> str:
        return (self.data / "admin.token").read_text().strip()

    @property
    def admin(self) -> tuple[tuple[str, str]]:
        """The metadata of a call that a sidecar's admin makes."""
        return (("authorization", f"Bearer {self.token}"),)

    @property
    def cpu_s(self) -> float:
        """The CPU time of all the process's threads."""
        if sys.platform != "linux":
            return sum(self.process.cpu_times()[:2])
        # On Linux psutil counts in ticks of 10 ms, which is too coarse for a short round.
        clock = ctypes.c_int()
        if error := ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock)):
            raise OSError(error, os.strerror(error))
        return time.clock_gettime(clock.value)

    @property
    def stored_bytes(self) -> int:
        """The size of a sidecar's SQLite ledger, counting the pages that are still in its log."""
        uri = f"{(self.data / 'ledger.db').resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as ledger:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return int(ledger.execute(query).fetchone()[0])

    @property
    def peak_mib(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 1024


@contextmanager
def scratch() -> Iterator[Path]:
    """Make a temporary folder in the current one. The system's own may be in memory."""
    with tempfile.TemporaryDirectory(prefix="statelatch-data-", dir=".") as folder:
        yield Path(folder)


@contextmanager
def started(
    module: str, *arguments: object, env: Mapping[str, str] = os.environ
) -> Iterator[Server]:
    """Run a Python module, and wait until it prints the address on which it listens."""
    command, start = [sys.executable, "-m", module, *map(str, arguments)], time.perf_counter()
    with (
        tempfile.NamedTemporaryFile("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=env) as process,
    ):
        try:
            while not (ready := re.search(r"listening on (\S+)\s", Path(log.name).read_text())):
                if process.poll() is not None:
                    raise SystemExit(f"{module} did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.005)
            yield Server(psutil.Process(process.pid), ready[1], time.perf_counter() - start)
        finally:
            process.terminate()


@contextmanager
def sidecar(
    *flags: object,
    policy: Path = POLICY,
    data: Path | None = None,
    env: Mapping[str, str] = os.environ,
) -> Iterator[Server]:
    """Run a sidecar on loopback, by default with a new data folder."""
    with nullcontext(data) if data else scratch() as data:
        serve = ("serve", policy, "--data", data, *ON_LOOPBACK, *flags)
        with started(STATELATCH, *serve, env=env) as server:
            yield server._replace(data=data)
