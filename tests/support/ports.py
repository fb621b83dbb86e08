"""A port that stays a test's own while its server is down."""

import contextlib
import socket
import sys


@contextlib.contextmanager
def kept_port():
    """The system gives it to nobody who asks for any port, yet a server can bind it by number.

    Connections are refused while no server listens. Only Linux lets two sockets bind it, so
    elsewhere it is merely free at the start.
    """
    with socket.socket() as keeper:
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind(("127.0.0.1", 0))
        port = keeper.getsockname()[1]
        if sys.platform != "linux":
            keeper.close()
        yield port
