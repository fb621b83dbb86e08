"""Who is signed in. A browser holds a random key, and the token stays here, in memory."""

import hashlib
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from statelatch_sidecar.console.sso import ProviderTokens

SIGN_IN_S = 12 * 3600
LINK_S = 3600
# A limit for each person, so that nobody can crowd another out.
_BROWSERS_PER_OWNER = 20


@dataclass
class SignIn:
    """One browser's sign-in, or one unused link."""

    token: str = field(repr=False)
    end_s: float
    # After single sign-on, the tokens that renew `token`.
    provider_tokens: ProviderTokens | None = None
    # As the sidecar last gave them, to draw the page while it is down. They permit nothing.
    name: str = ""
    roles: frozenset[str] = frozenset()
    # Each form carries it, and no other site can read it.
    form_key: str = field(default_factory=secrets.token_urlsafe, repr=False)
    # What the last form did, for the page that follows it.
    notice: str = ""

    @property
    def owner(self) -> tuple[str, str]:
        """What one person's sign-ins have in common."""
        return (
            ("subject", self.provider_tokens.subject)
            if self.provider_tokens
            else ("token", self.token)
        )


class SignIns:
    """The current sign-ins and links."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        # Both are by a digest, so the time of a lookup tells nothing of a key. Oldest first.
        self._browsers: dict[bytes, SignIn] = {}
        self._links: dict[bytes, SignIn] = {}

    def begin(self, token: str, provider_tokens: ProviderTokens | None = None) -> str:
        """Begin a sign-in, and return the key for the browser's cookie."""
        now_s, key = self._clock(), secrets.token_urlsafe()
        new = SignIn(token, now_s + SIGN_IN_S, provider_tokens)
        own = [place for place, other in self._browsers.items() if other.owner == new.owner]
        ended = [place for place, other in self._browsers.items() if other.end_s <= now_s]
        for place in {*ended, *own[: 1 - _BROWSERS_PER_OWNER]}:
            del self._browsers[place]
        self._browsers[_digest(key)] = new
        return key

    def find(self, key: str) -> SignIn | None:
        return self._current(self._browsers.get(_digest(key)))

    def end(self, key: str) -> None:
        self._browsers.pop(_digest(key), None)

    def offer_link(self, token: str) -> str:
        """Return a secret with which one browser can sign in as the token."""
        secret = secrets.token_urlsafe()
        self._links[_digest(secret)] = SignIn(token, self._clock() + LINK_S)
        return secret

    def link_token(self, secret: str) -> str | None:
        link = self._current(self._links.get(_digest(secret)))
        return link.token if link else None

    def spend_link(self, secret: str) -> bool:
        """Use up a link. Of two requests that race for it, only one gets True."""
        return self._links.pop(_digest(secret), None) is not None

    def _current(self, found: SignIn | None) -> SignIn | None:
        return found if found and self._clock() < found.end_s else None


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
