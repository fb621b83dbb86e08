"""Listening on TCP and Unix sockets, and refusing an address that is taken."""

import errno
import socket
from pathlib import Path

import grpc

from statelatch_sidecar.domain.errors import SocketTaken, StartError

_FORMS = "write HOST:PORT or unix:PATH"


def listen(server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None = None) -> str:
    """Bind the address, and return it with the port that the system chose for port 0."""
    try:
        if tls is None or address.startswith("unix:"):
            port = server.add_insecure_port(address)
        else:
            port = server.add_secure_port(address, tls)
    except RuntimeError:
        raise StartError(f"cannot listen on {address}; {_FORMS}") from None
    return address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"


def check_free(address: str) -> None:
    """Raise `StartError` if the address is malformed or in use.

    gRPC would replace a live Unix socket, or settle for half of a host's addresses.
    """
    try:
        if address.startswith("unix:"):
            _check_socket(Path(address.removeprefix("unix:").removeprefix("//")))
        else:
            _check_port(address)
    except UnicodeError:
        raise StartError(f"cannot listen on `{address}`; {_FORMS}") from None
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        advice = "stop what is using it, or choose another with --listen"
        raise StartError(f"cannot listen on {address}: {reason}; {advice}") from None


def _check_socket(path: Path) -> None:
    if not path.parent.is_dir():
        raise StartError(f"cannot listen on unix:{path}: there is no folder {path.parent}")
    if path.exists() and not path.is_socket():
        raise OSError("a file that is not a socket is in the way")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except (FileNotFoundError, ConnectionRefusedError):
            return
    advice = "stop it, or choose another with --listen"
    raise SocketTaken(f"cannot listen on unix:{path}: another process is serving it; {advice}")


def _check_port(address: str) -> None:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise StartError(f"cannot listen on `{address}`; {_FORMS}")
    for family, kind, _, _, place in socket.getaddrinfo(
        host.strip("[]"), port, type=socket.SOCK_STREAM
    ):
        try:
            with socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(place)
        except OSError as error:
            # `localhost` names ::1 even where there is no IPv6.
            if host != "localhost" or error.errno == errno.EADDRINUSE:
                raise
