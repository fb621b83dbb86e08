"""Who is calling, and what they may do."""

import hmac
import ipaddress
import os
import secrets
from enum import StrEnum, auto
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from statelatch_sidecar.domain.errors import CallError, Cause, StartError

TOKEN_FILE = "admin.token"
_TRACE_HEADERS = ("traceparent", "tracestate")


class Role(StrEnum):
    AGENT = auto()
    REVIEWER = auto()
    AUDITOR = auto()
    ADMIN = auto()


class Caller(NamedTuple):
    actor: str
    roles: frozenset[Role]
    # The W3C trace headers that came with the call.
    trace: tuple[tuple[str, str], ...] = ()

    def require(self, role: Role, purpose: str = "this call") -> None:
        if role not in self.roles:
            advice = (
                f"send `authorization: Bearer TOKEN`, with a token such as that in {TOKEN_FILE}"
            )
            raise CallError(Cause.ROLE_REQUIRED, f"{purpose} needs the `{role}` role; {advice}")

    def may_reveal(self, asked: bool) -> bool:
        if asked:
            self.require(Role.ADMIN, "`reveal`")
        return asked


ADMIN = Caller("admin", frozenset(Role))
# Every container of a pod shares loopback, so being local earns no more than this.
_LOCAL = Caller("local", frozenset([Role.AGENT]))


class Access:
    def __init__(self, folder: Path) -> None:
        self._admin_token = _admin_token(folder / TOKEN_FILE).encode()

    def identify(self, context: Any) -> Caller:
        metadata = context.invocation_metadata() or ()
        caller = self._by_token(metadata, context)
        trace = tuple((name, value) for name, value in metadata if name in _TRACE_HEADERS)
        return caller._replace(trace=trace) if trace else caller

    def _by_token(self, metadata: Any, context: Any) -> Caller:
        for name, value in metadata:
            if name == "authorization":
                scheme, _, token = value.partition(" ")
                known = hmac.compare_digest(token.strip().encode(), self._admin_token)
                if scheme.lower() == "bearer" and known:
                    return ADMIN
                message = "the token is not one of this sidecar's; send `Bearer TOKEN`"
                raise CallError(Cause.BAD_TOKEN, message)
        if is_local(context.peer()):
            return _LOCAL
        raise CallError(Cause.BAD_TOKEN, "a caller that is not local must send a bearer token")


@lru_cache(maxsize=1024)
def is_local(peer: str) -> bool:
    scheme, _, address = unquote(peer).partition(":")
    if scheme not in ("ipv4", "ipv6"):
        return scheme in ("unix", "unix-abstract")
    return ipaddress.ip_address(address.rpartition(":")[0].strip("[]")).is_loopback


def _admin_token(path: Path) -> str:
    try:
        if not path.exists():
            # Renamed into place, so that a crash cannot leave an empty token.
            draft = path.with_suffix(".new")
            with os.fdopen(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w"
            ) as file:
                file.write(secrets.token_hex(32) + "\n")
                file.flush()
                os.fsync(file.fileno())
            draft.rename(path)
        token = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise StartError(f"cannot use {path}: {error}") from None
    if len(token) < 16:
        raise StartError(f"{path} must hold at least 16 characters; delete it to get a new token")
    return token
