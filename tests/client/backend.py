"""An HTTP backend that answers as each call's params ask."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        params = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.keys.append(self.headers["idempotency-key"])
        self.server.params = params
        time.sleep(params.get("sleep_s", 0))
        with contextlib.suppress(OSError):
            self.send_response(503 if self.server.down else params.get("status", 200))
            self.end_headers()
            self.wfile.write(b"sent")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def http_backend():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.down = [], False
        server.env = {"URL": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
