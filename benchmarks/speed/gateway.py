"""What the gateway adds to an MCP call over stdio, with its own sidecar and an enforced import."""

import itertools
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import psutil

from benchmarks.load import Timing
from benchmarks.servers import Server, scratch
from benchmarks.speed.rounds import Run, compare, show

_STATELATCH = (sys.executable, "-m", "statelatch_sidecar")
_SERVER = (sys.executable, "-m", "benchmarks.speed.mcp_server")
_TOOLS = {"lookup": "read_note", "write": "write_note"}
_CALLS = 200


class _Host:
    """A host that speaks bare JSON-RPC, so that no SDK's time is counted on its side."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process, self._ids = process, itertools.count()
        self._server = Server(psutil.Process(process.pid), "", 0)
        host = {"name": "benchmark", "version": "1"}
        self._ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=host)
        self._send(method="notifications/initialized")
        self._ask("tools/list")

    def timed(self, tool: str) -> Timing:
        latencies_s, cpu_s = [], self._server.cpu_s
        for number in range(_CALLS):
            start_s = time.perf_counter()
            result = self._ask("tools/call", name=tool, arguments={"name": str(number)})
            latencies_s.append(time.perf_counter() - start_s)
            if result["content"][0]["text"] != str(number):
                raise SystemExit(f"the call did not pass: {result}")
        cpu_s = self._server.cpu_s - cpu_s
        return Timing(sum(latencies_s), latencies_s, server_cpu_s=cpu_s, count=_CALLS)

    def _ask(self, method: str, **params: object) -> Any:
        assert self._process.stdout
        self._send(id=next(self._ids), method=method, params=params)
        messages = map(json.loads, self._process.stdout)
        return next(message for message in messages if "id" in message)["result"]

    def _send(self, **message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._process.stdin.flush()


@contextmanager
def _host_of(command: Sequence[object]) -> Iterator[_Host]:
    words, pipe = list(map(str, command)), subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        yield _Host(process)


def gateway(run: Run) -> None:
    with scratch() as folder:
        init = (*_STATELATCH, "init", str(folder), "--name", "notes", "--", *_SERVER)
        subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
        policy = folder / "policy.yaml"
        policy.write_text(policy.read_text().replace("\nmode: shadow", "\nmode: enforce"))
        guarded = (*_STATELATCH, "gateway", policy, "--data", folder / "data", "--", *_SERVER)
        with _host_of(_SERVER) as direct, _host_of(guarded) as through:
            cases = {
                f"{kind}, {way}": partial(host.timed, tool)
                for kind, tool in _TOOLS.items()
                for way, host in (("direct", direct), ("through the gateway", through))
            }
            figures = compare(run, cases)
    for kind in _TOOLS:
        added_us = (
            figures[f"{kind}, through the gateway"].p50_us - figures[f"{kind}, direct"].p50_us
        )
        show(f"ms added to a {kind}", added_us / 1000)
