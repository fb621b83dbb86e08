"""Authentication of callers, and the check of their roles."""

import asyncio
import ipaddress
import secrets
from collections.abc import Awaitable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from statelatch_sidecar.domain.errors import CallError, Cause, StartError
from statelatch_sidecar.ledger.disk import write_whole
from statelatch_sidecar.server.access.caller import ADMIN, TOKEN_FILE, Caller
from statelatch_sidecar.server.access.roster import (
    LOCAL_NAME,
    Role,
    Roster,
    RosterEntry,
    digest,
)
from statelatch_sidecar.server.access.rotation import RotatingFiles

if TYPE_CHECKING:
    from statelatch_sidecar.server.access.sso import SingleSignOn

_TRACE_HEADERS = ("traceparent", "tracestate")


# Every container of a pod shares loopback, so being local earns no more than this.
_LOCAL = Caller(LOCAL_NAME, frozenset([Role.AGENT]))


class SsoSettings(NamedTuple):
    """The OpenID Connect provider whose ID tokens are accepted, and how they are read."""

    issuer: str
    client_id: str
    name_claim: str = "email"
    groups_claim: str = "groups"


class SsoIdentity(NamedTuple):
    """A person's name and groups at the sign-in provider."""

    name: str
    groups: frozenset[str]


class KeysOutdated(CallError):
    """An ID token is refused, but might not be once the provider's keys are fetched again."""


class Access:
    """Identifies callers: by their token, or else their certificate, or else their address."""

    def __init__(
        self,
        folder: Path,
        roster: RotatingFiles[Roster] | None = None,
        sso: "SingleSignOn | None" = None,
        *,
        local_agent: bool = True,
    ) -> None:
        self._admin_digest = digest(_admin_token(folder / TOKEN_FILE))
        self._roster, self._sso, self._local_agent = roster, sso, local_agent
        self.can_revoke = roster is not None
        # The calls in progress, each by the timeout through which it can be cancelled.
        self._running: dict[asyncio.Timeout, tuple[Any, Caller]] = {}
        if roster:
            roster.on_change = self._end_revoked

    async def authenticate(self, context: Any) -> Caller:
        """Return who made a gRPC call. Raises `CallError` if the caller is not known.

        This waits for the sign-in provider's keys if the token needs newer ones.
        """
        try:
            return self._identify(context)
        except KeysOutdated:
            assert self._sso
            await self._sso.fetch_keys()
        return self._identify(context)

    def _identify(self, context: Any) -> Caller:
        header: str | None = None
        trace: tuple[tuple[str, str], ...] = ()
        for name, value in context.invocation_metadata() or ():
            if name == "authorization" and header is None:
                header = value
            elif name in _TRACE_HEADERS:
                trace += ((name, value),)
        caller = self._by_connection(context) if header is None else self._by_token(header)
        return caller._replace(trace=trace) if trace else caller

    async def unless_revoked(self, context: Any, caller: Caller, work: Awaitable[Any]) -> Any:
        """Await a call's work, and cancel it if the roster takes away the caller's rights.

        A call may wait an hour for a grant, so the check at its start is not enough.
        """
        try:
            async with asyncio.timeout(None) as limit:
                self._running[limit] = context, caller
                return await work
        except TimeoutError:
            if not limit.expired():
                raise
            message = (
                f"the roster took a credential, role or group from `{caller.actor}` in this call"
            )
            advice = "it may have had its effect, so repeat it with one that is in force"
            raise CallError(Cause.BAD_TOKEN, f"{message}; {advice}") from None
        finally:
            self._running.pop(limit, None)

    def _end_revoked(self) -> None:
        """Cancel each running call whose caller has lost a credential, a role or a group."""
        for limit, (context, caller) in list(self._running.items()):
            with suppress(CallError):
                now = self._identify(context)
                if now.roles >= caller.roles and now.groups >= caller.groups:
                    continue
            del self._running[limit]
            limit.reschedule(0)

    def _by_token(self, header: str) -> Caller:
        scheme, _, token = header.partition(" ")
        # The time that it takes to compare digests tells nothing of a token.
        token_digest = digest(token.strip()) if scheme.lower() == "bearer" else ""
        if token_digest == self._admin_digest:
            return ADMIN
        if self._roster and (entry := self._roster.value.by_digest.get(token_digest)):
            return _by_entry(entry)
        if token_digest and token.count(".") == 2:
            if self._roster and self._sso:
                return _by_identity(self._sso.identify(token.strip()), self._roster.value)
            message = "the token is not one of this sidecar's, which has no --oidc-issuer"
            raise CallError(Cause.BAD_TOKEN, message)
        message = "the token is not one of this sidecar's; send `Bearer TOKEN`"
        raise CallError(Cause.BAD_TOKEN, message)

    def _by_connection(self, context: Any) -> Caller:
        if self._roster and self._roster.value.by_certificate:
            names = context.auth_context().get("x509_subject_alternative_name", ())
            if entry := self._roster.value.with_certificate(names):
                return _by_entry(entry)
        if self._local_agent and is_local(context.peer()):
            return _LOCAL
        message = "send a bearer token, or a client certificate that the roster names"
        raise CallError(Cause.BAD_TOKEN, message)


def _by_entry(entry: RosterEntry) -> Caller:
    return Caller(entry.name, frozenset(entry.roles), groups=frozenset(entry.groups))


def _by_identity(identity: SsoIdentity, roster: Roster) -> Caller:
    """Return a person who has signed in, with all that the roster gives their provider's groups."""
    name = roster.sso_names.get(identity.name.lower(), identity.name)
    if name is None:
        advice = "if they are one person, give that entry an `sso_name`"
        raise CallError(Cause.BAD_TOKEN, f"the roster has another `{identity.name}`; {advice}")
    given = [group for group in roster.sso_groups if group.sso_group in identity.groups]
    if not given:
        advice = "an admin gives one to a group with `sso_group` in the roster"
        raise CallError(Cause.BAD_TOKEN, f"no group of `{name}` has a role here; {advice}")
    roles = frozenset(role for group in given for role in group.roles)
    return Caller(name, roles, groups=frozenset(own for group in given for own in group.groups))


@lru_cache(maxsize=1024)
def is_local(peer: str) -> bool:
    """Return whether a gRPC peer is on loopback or a Unix socket."""
    scheme, _, address = unquote(peer).partition(":")
    if scheme not in ("ipv4", "ipv6"):
        return scheme in ("unix", "unix-abstract")
    return ipaddress.ip_address(address.rpartition(":")[0].strip("[]")).is_loopback


def write_token(path: Path) -> str:
    """Write a new token to a file that only its owner can read, and return the token."""
    token = secrets.token_hex(32)
    write_whole(path, f"{token}\n".encode(), 0o600)
    return token


def _admin_token(path: Path) -> str:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        token = path.read_text(encoding="utf-8-sig").strip() if path.exists() else write_token(path)
    except (OSError, UnicodeDecodeError) as error:
        raise StartError(f"cannot use {path}: {error}") from None
    if len(token) < 16:
        raise StartError(f"{path} must hold at least 16 characters; delete it to get a new token")
    return token
