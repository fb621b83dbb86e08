"""Whose session a request belongs to. Nothing that a model writes has a say in it."""

import hashlib
import hmac
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec
from mcp.server.auth.provider import AccessToken

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.gateway.hosts import Context, is_modern
from statelatch_sidecar.gateway.messages import refusal
from statelatch_sidecar.gateway.sessions import SessionIdentity

SESSION_HEADER = "Statelatch-Session"

_NO_SESSION = (
    f"this protocol has no sessions, so name one: send the header `{SESSION_HEADER}`, or start "
    "the gateway with --session"
)


class CallerTokens:
    """The bearer tokens of HTTP callers, each of which stands for a subject."""

    def __init__(self, path: Path) -> None:
        try:
            text = path.read_text(encoding="utf-8-sig")
            self._by_subject = msgspec.json.decode(text, type=dict[str, str])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise StartError(f"{path}: {error}; expected {{SUBJECT: TOKEN}} as JSON") from None
        for subject, token in self._by_subject.items():
            if not (subject and re.fullmatch("[!-~]{16,}", token)):
                advice = "needs a name, and a token of 16 or more ASCII characters with no space"
                raise StartError(f"{path}: the subject `{subject}` {advice}")
        if not 0 < len(self._by_subject) == len(set(self._by_subject.values())):
            raise StartError(f"{path} must name one or more subjects, each with its own token")

    async def verify_token(self, token: str) -> AccessToken | None:
        for subject, known in self._by_subject.items():
            if hmac.compare_digest(token.encode(), known.encode()):
                return AccessToken(token=token, client_id=subject, scopes=[])
        return None


@dataclass(frozen=True)
class Callers:
    """How the gateway's options tell its callers and their sessions apart."""

    # Always set over stdio. Over HTTP it may be empty, and each request then names its session.
    session_id: str
    subject: str
    tokens: CallerTokens | None = None
    # The gateway made `session_id` up, so the session ends with it.
    transient: bool = False

    @property
    def are_several(self) -> bool:
        """Whether requests may come from different people, who must not share a server."""
        return self.tokens is not None or not (self.session_id or self.subject)

    def identify(self, context: Context) -> SessionIdentity:
        """Return the session that a request belongs to. Raises `MCPError`."""
        name = self.session_id or _header_name(context)
        transient = self.transient or not name
        if self.tokens is None:
            return SessionIdentity(name or _connection_name(context), self.subject, transient)
        assert context.request
        subject = context.request.user.username
        # No name that one caller sends can reach, or use up, the session of another.
        return SessionIdentity(f"{subject}/{name or _connection_name(context)}", subject, transient)


def _header_name(context: Context) -> str:
    """Return the session's name from the request's header, or "" if there is no such header."""
    assert context.request
    name: str | None = context.request.headers.get(SESSION_HEADER)
    if name is not None and not re.fullmatch(r"[\w.:-]{1,128}", name, re.ASCII):
        form = "1 to 128 letters, digits and `_.:-`"
        raise refusal(f"`{SESSION_HEADER}` must be {form}")
    return name or ""


def _connection_name(context: Context) -> str:
    """Return a session name for the request's MCP connection."""
    assert context.request
    # One session for all who name none would let one conversation act on what another proved.
    if is_modern(context):
        raise refusal(_NO_SESSION)
    # Whoever knows the connection's own id can join it, so that stays out of the ledger.
    connection_id = context.request.headers["mcp-session-id"]
    return f"mcp-{hashlib.sha256(connection_id.encode()).hexdigest()[:32]}"
