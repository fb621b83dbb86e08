"""Real HTTP and gRPC servers on loopback that do as a test says, and note what reached them."""

import contextlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import grpc
import pytest
from google.protobuf import json_format, message_factory

# For a test that takes the fixture `backend`, and needs only one kind.
only_http = pytest.mark.parametrize("backend", ["http"], indirect=True)
only_grpc = pytest.mark.parametrize("backend", ["grpc"], indirect=True)


class Received(NamedTuple):
    target: str
    headers: dict
    body: Any


@dataclass
class Reply:
    """`body` is JSON or bytes. A status is HTTP's number or gRPC's name.

    On gRPC, `headers` are the trailers of a failure.
    """

    body: Any = field(default_factory=dict)
    status: int | str | None = None
    headers: dict = field(default_factory=dict)
    # Answer only once the test sets `Fake.release`.
    hangs: bool = False
    # Close the connection instead of answering. HTTP only.
    cuts: bool = False


class Fake:
    def __init__(self):
        self.calls, self.script, self.usual = [], [], Reply({"paid": 5})
        self.release = threading.Event()

    def will(self, *replies):
        self.script += replies

    def receive(self, *call):
        reply = self.script.pop(0) if self.script else self.usual
        self.calls.append(Received(*call))
        if reply.hangs:
            self.release.wait(60)
        return reply


class HttpFake(Fake):
    kind, refusal, breakdown, decline = "http", 422, 500, 401

    @contextlib.contextmanager
    def running(self, tls=None, port=0):
        fake = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                data = self.rfile.read(int(self.headers.get("content-length", 0)))
                headers = {name.lower(): value for name, value in self.headers.items()}
                reply = fake.receive(self.path, headers, fake.parse(data))
                if reply.cuts:
                    return
                body = as_bytes(reply.body)
                with contextlib.suppress(ConnectionError):
                    self.send_response_only(reply.status or 200)
                    for name, value in {"content-length": len(body), **reply.headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body)

            do_GET = do_POST = answer

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
            self.authority = f"127.0.0.1:{server.server_port}"
            self.address = f"{'https' if tls else 'http'}://{self.authority}"
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield self
            finally:
                self.release.set()
                server.shutdown()

    def parse(self, data):
        return json.loads(data) if data else None


class GrpcFake(Fake):
    kind, refusal, breakdown, decline = "grpc", "NOT_FOUND", "INTERNAL", "UNAUTHENTICATED"

    @contextlib.contextmanager
    def running(self, service, credentials=None):
        handlers = {method.name: self._handler(method) for method in service.methods}
        self.server = server = grpc.server(
            ThreadPoolExecutor(8),
            [grpc.method_handlers_generic_handler(service.full_name, handlers)],
        )
        if credentials:
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        self.address = self.authority = f"127.0.0.1:{port}"
        server.start()
        try:
            yield self
        finally:
            self.release.set()
            server.stop(0).wait()

    def _handler(self, method):
        asked, answered = map(
            message_factory.GetMessageClass, (method.input_type, method.output_type)
        )

        def answer(request, context):
            body = json_format.MessageToDict(request, preserving_proto_field_name=True)
            reply = self.receive(f"/{method.name}", dict(context.invocation_metadata()), body)
            if reply.status:
                context.set_trailing_metadata(tuple(reply.headers.items()))
                context.abort(grpc.StatusCode[reply.status], as_bytes(reply.body).decode())
            if isinstance(reply.body, bytes):
                return reply.body
            return json_format.ParseDict(reply.body, answered(), True).SerializeToString()

        return grpc.unary_unary_rpc_method_handler(answer, asked.FromString)


def as_bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


@contextlib.contextmanager
def dead_address(kind):
    """A port that is ours, and where nothing listens."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"{'http://' if kind == 'http' else ''}127.0.0.1:{unheard.getsockname()[1]}"
