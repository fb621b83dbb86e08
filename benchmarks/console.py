"""How long the console's pages take on a large ledger.

The engine decides every record and the store commits it, as in a sidecar. Only gRPC is left out of
the building, and the clock is staged to spread the records over 30 days.
"""

import argparse
import asyncio
import itertools
import re
import statistics
import sys
import time
from collections.abc import Sequence
from html import unescape
from pathlib import Path

import httpx2

from benchmarks.large_ledger import (
    MONTH_S,
    POLICY,
    SUBJECTS,
    TIME_HEADINGS,
    Script,
    served,
    submit,
    time_cells,
)
from benchmarks.servers import MACHINE, ON_LOOPBACK, STATELATCH, started
from statelatch import Client
from statelatch_sidecar.cli.text import table
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.server.sidecar import serving

WAITING = 500
LONG_RECORDS = 1000


async def build(data: Path, record_count: int) -> None:
    built, start_s = 0, time.time()

    def clock() -> int:
        return int((time.time() - MONTH_S * max(0, 1 - built / record_count)) * 1e6)

    async with serving(load_policy(POLICY, {}), data, ["127.0.0.1:0"], clock=clock) as sidecar:
        runtime, numbers = sidecar.runtime, itertools.count()

        def script() -> Script:
            number = next(numbers)
            return Script(runtime, f"session-{number}", f"customer-{number % SUBJECTS}")

        while built < record_count:
            built += len(await submit(runtime, [script().purchase() for _ in range(50)]))
            if sys.stderr.isatty():
                print(f"\r{built:,} records", end="", file=sys.stderr, flush=True)
        long_session = Script(runtime, "long", "talker").chatter(LONG_RECORDS)
        built += len(await submit(runtime, [long_session]))
        built += len(await submit(runtime, [script().review() for _ in range(WAITING)]))
    print(f"\rBuilt {built:,} records in {time.time() - start_s:.0f} s", file=sys.stderr)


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
    rows: list[Sequence[str | int]] = [("page", *TIME_HEADINGS)]
    for name, times in zip(pages, zip(*runs, strict=True), strict=True):
        rows.append((name, *time_cells(times)))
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
        served(options.data) as server,
        started(STATELATCH, "console", "--sidecar", server.address, *ON_LOOPBACK) as console,
        httpx2.Client(base_url=console.address, trust_env=False, timeout=60) as http,
        Client(server.address) as client,
    ):
        http.post("/sign-in", data={"token": server.token}, headers={"origin": console.address})
        counting, pages = first_count(http, client), measure(http, options.rounds)
    print(f"{options.rounds} rounds; {MACHINE}\n\n{pages}\n\n{counting}")


if __name__ == "__main__":
    main()
