"""A client's bearer token and TLS settings."""

import os
from contextlib import suppress
from pathlib import Path

import grpc

Metadata = tuple[tuple[str, str], ...]


class Token:
    """A bearer token as gRPC metadata: the one given, or the one in $STATELATCH_TOKEN_FILE."""

    def __init__(self, given: str | None) -> None:
        self._path = None if given is not None else _named("TOKEN_FILE")
        self.metadata = self._read() if given is None else _authorization(given, "`token`")

    def has_replaced(self, refused: Metadata) -> bool:
        """Read the token's file again, and return whether the refused token has been rotated."""
        if self._path:
            with suppress(OSError, ValueError):
                self.metadata = self._read()
        return self.metadata != refused

    def _read(self) -> Metadata:
        if self._path is None:
            return ()
        text = self._path.read_text(encoding="utf-8-sig", errors="replace")
        return _authorization(text, "STATELATCH_TOKEN_FILE")


def tls_from_environment(address: str) -> grpc.ChannelCredentials | None:
    """Return the TLS credentials that the environment names. A Unix socket never has any."""
    authority, key, chain = map(_named, ("CA_FILE", "CLIENT_KEY_FILE", "CLIENT_CERT_FILE"))
    if address.startswith("unix:") or not (authority or key or chain):
        return None
    if bool(key) != bool(chain):
        raise ValueError("set both STATELATCH_CLIENT_CERT_FILE and STATELATCH_CLIENT_KEY_FILE")
    contents = [path.read_bytes() if path else None for path in (authority, key, chain)]
    return grpc.ssl_channel_credentials(*contents)


def _named(variable: str) -> Path | None:
    name = os.environ.get(f"STATELATCH_{variable}")
    return Path(name) if name else None


def _authorization(token: str, source: str) -> Metadata:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError(f"{source}: a token must be one line of ASCII text, as in admin.token")
    return (("authorization", f"Bearer {token}"),)
