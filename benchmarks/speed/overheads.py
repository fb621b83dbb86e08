"""What subscribers, telemetry and a shared database cost."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.load import Pace
from benchmarks.servers import sidecar
from benchmarks.speed.agent import ALONE, BATCHED, MANY
from benchmarks.speed.rounds import Run, compare, show
from benchmarks.speed.shop import Shop
from tests.support.postgres import running


def subscribers(run: Run) -> None:
    """Time proposals until every subscriber has every record."""
    with sidecar() as server:
        shop = Shop(run.load, [server], run.calls)
        paces = {f"{n} subscribers": Pace(MANY.in_flight, subscribers=n) for n in (0, 1, 10)}
        found = compare(run, {name: partial(shop.propose, pace) for name, pace in paces.items()})
    ratio = found["10 subscribers"].rate / found["0 subscribers"].rate
    show("rate with ten, of that with none", ratio)


def telemetry(run: Run) -> None:
    with _collector() as url, ExitStack() as servers:
        exporting = {
            **os.environ,
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        }
        sampling = {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}
        ways = {
            "off": sidecar(),
            "Prometheus metrics": sidecar("--metrics-listen", "127.0.0.1:0"),
            "OTLP, 1% of traces, no logs": sidecar(
                env=exporting | sampling | {"OTEL_LOGS_EXPORTER": "none"}
            ),
            "OTLP, everything": sidecar(env=exporting),
        }
        shops = {
            name: Shop(run.load, [servers.enter_context(way)], run.calls)
            for name, way in ways.items()
        }
        compare(run, {name: partial(shop.propose, MANY) for name, shop in shops.items()})


def fleet(run: Run) -> None:
    """Time sidecars that share a database. A session's next call mostly meets another one."""
    with running(durable=True) as postgres, ExitStack() as stack:
        url = postgres.new_database()
        servers = [stack.enter_context(sidecar("--store", url)) for _ in range(3)]
        shops = {n: Shop(run.load, servers[:n], run.calls) for n in (1, 2, 3)}
        on_sqlite = Shop(run.load, [stack.enter_context(sidecar())], run.calls)
        cases = {
            "SQLite, 1 in flight": partial(on_sqlite.propose, ALONE, 300),
            "PostgreSQL, 1 in flight": partial(shops[1].propose, ALONE, 300),
            "SQLite, 64": partial(on_sqlite.propose, MANY),
            **{f"{n} on PostgreSQL, 64": partial(shops[n].propose, MANY) for n in shops},
            **{f"{n} on PostgreSQL, Batch": partial(shops[n].propose, BATCHED) for n in shops},
        }
        compare(run, cases)


class _Discard(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def _collector() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Discard) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
