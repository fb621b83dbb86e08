"""Three sidecar processes, a primary and its synchronous standby, and the ways to break them.

A fault returns as it ends: when the database can be reached again, or a killed sidecar listens.
"""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tests.server.calls import PROTO, YAML
from tests.support.policies import write_policy
from tests.support.postgres import running
from tests.support.proxy import proxied
from tests.support.sidecars import spawned


class Rig:
    def __init__(self, stack: contextlib.ExitStack, outage_s: float) -> None:
        self._stack, self._outage_s = stack, outage_s
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._policy = write_policy(self._folder, YAML, PROTO)
        self.primary = stack.enter_context(running(durable=True))
        self.standby = stack.enter_context(running(standby_of=self.primary))
        self.primary.replicate_synchronously()
        ports = [self.primary.port, self.standby.port]
        # The last sidecar reaches both servers through these.
        self._proxies = [stack.enter_context(proxied(port)) for port in ports]
        routes = (ports, ports, [proxy.port for proxy in self._proxies])
        self._urls = [self.primary.url(ports=route) for route in routes]
        with ThreadPoolExecutor() as threads:
            self.sidecars = list(threads.map(self._spawn, range(3)))

    def kill_sidecars(self) -> None:
        for sidecar in self.sidecars[:2]:
            sidecar.process.kill()
            sidecar.process.wait()
        with ThreadPoolExecutor() as threads:
            self.sidecars[:2] = threads.map(self._spawn, range(2))

    def restart_database(self, mode: str = "fast") -> None:
        self.primary.stop(mode)
        time.sleep(self._outage_s)
        self.primary.start()

    def crash_database(self) -> None:
        self.restart_database("immediate")

    def cut_off_sidecar(self) -> None:
        """Cut a sidecar off as it commits, until the server has taken its locks away."""
        to_primary, to_standby = self._proxies
        to_primary.freeze_at(b"COMMIT\0")
        while not to_primary.is_frozen:
            time.sleep(0.01)
        to_standby.freeze()
        time.sleep(3 + self._outage_s)
        for proxy in self._proxies:
            proxy.thaw()

    def promote_standby(self) -> None:
        self.primary.stop("immediate")
        time.sleep(self._outage_s)
        self.standby.promote()

    def _spawn(self, number: int) -> Any:
        name = "abc"[number]
        flags = ("--store", self._urls[number], "--instance", name, "--watch", "off")
        data, listen = self._folder / name, f"unix:{self._folder / name}.sock"
        return self._stack.enter_context(spawned(self._policy, data, *flags, listen=listen))


FAULTS = {
    "Two sidecars are killed": Rig.kill_sidecars,
    "The database restarts": Rig.restart_database,
    "The database crashes": Rig.crash_database,
    "A sidecar is cut off": Rig.cut_off_sidecar,
    "The standby is promoted": Rig.promote_standby,
}


@contextlib.contextmanager
def rigged(outage_s: float) -> Iterator[Rig]:
    with contextlib.ExitStack() as stack:
        yield Rig(stack, outage_s)
