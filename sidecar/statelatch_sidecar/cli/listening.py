"""The socket of a command that serves HTTP."""

import ipaddress
import socket

from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.text import printable


def listen(address: str, *, unless_local: str) -> socket.socket:
    """Return a listening socket.

    `unless_local` is the reason for refusing an address beyond loopback. If empty, any will do.
    """
    host, _, port = address.rpartition(":")
    try:
        ip = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
        if unless_local and not ip.is_loopback:
            raise Stop(printable(f"{address} is not a local address; {unless_local}"))
        family = socket.AF_INET6 if ip.version == 6 else socket.AF_INET
        listener = socket.create_server((str(ip), int(port)), family=family)
        # asyncio sets this only on sockets of its own. Without it a body waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (ValueError, OverflowError):
        raise Stop(printable(f"cannot listen on `{address}`; write IP:PORT")) from None
    except OSError as error:
        raise Stop(printable(f"cannot listen on {address}: {error.strerror}")) from None


def url_host(listener: socket.socket) -> str:
    """Return the socket's IP address, as a URL has it."""
    ip = listener.getsockname()[0]
    return f"[{ip}]" if ":" in ip else str(ip)
