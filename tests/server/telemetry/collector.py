"""An OTLP receiver on loopback, over gRPC or HTTP."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

SERVICES = {
    "traces": ("trace.v1.TraceService", ExportTraceServiceRequest),
    "metrics": ("metrics.v1.MetricsService", ExportMetricsServiceRequest),
    "logs": ("logs.v1.LogsService", ExportLogsServiceRequest),
}


def attributes(holder):
    values = {pair.key.removeprefix("statelatch."): pair.value for pair in holder.attributes}
    return {key: getattr(value, value.WhichOneof("value")) for key, value in values.items()}


class Collector:
    def __init__(self, *, stalled=False):
        self.received = {signal: request() for signal, (_, request) in SERVICES.items()}
        self._stalled, self._ended, self._lock = stalled, threading.Event(), threading.Lock()

    @property
    def spans(self):
        resources = self.received["traces"].resource_spans
        return [span for r in resources for scope in r.scope_spans for span in scope.spans]

    @property
    def metrics(self):
        resources = self.received["metrics"].resource_metrics
        return {m.name: m for r in resources for scope in r.scope_metrics for m in scope.metrics}

    @property
    def logs(self):
        resources = self.received["logs"].resource_logs
        return [log for r in resources for scope in r.scope_logs for log in scope.log_records]

    @contextlib.contextmanager
    def running(self, protocol):
        """Gives the variables that send to it."""
        with self._over_grpc() if protocol == "grpc" else self._over_http() as port:
            try:
                yield {
                    "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
                    "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
                }
            finally:
                self._ended.set()

    def _receive(self, signal, data):
        with self._lock:
            self.received[signal].MergeFromString(data)
        if self._stalled:
            self._ended.wait()
        return b""

    @contextlib.contextmanager
    def _over_grpc(self):
        server = grpc.server(ThreadPoolExecutor(8))
        for signal, (service, _) in SERVICES.items():
            export = grpc.unary_unary_rpc_method_handler(
                lambda data, _, signal=signal: self._receive(signal, data)
            )
            name = f"opentelemetry.proto.collector.{service}"
            server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(name, {"Export": export})]
            )
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield port
        finally:
            server.stop(None)

    @contextlib.contextmanager
    def _over_http(self):
        receive = self._receive

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                data = self.rfile.read(int(self.headers["content-length"]))
                receive(self.path.removeprefix("/v1/"), data)
                with contextlib.suppress(ConnectionError):
                    self.send_response(200)
                    self.send_header("content-length", "0")
                    self.end_headers()

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield server.server_port
            finally:
                server.shutdown()
