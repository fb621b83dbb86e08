"""OpenTelemetry's providers, as the standard `OTEL_*` variables ask for them."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.runtime.faults import log

if TYPE_CHECKING:
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

# How long the last exports may hold up the end of the process.
_FLUSH_S = 2
_OTLP = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}


class Providers(NamedTuple):
    """The provider of each signal, or None for a signal that is off."""

    traces: "TracerProvider | None" = None
    metrics: "MeterProvider | None" = None
    logs: "LoggerProvider | None" = None


@contextmanager
def exporting(metrics_address: str = "", console: TextIO | None = None) -> Iterator[Providers]:
    """Export until the block ends. `console` replaces standard output. Raises `StartError`."""
    logging.getLogger("opentelemetry.util.re").addFilter(_hide_header)
    with ExitStack() as running:
        providers = Providers(
            _tracer_provider(console),
            _meter_provider(metrics_address, console, running),
            _logger_provider(console),
        )
        running.callback(_flush, providers)
        if providers.logs:
            from statelatch_sidecar.server.telemetry.logs import ExportHandler

            # Not the root logger: the exporters' own complaints would feed themselves.
            log.addHandler(handler := ExportHandler(providers.logs))
            running.callback(log.removeHandler, handler)
        yield providers


def _hide_header(line: logging.LogRecord) -> bool:
    """Reword the SDK's complaint about a header, which quotes what may be a collector's key."""
    line.msg, line.args = "an entry of OTEL_EXPORTER_OTLP_*HEADERS is ignored; write NAME=VALUE", ()
    return True


def _tracer_provider(console: TextIO | None) -> "TracerProvider | None":
    if not (names := _exporter_names("TRACES")):
        return None
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    with _as_start_error("traces"):
        # It reads OTEL_PROPAGATORS as it is imported.
        import_module("opentelemetry.propagate")
        provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
        for name in names:
            provider.add_span_processor(BatchSpanProcessor(_exporter("TRACES", name, console)))
    return provider


def _meter_provider(
    address: str, console: TextIO | None, running: ExitStack
) -> "MeterProvider | None":
    names = _exporter_names("METRICS")
    if "prometheus" in names:
        names.remove("prometheus")
        host, port = (_setting(f"EXPORTER_PROMETHEUS_{part}") for part in ("HOST", "PORT"))
        address = address or f"{host or 'localhost'}:{port or 9464}"
    if address and _disabled():
        log.warning("OTEL_SDK_DISABLED is set, so no metrics are served on %s", address)
        return None
    if not (names or address):
        return None
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    with _as_start_error("metrics"):
        readers: list[MetricReader] = [
            PeriodicExportingMetricReader(_exporter("METRICS", name, console)) for name in names
        ]
        if address:
            from statelatch_sidecar.server.telemetry.prometheus import endpoint

            readers.append(running.enter_context(endpoint(address)))
        return MeterProvider(readers, _resource(), shutdown_on_exit=False)


def _logger_provider(console: TextIO | None) -> "LoggerProvider | None":
    if not (names := _exporter_names("LOGS")):
        return None
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import BatchLogRecordProcessor

    with _as_start_error("logs"):
        provider = LoggerProvider(_resource(), shutdown_on_exit=False)
        for name in names:
            exporter = _exporter("LOGS", name, console)
            provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
    return provider


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()


def _otlp_setting(signal: str, name: str) -> str:
    return _setting(f"EXPORTER_OTLP_{signal}_{name}") or _setting(f"EXPORTER_OTLP_{name}")


def _disabled() -> bool:
    return _setting("SDK_DISABLED").lower() == "true"


def _exporter_names(signal: str) -> list[str]:
    """Return the names of a signal's exporters. An OTLP endpoint alone implies `otlp`."""
    implied = "otlp" if _otlp_setting(signal, "ENDPOINT") else ""
    names = (name.strip() for name in (_setting(f"{signal}_EXPORTER") or implied).split(","))
    return [] if _disabled() else [n for n in dict.fromkeys(names) if n not in ("", "none")]


def _exporter(signal: str, name: str, console: TextIO | None) -> Any:
    from importlib.metadata import entry_points

    if name == "otlp":
        protocol = _otlp_setting(signal, "PROTOCOL") or "grpc"
        if protocol not in _OTLP:
            raise StartError(f"the OTLP protocol is `{protocol}`; use `grpc` or `http/protobuf`")
        name = _OTLP[protocol]
    exporters = entry_points(group=f"opentelemetry_{signal.lower()}_exporter")
    if name not in exporters.names:
        raise StartError(f"OTEL_{signal}_EXPORTER is `{name}`; use `otlp`, `console` or `none`")
    exporter = exporters[name].load()
    return exporter(out=console) if console and name == "console" else exporter()


def _resource() -> "Resource":
    from opentelemetry.sdk.resources import Resource

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": "statelatch"}))
    return resource


@contextmanager
def _as_start_error(signal: str) -> Iterator[None]:
    """Turn an error in the SDK's set-up into a `StartError`."""
    try:
        yield
    except StartError:
        raise
    except Exception as error:
        # The SDK's errors for a wrong setting have no class in common.
        raise StartError(f"an OTEL_* variable for {signal} is wrong: {error}") from None


def _flush(providers: Providers) -> None:
    """Shut the providers down, on threads that are abandoned if the collector is stalled."""
    threads = [threading.Thread(target=p.shutdown, daemon=True) for p in providers if p]
    deadline = time.monotonic() + _FLUSH_S
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    if any(thread.is_alive() for thread in threads):
        log.warning("the collector did not take the last telemetry within %d s", _FLUSH_S)
