"""The load generator, which is in Go so that it is not what a benchmark measures."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from benchmarks.servers import Server, scratch

_SOURCE = Path(__file__).parents[1] / "clients" / "go"


class Timing(msgspec.Struct):
    """What some calls took, and what they returned."""

    elapsed_s: float
    latencies_s: list[float]
    responses: list[bytes] = []
    codes: list[int] = []
    server_cpu_s: float = 0
    # How many things were done, where a call does several.
    count: int = 0

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(
            self.elapsed_s + other.elapsed_s,
            self.latencies_s + other.latencies_s,
            server_cpu_s=self.server_cpu_s + other.server_cpu_s,
            count=self.count + other.count,
        )


class Pace(msgspec.Struct, frozen=True):
    """How the load generator sends its calls."""

    in_flight: int = 1
    # With this, calls leave at a fixed rate instead.
    per_second: float = 0
    subscribers: int = 0
    # How many more times to send all of the requests.
    again: int = 0
    may_fail: bool = False


class LoadGenerator:
    """The running Go program, which takes one job at a time."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process

    def send(
        self, servers: Sequence[Server], method: str, requests: Sequence[bytes], pace: Pace
    ) -> Timing:
        """Send the requests to the servers in rotation. A method that is a URL goes over HTTP."""
        assert self._process.stdin and self._process.stdout
        job = {
            "addresses": [server.address for server in servers],
            "method": method,
            "requests": requests,
            "token": servers[0].token if pace.subscribers else "",
            **msgspec.structs.asdict(pace),
        }
        before_s = sum(server.cpu_s for server in servers)
        self._process.stdin.write(msgspec.json.encode(job) + b"\n")
        self._process.stdin.flush()
        timing = msgspec.json.decode(self._process.stdout.readline(), type=Timing)
        if any(timing.codes) and not pace.may_fail:
            raise SystemExit(f"calls of {method} failed with the codes {set(timing.codes) - {0}}")
        timing.server_cpu_s = sum(server.cpu_s for server in servers) - before_s
        timing.count = len(requests)
        return timing


@contextmanager
def load_generator() -> Iterator[LoadGenerator]:
    """Build the Go program, and run it until the block ends."""
    with scratch() as folder:
        program = folder.resolve() / "load"
        subprocess.run(["go", "build", "-o", program, "./internal/load"], cwd=_SOURCE, check=True)
        with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            yield LoadGenerator(process)
