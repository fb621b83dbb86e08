"""Starting a server, and timing calls to it."""

import asyncio
import re
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import grpc
import psutil
from google.protobuf.message import Message


class Timing(NamedTuple):
    elapsed_s: float
    server_cpu_s: float
    latencies_s: list[float]
    responses: list[bytes]


class Server(NamedTuple):
    process: psutil.Process
    channel: grpc.aio.Channel

    async def time(self, method: str, requests: Sequence[Message], in_flight: int) -> Timing:
        """Send each request once. Serializing and parsing are outside the timed part."""
        call: Any = self.channel.unary_unary(method)
        waiting = iter(list(enumerate(request.SerializeToString() for request in requests)))
        latencies_s, responses = [], [b""] * len(requests)

        async def send() -> None:
            for index, request in waiting:
                sent = time.perf_counter()
                responses[index] = await call(request)
                latencies_s.append(time.perf_counter() - sent)

        cpu_before, start = self._cpu_s(), time.perf_counter()
        await asyncio.gather(*(send() for _ in range(in_flight)))
        elapsed_s = time.perf_counter() - start
        return Timing(elapsed_s, self._cpu_s() - cpu_before, latencies_s, responses)

    def _cpu_s(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system


@asynccontextmanager
async def started(module: str, *arguments: str) -> AsyncIterator[Server]:
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            assert process.stdout
            output = ""
            while not (ready := re.search(r"listening on (\S+)", output)):
                if not (line := process.stdout.readline().decode()):
                    raise SystemExit(f"{module} did not start:\n{output}")
                output += line
            async with grpc.aio.insecure_channel(ready[1]) as channel:
                yield Server(psutil.Process(process.pid), channel)
        finally:
            process.terminate()
