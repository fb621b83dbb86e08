"""The endpoint that Prometheus scrapes. It runs in threads of its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, start_http_server

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.runtime.faults import log

_SILENCE_S = 30


class _SerialRegistry(CollectorRegistry):
    """A registry that serves one scrape at a time, since scrapes share the reader's one queue."""

    _scrape_lock = threading.Lock()

    def collect(self) -> list[Metric]:
        with self._scrape_lock:
            return list(super().collect())


@contextmanager
def endpoint(address: str) -> Iterator[PrometheusMetricReader]:
    """Serve `/metrics` until the block ends. Raises `StartError`."""
    host, _, port = address.rpartition(":")
    if not host or host == "unix" or not port.isdecimal() or int(port) > 65535:
        raise StartError(f"cannot serve metrics on `{address}`; write HOST:PORT")
    registry = _SerialRegistry()
    ProcessCollector(registry=registry)
    reader = PrometheusMetricReader(scope_info_enabled=False, registry=registry)
    try:
        server, _ = start_http_server(int(port), host.strip("[]"), registry)
    except (OSError, UnicodeError) as error:
        advice = "choose another address with --metrics-listen"
        raise StartError(f"cannot serve metrics on {address}: {error}; {advice}") from None
    _drop_silent_connections(server)
    log.info("metrics on http://%s:%d/metrics", host, server.server_port)
    try:
        yield reader
    finally:
        server.shutdown()
        server.server_close()


def _drop_silent_connections(server: Any) -> None:
    """Time connections out, or a scraper that vanishes would keep a thread and a descriptor."""
    server.RequestHandlerClass.timeout = _SILENCE_S
    # It would print a traceback for each connection that times out or breaks.
    server.handle_error = lambda *_: None
