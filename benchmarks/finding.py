"""How long filtered lists and searches take on a large ledger, in SQLite and in PostgreSQL.

The engine decides three sessions. Their records are repeated under other ids, subjects and order
numbers, over 30 days, and are sealed, indexed and committed as a sidecar's are. That is quick, but
the ledger would fail `verify`. PostgreSQL gets a copy of it. Each query is then timed over gRPC,
against a sidecar in its own process.
"""

import argparse
import asyncio
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import msgspec
from msgspec.structs import replace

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
from benchmarks.servers import MACHINE, Server, scratch
from statelatch.v1.audit_service_pb2 import ListDecisionsRequest, SearchRequest
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch_sidecar.audit_client.decision_lists import decision_filter
from statelatch_sidecar.cli.text import table
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.postgres.copying import copy_into
from statelatch_sidecar.ledger.postgres.store import PostgresStore
from statelatch_sidecar.ledger.sqlite.reader import SqliteReader
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime.commit_batch import CommitBatch
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.sidecar import serving
from tests.support import postgres

_STORES = ("sqlite", "postgresql")
_DAY_US = 86_400 * SECOND_US
_SESSIONS_A_COMMIT = 500
_decode_records = msgspec.json.Decoder(list[Record]).decode
# A query gives how many rows it returned.
Query = Callable[[], int]


async def _models(runtime: Runtime) -> dict[str, bytes]:
    """Have the engine decide three sessions, and return the records of each as JSON."""
    openings: dict[str, tuple[str, object] | None] = {
        "usual": None,
        "early": ("mark_done", {}),
        "malformed": ("verify_user", {"code": "1"}),
    }
    models = {}
    for name, opening in openings.items():
        script = Script(runtime, f"Session-{name}", f"Customer-{name}")
        if opening:
            script.propose(*opening)
        models[name] = encode(await submit(runtime, [script.purchase(f"Order-{name}")]))
    return models


def _session(runtime: Runtime, models: dict[str, bytes], number: int) -> list[Record]:
    """Return a model's records under other ids. One subject has every fifth session."""
    name = "malformed" if number == 0 else "early" if number % 10 == 1 else "usual"
    session_id, text = f"Session-{number}", models[name]
    for old, new in {
        f"Session-{name}": session_id,
        f"Customer-{name}": "Regular" if number % 5 == 0 else f"Customer-{number % SUBJECTS}",
        f"Order-{name}": f"Order-{number}",
        runtime.decision_id(f"Session-{name}", "")[:8]: runtime.decision_id(session_id, "")[:8],
    }.items():
        text = text.replace(f'"{old}'.encode(), f'"{new}'.encode())
    return _decode_records(text)


async def build(data: Path, record_count: int) -> None:
    built, start_s, numbers = 0, time.time(), itertools.count()

    async def add_sessions(batch: CommitBatch) -> None:
        nonlocal built
        for number in itertools.islice(numbers, _SESSIONS_A_COMMIT):
            records = _session(runtime, models, number)
            identity = records[0].body.identity
            assert identity
            batch.state.put(("session", identity.session_id), None)
            batch.state.put(("shared", "customer", identity.subject), None)
            for record in records:
                time_us = int((start_s - MONTH_S * (1 - built / record_count)) * SECOND_US)
                batch.add(Record(replace(record.header, time_us=time_us), record.body))
                built += 1

    async with serving(load_policy(POLICY, {}), data, ["127.0.0.1:0"]) as sidecar:
        runtime = sidecar.runtime
        models = await _models(runtime)
        while built < record_count:
            await runtime.run_exclusive(add_sessions)
    print(f"Built {built:,} records in {time.time() - start_s:.0f} s", file=sys.stderr)


async def copy(data: Path, url: str) -> None:
    start_s = time.time()
    source, target = await SqliteReader.open(data), await PostgresStore.open(url)
    try:
        await copy_into(target, source)
    finally:
        await asyncio.gather(source.close(), target.close())
    print(f"Copied them to PostgreSQL in {time.time() - start_s:.0f} s", file=sys.stderr)


def _queries(audit: AuditServiceStub, server: Server) -> dict[str, Query]:
    """Return the queries by name. The name of one that must find nothing ends in `none`."""
    metadata = server.admin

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
        "A rare rule": listing(rule="string.pattern"),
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
def _queries_on(data: Path, *flags: str) -> Iterator[dict[str, Query]]:
    with served(data, *flags) as server, grpc.insecure_channel(server.address) as channel:
        yield _queries(AuditServiceStub(channel), server)


def _measure(queries: dict[str, Query], rounds: int) -> str:
    times_ms: dict[str, list[float]] = {name: [] for name in queries}
    counts = {}
    for _, (name, query) in itertools.product(range(rounds), queries.items()):
        start_s = time.perf_counter()
        counts[name] = query()
        times_ms[name].append(1000 * (time.perf_counter() - start_s))
        if bool(counts[name]) == name.endswith("none"):
            raise SystemExit(f"`{name}` gave {counts[name]} rows")
    rows: list[tuple[str | int, ...]] = [("query", "rows", *TIME_HEADINGS)]
    rows += [(name, counts[name], *time_cells(times)) for name, times in times_ms.items()]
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
        print(f"{options.rounds} rounds; {MACHINE}")
        if "sqlite" in stores:
            with _queries_on(data) as queries:
                print(f"\nSQLite\n{_measure(queries, options.rounds)}", flush=True)
        if "postgresql" in stores:
            url = stack.enter_context(postgres.running()).new_database()
            asyncio.run(copy(data, url))
            with _queries_on(folder / "postgresql", "--store", url) as queries:
                print(f"\nPostgreSQL\n{_measure(queries, options.rounds)}")


if __name__ == "__main__":
    main()
