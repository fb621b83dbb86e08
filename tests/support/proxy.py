"""A TCP proxy on loopback that a test can freeze, as a network does when it drops every packet."""

import contextlib
import socket
import socketserver
import threading


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._target_port = self.server_address[1], target_port
        self._flowing = threading.Event()
        self._flowing.set()
        self._freeze_at = self._cut_after = None

    @property
    def is_frozen(self):
        return not self._flowing.is_set()

    def freeze(self):
        self._flowing.clear()

    def freeze_at(self, data):
        """Freeze just before a client's next message with these bytes is passed on."""
        self._freeze_at = data

    def cut_after(self, data):
        """Pass on a client's next message with these bytes, and close in place of the answer."""
        self._cut_after = data

    def thaw(self):
        self._flowing.set()

    def finish_request(self, client, _address):
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self._target_port)) as server,
        ):
            cut = threading.Event()
            answers = threading.Thread(target=self._pump, args=(server, client, cut), daemon=True)
            answers.start()
            self._pump(client, server, cut, asks=True)
            answers.join()

    def _pump(self, source, sink, cut, asks=False):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and not cut.is_set():
                if asks and self._freeze_at and self._freeze_at in data:
                    self._freeze_at = None
                    self.freeze()
                if asks and self._cut_after and self._cut_after in data:
                    self._cut_after = None
                    cut.set()
                self._flowing.wait()
                sink.sendall(data)
        self._flowing.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def proxied(port):
    with Proxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield proxy
        finally:
            proxy.thaw()
            proxy.shutdown()
