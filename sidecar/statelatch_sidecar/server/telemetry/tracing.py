"""OpenTelemetry spans for gRPC calls. With no exporter, nothing is imported or intercepted."""

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider


def interceptors(provider: "TracerProvider | None") -> list[Any]:
    """Return the server's interceptors: OpenTelemetry's if traces are on, and otherwise none."""
    if provider is None:
        return []

    from opentelemetry.instrumentation import grpc as instrumentation

    # The interceptor breaks handlers that call `context.write`, as health's `Watch` does.
    ours = instrumentation.filters.service_prefix("statelatch.")
    return [instrumentation.aio_server_interceptor(provider, ours)]  # type: ignore[no-untyped-call]


def onward_trace(received: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """Return a backend's trace headers: of the sidecar's own span, or else of the caller's."""
    if not received and "opentelemetry.trace" not in sys.modules:
        return {}

    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    propagator, headers = TraceContextTextMapPropagator(), dict[str, str]()
    has_span = trace.get_current_span().get_span_context().is_valid
    propagator.inject(headers, None if has_span else propagator.extract(dict(received)))
    return headers
