"""Running the sidecar of a given checkout, with this environment's interpreter and libraries."""

import os
import resource
import subprocess
import sys
import time
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.load import Timing
from benchmarks.servers import POLICY, Server, sidecar

_SOURCES = ("sidecar", "clients/python")


class Checkout:
    """A copy of the repository. Its bytecode goes to `cache`, so nothing is written in it."""

    def __init__(self, name: str, root: Path, cache: Path) -> None:
        # Python would fall back on the installed package, and compare that with itself.
        if not (root / "sidecar" / "statelatch_sidecar" / "__main__.py").is_file():
            raise SystemExit(f"{root} is not a checkout of Statelatch; try `git worktree add`")
        self.name, self.root = name, root.resolve()
        settings = ("STATELATCH_", "OTEL_", "PYTHONDONTWRITEBYTECODE")
        self._env = {
            key: value for key, value in os.environ.items() if not key.startswith(settings)
        }
        self._env["PYTHONPATH"] = os.pathsep.join(str(self.root / path) for path in _SOURCES)
        self._env["PYTHONPYCACHEPREFIX"] = str(cache.resolve())

    def sidecar(self, *flags: object, policy: Path = POLICY) -> AbstractContextManager[Server]:
        return sidecar(*flags, policy=policy, env=self._env)

    def command(self, *arguments: object) -> Timing:
        """Time a `statelatch` command, its start included. `count` is the lines that it printed."""
        command = [sys.executable, "-m", "statelatch_sidecar", *map(str, arguments)]
        before_s, start_s = _children_cpu_s(), time.perf_counter()
        done = subprocess.run(command, env=self._env, capture_output=True, text=True)
        elapsed_s, cpu_s = time.perf_counter() - start_s, _children_cpu_s() - before_s
        if done.returncode:
            raise SystemExit(f"`{arguments[0]}` failed in {self.root}:\n{done.stderr}")
        return Timing(elapsed_s, [], server_cpu_s=cpu_s, count=done.stdout.count("\n"))


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
