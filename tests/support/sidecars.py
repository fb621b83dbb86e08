"""Real sidecars on loopback: in this process with a clock that a test sets, or as a process."""

import contextlib
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import grpc

from statelatch.v1.admin_service_pb2_grpc import AdminServiceStub
from statelatch.v1.agent_service_pb2_grpc import AgentServiceStub
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch.v1.review_service_pb2_grpc import ReviewServiceStub
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.sidecar import serving
from tests.support.script import START_US

STATELATCH = [sys.executable, "-m", "statelatch_sidecar"]


class Clock:
    def __init__(self, now_us=START_US):
        self.now_us = now_us

    def __call__(self):
        return self.now_us

    def advance(self, seconds):
        self.now_us += int(seconds * SECOND_US)


@dataclass
class Served:
    address: str
    data: Path
    channel: grpc.Channel | grpc.aio.Channel
    clock: Clock | None = None
    runtime: Runtime | None = None
    process: subprocess.Popen | None = None
    log: Path | None = None
    health_address: str = ""

    def __post_init__(self):
        self.agent = AgentServiceStub(self.channel)
        self.review = ReviewServiceStub(self.channel)
        self.administer = AdminServiceStub(self.channel)
        self.audit = AuditServiceStub(self.channel)
        self.token = (self.data / "admin.token").read_text().strip()
        # Pass this as a call's `metadata`.
        self.admin = (("authorization", f"Bearer {self.token}"),)


@contextlib.asynccontextmanager
async def served(policy, data, clock=None, listen="127.0.0.1:0", **options):
    """A sidecar on the test's own event loop. Its stubs are asyncio ones."""
    clock = clock or Clock()
    async with serving(policy, data, [listen], clock=clock, **options) as sidecar:
        [address] = sidecar.addresses
        async with grpc.aio.insecure_channel(address) as channel:
            health = sidecar.health_address
            yield Served(address, data, channel, clock, sidecar.runtime, health_address=health)


@contextlib.contextmanager
def spawned(policy_path, data, *arguments, listen="127.0.0.1:0", env=None, command=STATELATCH):
    """`statelatch serve` as a process of its own. Its stubs are blocking ones."""
    log = data.with_name(f"{data.name}-{time.monotonic_ns()}.log")
    serve = [*command, "serve", policy_path, "--data", data, "--listen", listen, *arguments]
    with log.open("wb") as output:
        process = subprocess.Popen(
            serve, stdout=output, stderr=output, env={**os.environ, **(env or {})}
        )
    try:
        while not (ready := re.search(r"listening on (\S+)\s", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.02)
        with grpc.insecure_channel(ready[1]) as channel:
            yield Served(ready[1], data, channel, process=process, log=log)
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def statelatch(*arguments, env=None, cwd=None):
    """Run a command to its end."""
    return subprocess.run(
        [*STATELATCH, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=240,
    )
