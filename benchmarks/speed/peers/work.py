"""The benchmark's policy as plain Python, and the harness that each peer runs under.

A peer is given every advantage: no network, no parsing, no hash chain, and one run for all of a
session's steps. Its file is in WAL mode with `synchronous=FULL`, as the sidecar's is.
"""

import itertools
import re
import sqlite3
import sys
import time
from collections.abc import Callable
from typing import Any

Facts = dict[str, Any]

DATABASE, SESSIONS, STEPS = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
OPENING: Facts = {
    "prices_cents": {str(100_000 + n): 500 for n in range(20)},
    "spent_cents": 0,
    "total_cents": 0,
    "last_order_id": "",
    "successes": 0,
}


def connection() -> sqlite3.Connection:
    opened = sqlite3.connect(DATABASE, check_same_thread=False)
    opened.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    return opened


def propose(facts: Any, product_id: str = "100007", quantity: int = 2) -> Facts:
    """What a grant changes."""
    assert re.fullmatch("[0-9]{6}", product_id) and 1 <= quantity <= 100
    total_cents = facts["prices_cents"][product_id] * quantity
    assert total_cents <= 100_000 and facts["spent_cents"] + total_cents <= 1_000_000_000
    return {"spent_cents": facts["spent_cents"] + total_cents, "total_cents": total_cents}


def report(facts: Any) -> Facts:
    assert facts["total_cents"] == 1000
    return {"last_order_id": f"order-{facts['successes']}", "successes": facts["successes"] + 1}


def serve(run_session: Callable[[str], Any]) -> None:
    """For each line of input, run every session to its end and print the time and the CPU time."""
    ids = map("session-{}".format, itertools.count())
    for _ in sys.stdin:
        start_s, cpu_s = time.perf_counter(), time.process_time()
        for session_id in itertools.islice(ids, SESSIONS):
            assert run_session(session_id)["spent_cents"] == 1000 * STEPS
        print(time.perf_counter() - start_s, time.process_time() - cpu_s, flush=True)
