"""The same work in other durable runtimes, and the same rules in a stateless policy engine."""

import json
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.load import Timing
from benchmarks.servers import Server, scratch, sidecar
from benchmarks.speed.agent import ALONE, BATCHED, MANY
from benchmarks.speed.rounds import Run, compare, show
from benchmarks.speed.shop import BUY, Shop, prices

SESSIONS = 64
_PEERS = Path(__file__).with_name("peers")
_PYTHON = Path(__file__).parents[2] / ".venv-peers" / "bin" / "python"
# By peer, the steps that each session takes in a round.
_STEPS = {"LangGraph": 8, "DBOS": 4, "Burr": 16}


def steps(run: Run) -> None:
    """Time steps: a decision and its outcome, each durable before the next begins."""
    with sidecar() as server, ExitStack() as stack:
        shop = Shop(run.load, [server], SESSIONS)
        cases: dict[str, Callable[[], Timing]] = {
            "Statelatch, 1 in flight": partial(shop.steps, ALONE, 4),
            "Statelatch": partial(shop.steps, MANY, 16),
            "Statelatch, Batch": partial(shop.steps, BATCHED, 16),
        }
        cases |= {name: stack.enter_context(_peer(name)) for name in _STEPS}
        found = compare(run, cases)
    for way in ("Statelatch", "Statelatch, Batch"):
        for name in _STEPS:
            show(f"{way}, of {name}", found[way].rate / found[name].rate)


def opa(run: Run) -> None:
    facts = {"basket": prices(), "account": {"spent_cents": 0}, "confidence": 0.9}
    question = json.dumps({"input": {**facts, "params": json.loads(BUY.params_json)}}).encode()
    with sidecar() as server, _opa() as engine:
        shop = Shop(run.load, [server], run.calls)

        def ask() -> Timing:
            url = f"http://{engine.address}/v1/data/shop/allow"
            timing = run.load.send([engine], url, [question] * run.calls, MANY)
            if any(json.loads(answer) != {"result": True} for answer in timing.responses):
                raise SystemExit("OPA did not allow the purchase")
            return timing

        found = compare(run, {"OPA, 64": ask, "Batch": partial(shop.propose, BATCHED)})
    show("batched and durable, of OPA's", found["Batch"].rate / found["OPA, 64"].rate)


@contextmanager
def _peer(name: str) -> Iterator[Callable[[], Timing]]:
    """Start a peer, and yield a function that times a round inside the peer's own process."""
    with scratch() as folder:
        module = f"{__package__}.peers.on_{name.lower()}"
        command = list(
            map(str, (_PYTHON, "-m", module, folder / "peer.db", SESSIONS, _STEPS[name]))
        )
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:

            def round_() -> Timing:
                assert process.stdin and process.stdout
                print(file=process.stdin, flush=True)
                if not (line := process.stdout.readline()):
                    raise SystemExit(f"{name} failed")
                elapsed_s, cpu_s = map(float, line.split())
                count = SESSIONS * _STEPS[name]
                # The mean of its two commits, to stand beside the latency of a call.
                return Timing(elapsed_s, [elapsed_s / count / 2], server_cpu_s=cpu_s, count=count)

            yield round_


@contextmanager
def _opa() -> Iterator[Server]:
    if not shutil.which("opa"):
        raise SystemExit("this needs `opa` on the path; conda-forge has it")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        place = free.getsockname()
    address = "{}:{}".format(*place)
    quiet = ("--log-level=error", "--skip-version-check")
    command = ["opa", "run", "--server", f"--addr={address}", *quiet, str(_PEERS / "shop.rego")]
    with subprocess.Popen(command) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(place):
                    break
                time.sleep(0.05)
            yield Server(psutil.Process(process.pid), address, 0)
        finally:
            process.terminate()
