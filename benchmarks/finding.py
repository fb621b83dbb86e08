"""How long filtered lists and searches take on a large ledger, in SQLite and in PostgreSQL.

The engine decides every record, with the clock staged to spread them over 30 days. PostgreSQL gets
a copy of that ledger. Each query is then timed over gRPC, against a sidecar in its own process.
"""

import argparse
import asyncio
import itertools
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from benchmarks.console import KEEP_ALL, MONTH_S, POLICY, SUBJECTS, Script
from benchmarks.servers import scratch, started
from statelatch.v1.audit_service_pb2 import ListDecisionsRequest, SearchRequest
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch_sidecar.audit_client.decision_lists import decision_filter
from statelatch_sidecar.cli.text import table
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.ledger.postgres.copying import copy_into
from statelatch_sidecar.ledger.postgres.store import PostgresStore
from statelatch_sidecar.ledger.sqlite.reader import SqliteReader
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.sidecar import serving
from tests.support import postgres

_STORES = ("sqlite", "postgresql")
_DAY_US = 86_400 * SECOND_US
_SESSIONS_A_COMMIT = 200
# A query gives how many rows it returned.
Query = Callable[[], int]


def _commands(runtime: Runtime, number: int) -> list[Command]:
    """Return a session's commands. One subject has every fifth session, and one rule fires once."""
    subject = "Regular" if number % 5 == 0 else f"Customer-{number % SUBJECTS}"
    script = Script(runtime, f"Session-{number}", subject)
    if number == 0:
        script.propose("verify_user", {"code": "1"})
    if number % 10 == 1:
        script.propose("mark_done", {})
    # The regular's orders stay drafts, since their credit would soon run out.
    return script.purchase(f"Order-{number}")[: 8 if number % 5 == 0 else None]


async def build(data: Path, record_count: int) -> None:
    built, start_s = 0, time.time()

    def clock() -> int:
        return int((start_s - MONTH_S * max(0, 1 - built / record_count)) * SECOND_US)

    async with serving(load_policy(POLICY, {}), data, ["127.0.0.1:0"], clock=clock) as sidecar:
        runtime, numbers = sidecar.runtime, itertools.count()
        while built < record_count:
            some = itertools.islice(numbers, _SESSIONS_A_COMMIT)
            commands = [command for number in some for command in _commands(runtime, number)]
            while commands:
                answers = await runtime.submit(commands, "local")
                del commands[: len(answers)]
                for answer in answers:
                    if isinstance(answer, CallError):
                        raise answer
                    built += len(answer.records)
    print(f"Built {built:,} records in {time.time() - start_s:.0f} s", file=sys.stderr)


async def copy(data: Path, url: str) -> None:
    start_s = time.time()
    source, target = await SqliteReader.open(data), await PostgresStore.open(url)
    try:
        await copy_into(target, source)
    finally:
        await asyncio.gather(source.close(), target.close())
    print(f"Copied them to PostgreSQL in {time.time() - start_s:.0f} s", file=sys.stderr)


def _queries(audit: AuditServiceStub, token: str) -> dict[str, Query]:
    """Return the queries by name. The name of one that must find nothing ends in `none`."""
    metadata = (("authorization", f"Bearer {token}"),)

    def page(page_token: str = "", **wanted: Any) -> Any:
        request = ListDecisionsRequest(filter=decision_filter(**wanted), page_token=page_token)
        return audit.ListDecisions(request, metadata=metadata)

    def listing(**wanted: Any) -> Query:
        return lambda: len(page(**wanted).decisions)

    def search(text: str) -> int:
        found = audit.Search(SearchRequest(text=text), metadata=metadata)
        ids = len(found.sessions) + len(found.subjects) + len(found.decisions)
        return ids + len(found.value_matches)

    newest = page().decisions[0].record
    middle_us = newest.time.ToMicroseconds() - 15 * _DAY_US
    return {
        "Every decision": listing(),
        "A page from the middle": listing(page_token=page(end_us=middle_us).next_page_token),
        "A verdict": listing(verdicts=["deny"]),
        "An action, on one day": listing(
            action="create_order", start_us=middle_us, end_us=middle_us + _DAY_US
        ),
        "A common rule": listing(rule="customer_confirmed"),
        "A rule that fired once": listing(rule="string.pattern"),
        "A common rule and a common action: none": listing(
            rule="customer_confirmed", action="create_order"
        ),
        "A common action and a common verdict: none": listing(
            action="search_docs", verdicts=["deny"]
        ),
        "A subject": listing(subject="Customer-77"),
        "The busiest subject": listing(subject="Regular"),
        "Their one malformed call": listing(
            subject="Regular", action="verify_user", verdicts=["deny"]
        ),
        "They and a common rule: none": listing(subject="Regular", rule="whitelist"),
        "Search: the start of every session's id": partial(search, "sess"),
        "Search: the start of most subjects": partial(search, "CUST"),
        "Search: the busiest subject": partial(search, "reg"),
        "Search: one letter of a decision's id": partial(search, newest.decision_id[0].upper()),
        "Search: an order number": partial(search, "order-77"),
        "Search: none": partial(search, "order-none"),
    }


@contextmanager
def _served(data: Path, *flags: str) -> Iterator[dict[str, Query]]:
    serve = ("serve", POLICY, "--data", data, "--listen", "127.0.0.1:0", *KEEP_ALL, *flags)
    with (
        started("statelatch_sidecar", *serve) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        yield _queries(AuditServiceStub(channel), (data / "admin.token").read_text().strip())


def _measure(queries: dict[str, Query], rounds: int) -> str:
    times_ms: dict[str, list[float]] = {name: [] for name in queries}
    counts = {}
    for _, (name, query) in itertools.product(range(rounds), queries.items()):
        start_s = time.perf_counter()
        counts[name] = query()
        times_ms[name].append(1000 * (time.perf_counter() - start_s))
        if bool(counts[name]) == name.endswith("none"):
            raise SystemExit(f"`{name}` gave {counts[name]} rows")
    rows: list[tuple[str | int, ...]] = [("query", "rows", "first ms", "median ms", "slowest ms")]
    for name, times in times_ms.items():
        figures = (times[0], statistics.median(times), max(times))
        rows.append((name, counts[name], *map(round, figures)))
    return table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "a data folder to keep the SQLite ledger in. It is built unless it exists."
    parser.add_argument("--data", type=Path, metavar="FOLDER", help=about)
    parser.add_argument("--store", action="append", choices=_STORES, help="default: both")
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(scratch())
        data, stores = options.data or folder / "sqlite", options.store or _STORES
        if not data.exists():
            asyncio.run(build(data, options.records))
        machine = (
            f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
        )
        print(f"{options.rounds} rounds; {machine}")
        if "sqlite" in stores:
            with _served(data) as queries:
                print(f"\nSQLite\n{_measure(queries, options.rounds)}", flush=True)
        if "postgresql" in stores:
            url = stack.enter_context(postgres.running()).new_database()
            asyncio.run(copy(data, url))
            with _served(folder / "postgresql", "--store", url) as queries:
                print(f"\nPostgreSQL\n{_measure(queries, options.rounds)}")


if __name__ == "__main__":
    main()
