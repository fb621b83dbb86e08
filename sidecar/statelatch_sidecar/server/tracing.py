"""OpenTelemetry spans for gRPC calls. With no exporter, nothing is imported or intercepted."""

import os
from typing import TYPE_CHECKING, Any

from statelatch_sidecar.domain.errors import StartError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def provider_from_environment() -> "TracerProvider | None":
    """Tracing is on when `OTEL_TRACES_EXPORTER` or an OTLP endpoint is set."""
    setting = os.environ.get
    name = setting("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(setting, _ENDPOINTS)) else "none")
    if name == "none" or setting("OTEL_SDK_DISABLED", "").lower() == "true":
        return None

    from importlib.metadata import entry_points

    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if name == "otlp":
        protocol = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or setting(
            "OTEL_EXPORTER_OTLP_PROTOCOL"
        )
        name = "otlp_proto_http" if protocol == "http/protobuf" else "otlp_proto_grpc"
    exporters = entry_points(group="opentelemetry_traces_exporter")
    if name not in exporters.names:
        raise StartError(f"OTEL_TRACES_EXPORTER is `{name}`; use `otlp`, `console` or `none`")
    service = {"service.name": setting("OTEL_SERVICE_NAME", "statelatch")}
    provider = TracerProvider(resource=Resource.create(service))
    provider.add_span_processor(BatchSpanProcessor(exporters[name].load()()))
    return provider


def interceptors(provider: "TracerProvider | None") -> list[Any]:
    if provider is None:
        return []

    from opentelemetry.instrumentation import grpc as instrumentation

    # The interceptor breaks handlers that call `context.write`, as health's `Watch` does.
    ours = instrumentation.filters.service_prefix("statelatch.")
    return [instrumentation.aio_server_interceptor(provider, ours)]  # type: ignore[no-untyped-call]


def onward_trace(received: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """The trace headers for a backend: the sidecar's own span if it has one, else the caller's."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    propagator, headers = TraceContextTextMapPropagator(), dict[str, str]()
    has_span = trace.get_current_span().get_span_context().is_valid
    propagator.inject(headers, None if has_span else propagator.extract(dict(received)))
    return headers
