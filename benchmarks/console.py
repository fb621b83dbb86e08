"""How long the console's pages take on a large ledger.

The engine decides every record and the store commits it, as in a sidecar. Only gRPC is left out of
the building, and the clock is staged to spread the records over 30 days.
"""

import argparse
import asyncio
import itertools
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import unescape
from pathlib import Path

import httpx2

from statelatch import Client
from statelatch_sidecar.cli.text import table
from statelatch_sidecar.domain.commands import Command, Open, Propose, Report, SendEvent
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.sidecar import serving

POLICY = Path(__file__).parents[1] / "examples" / "ordering" / "policy.yaml"
KEEP_ALL = ("--archives", "none", "--keep-bodies", "forever")
MONTH_S = 30 * 86_400
SUBJECTS = 20_000
WAITING = 500
LONG_RECORDS = 1000
DESK = {"product_id": "100042", "name": "Oak desk", "price_cents": 45000}


class Script:
    """One session's commands. A decision's id is known ahead, so all can be sent at once."""

    def __init__(self, runtime: Runtime, session_id: str, subject: str) -> None:
        self._runtime, self._id = runtime, session_id
        self.commands: list[Command] = [Open(session_id, os.urandom(16), subject)]

    def propose(self, action: str, params: object) -> str:
        request_id = str(len(self.commands))
        decision_id = self._runtime.decision_id(self._id, request_id)
        self.commands.append(
            Propose(
                self._id, decision_id, request_id, action=action, params_json=json.dumps(params)
            )
        )
        return decision_id

    def run(self, action: str, params: object, result: object = "ok") -> None:
        self.commands.append(Report(self.propose(action, params), json.dumps(result)))

    def begin(self) -> None:
        self.run("search_docs", {"query": "desk"}, {"products": [DESK]})
        self.run("verify_user", {"code": "314159"}, {"verified": True})

    def purchase(self, order_id: str = "A-1") -> list[Command]:
        """Thirteen records, one of them a denial."""
        self.begin()
        order = {"order_id": order_id, "total_cents": 45000}
        self.run("create_order", {"product_id": "100042", "quantity": 1}, order)
        self.propose("confirm_order", {"order_id": order_id})
        event_id = self._runtime.decision_id(self._id, "yes")
        self.commands.append(SendEvent(self._id, event_id, "customer_confirmed", "yes"))
        self.run("confirm_order", {"order_id": order_id})
        self.run("mark_done", {})
        return self.commands

    def review(self) -> list[Command]:
        self.begin()
        self.propose("create_order", {"product_id": "100042", "quantity": 50})
        return self.commands

    def chatter(self) -> list[Command]:
        for _ in range(LONG_RECORDS // 2):
            self.run("search_docs", {"query": "desk"}, {"products": [DESK]})
        return self.commands


async def build(data: Path, record_count: int) -> None:
    built, start_s = 0, time.time()

    def clock() -> int:
        return int((time.time() - MONTH_S * max(0, 1 - built / record_count)) * 1e6)

    async with serving(load_policy(POLICY, {}), data, ["127.0.0.1:0"], clock=clock) as sidecar:
        runtime, numbers = sidecar.runtime, itertools.count()

        async def submit(scripts: Sequence[list[Command]]) -> None:
            nonlocal built
            commands = list(itertools.chain(*scripts))
            for _, answer in zip(commands, await runtime.submit(commands, "local"), strict=True):
                if isinstance(answer, CallError):
                    raise answer
                built += len(answer.records)

        def script() -> Script:
            number = next(numbers)
            return Script(runtime, f"session-{number}", f"customer-{number % SUBJECTS}")

        while built < record_count:
            await submit([script().purchase() for _ in range(50)])
            if sys.stderr.isatty():
                print(f"\r{built:,} records", end="", file=sys.stderr, flush=True)
        await submit([Script(runtime, "long", "talker").chatter()])
        await submit([script().review() for _ in range(WAITING)])
    print(f"\rBuilt {built:,} records in {time.time() - start_s:.0f} s", file=sys.stderr)


@contextmanager
def started(*arguments: object) -> Iterator[str]:
    command = [sys.executable, "-m", "statelatch_sidecar", *map(str, arguments)]
    command += ["--listen", "127.0.0.1:0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            output = ""
            for line in process.stdout or ():
                output += line
                if ready := re.search(r"listening on (\S+)", line):
                    yield ready[1]
                    return
            raise SystemExit(f"`{arguments[0]}` did not start:\n{output}")
        finally:
            process.terminate()


def timed(http: httpx2.Client, path: str, wanted: str) -> float:
    start = time.perf_counter()
    response = http.get(path, follow_redirects=True)
    elapsed_ms = 1000 * (time.perf_counter() - start)
    if response.status_code != 200 or wanted not in response.text:
        raise SystemExit(f"{path} gave {response.status_code}, and must show `{wanted}`")
    return elapsed_ms


def follow(http: httpx2.Client, path: str, link: str, times: int) -> str:
    for _ in range(times):
        found = re.search(f'href="([^"]*)">{link}', http.get(path).text)
        if not found:
            raise SystemExit(f"{path} has no link `{link}`; reviews expire an hour after a build")
        path = unescape(found[1])
    return path


def first_count(http: httpx2.Client, client: Client) -> str:
    """What the console's first reading of the last day takes, and what it costs a decision."""
    session = client.open_session(f"probe-{time.time_ns()}", subject="probe")

    def proposing() -> str:
        times_s = []
        for _ in range(200):
            start = time.perf_counter()
            decision = session.propose("ask_for_more", {"question": "Which?"})
            times_s.append(time.perf_counter() - start)
            session.report(decision.decision_id, "ok")
        median_s, ninth_s = (statistics.quantiles(times_s, n=10)[index] for index in (4, 8))
        return f"{1000 * median_s:.1f} ms (p90 {1000 * ninth_s:.1f})"

    idle, start = proposing(), time.perf_counter()
    first_ms, busy = timed(http, "/overview", "Overview"), proposing()
    while "Still counting" in (text := http.get("/overview").text):
        pass
    decisions = re.findall(r"Decisions</dt><dd><a [^>]*>([\d,]+)", text)[0]
    return (
        f"The first overview came in {first_ms:.0f} ms, and had counted the day's {decisions} "
        f"decisions after {time.perf_counter() - start:.1f} s.\n"
        f"A proposal's median was {idle} before, and {busy} as it counted."
    )


def measure(http: httpx2.Client, rounds: int) -> str:
    session = "/session?id=session-77"
    decision = follow(http, session, "The agent proposed <code>create_order", 1)
    pages = {
        "Reviews": ("/reviews", "within_order_limit"),
        "Reviews, page 21": (follow(http, "/reviews", "Newer", 20), "within_order_limit"),
        "Sessions": ("/sessions", "customer-"),
        "Sessions, page 21": (follow(http, "/sessions", "Older", 20), "customer-"),
        "Search for a subject": ("/sessions?q=customer-77", "session-77"),
        "Search for a decision": (decision.replace("/decision?id", "/sessions?q"), "A-1"),
        "A session": (session, "mark_done"),
        f"A session of {LONG_RECORDS:,} records": ("/session?id=long", "page 21 of 21"),
        "A decision": (decision, "A-1"),
        "A shared field": (
            "/field?session=session-77&entity=customer&field=credit_used_cents",
            "reserved",
        ),
        "Overview": ("/overview", "customer_confirmed"),
    }
    runs = [[timed(http, *page) for page in pages.values()] for _ in range(rounds)]
    rows: list[Sequence[str | int]] = [("page", "first ms", "median ms", "slowest ms")]
    for name, times in zip(pages, zip(*runs, strict=True), strict=True):
        rows.append((name, round(times[0]), round(statistics.median(times)), round(max(times))))
    return table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data folder, which is built unless it exists")
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    if not options.data.exists():
        asyncio.run(build(options.data, options.records))
    with (
        started("serve", POLICY, "--data", options.data, *KEEP_ALL) as address,
        started("console", "--sidecar", address) as url,
        httpx2.Client(base_url=url, headers={"origin": url}, trust_env=False, timeout=60) as http,
        Client(address) as client,
    ):
        http.post("/sign-in", data={"token": (options.data / "admin.token").read_text()})
        counting, pages = first_count(http, client), measure(http, options.rounds)
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"{options.rounds} rounds; {machine}\n\n{pages}\n\n{counting}")


if __name__ == "__main__":
    main()
