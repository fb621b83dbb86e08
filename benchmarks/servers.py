"""Starting the processes that a benchmark measures."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

POLICY = Path(__file__).with_name("policy.yaml")


class Server(NamedTuple):
    process: psutil.Process
    address: str
    start_s: float
    data: Path = Path()

    @property
    def cpu_s(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system

    @property
    def peak_mib(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 1024


@contextmanager
def scratch() -> Iterator[Path]:
    """Here, and not in the system's temporary folder, which may be in memory."""
    with tempfile.TemporaryDirectory(prefix="statelatch-data-", dir=".") as folder:
        yield Path(folder)


@contextmanager
def started(
    module: str, *arguments: object, env: Mapping[str, str] = os.environ
) -> Iterator[Server]:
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
    *flags: object, policy: Path = POLICY, env: Mapping[str, str] = os.environ
) -> Iterator[Server]:
    with scratch() as data:
        serve = ("serve", policy, "--data", data, "--listen", "127.0.0.1:0", *flags)
        with started("statelatch_sidecar", *serve, env=env) as server:
            yield server._replace(data=data)
