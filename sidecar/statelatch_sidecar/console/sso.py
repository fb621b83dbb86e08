"""The console as a client of an OpenID Connect provider: the authorization code flow, with PKCE.

The result is an ID token, which the console sends with each call as it would a roster's token. The
sidecar verifies it, so nothing here decides who a person is or what they may do.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import AsyncOAuth2Client

from statelatch_sidecar.oidc import id_tokens
from statelatch_sidecar.oidc.provider import Metadata, Provider, ProviderUnavailable, reaching

log = logging.getLogger("statelatch.console")

# Each is asked for only if the provider lists it, since some refuse a scope that they do not know.
_USUAL_SCOPES = ("email", "profile", "groups")
_RENEW_AHEAD_S = 60
_RETRY_S = 10


class SignInRefused(Exception):
    """The provider would give no usable ID token. The text says why."""


class Attempt(NamedTuple):
    """The secrets that tie the provider's answer to the browser that asked."""

    state: str
    nonce: str
    code_verifier: str

    @classmethod
    def new(cls) -> "Attempt":
        return cls(secrets.token_hex(16), secrets.token_urlsafe(), secrets.token_urlsafe())


@dataclass
class ProviderTokens:
    """What the provider has given for one sign-in."""

    id_token: str = field(repr=False)
    # Empty if the provider gave none, or no longer takes it.
    refresh_token: str = field(repr=False)
    subject: str
    renew_at_s: float
    # A provider may end a sign-in whose refresh token is used twice.
    renewing: asyncio.Lock = field(default_factory=asyncio.Lock)


class SsoClient:
    """Gets and renews people's ID tokens. Raises `ValueError` for an unusable issuer."""

    def __init__(self, issuer: str, client_id: str, secret: str = "", scopes: str = "") -> None:
        self.provider = Provider(issuer)
        self._client_id, self._secret, self._scopes = client_id, secret, scopes.split()

    async def authorization_url(self, attempt: Attempt, redirect_uri: str, *, afresh: bool) -> str:
        """Return where to send the browser. With `afresh`, the provider asks who is there."""
        metadata = await self.provider.metadata()
        scopes = self._scopes or [s for s in _USUAL_SCOPES if s in metadata.scopes_supported]
        async with self._oauth(metadata) as oauth:
            url, _ = oauth.create_authorization_url(
                metadata.authorization_endpoint,
                redirect_uri=redirect_uri,
                scope=list(dict.fromkeys(["openid", *scopes])),
                prompt="login" if afresh else None,
                **attempt._asdict(),
            )
        return url

    async def redeem(self, code: str, attempt: Attempt, redirect_uri: str) -> ProviderTokens:
        """Exchange the code that the browser brought back for tokens."""
        metadata = await self.provider.metadata()
        async with self._oauth(metadata) as oauth:
            asking = oauth.fetch_token(
                metadata.token_endpoint,
                grant_type="authorization_code",
                code=code,
                code_verifier=attempt.code_verifier,
                redirect_uri=redirect_uri,
            )
            return await self._tokens(asking, metadata, attempt.nonce)

    async def current_id_token(self, tokens: ProviderTokens) -> str:
        """Return a sign-in's ID token, renewed if it is about to expire and the provider will."""
        async with tokens.renewing:
            if tokens.refresh_token and time.time() >= tokens.renew_at_s:
                try:
                    await self._renew(tokens)
                except SignInRefused as refused:
                    log.info("a sign-in was not renewed: %s", refused)
                    tokens.refresh_token = ""
                except ProviderUnavailable as down:
                    log.warning("the sign-in provider did not answer: %s", down)
                    tokens.renew_at_s = time.time() + _RETRY_S
        return tokens.id_token

    async def _renew(self, tokens: ProviderTokens) -> None:
        metadata = await self.provider.metadata()
        async with self._oauth(metadata) as oauth:
            asking = oauth.refresh_token(metadata.token_endpoint, tokens.refresh_token)
            new = await self._tokens(asking, metadata)
        if new.subject != tokens.subject:
            raise SignInRefused("the provider answered for another person")
        tokens.id_token, tokens.renew_at_s = new.id_token, new.renew_at_s
        tokens.refresh_token = new.refresh_token or tokens.refresh_token

    async def _tokens(
        self, asking: Awaitable[dict[str, Any]], metadata: Metadata, nonce: str = ""
    ) -> ProviderTokens:
        """Await the token endpoint's answer, and check the ID token in it."""
        try:
            async with reaching(metadata.token_endpoint):
                answer = await asking
        except AuthlibBaseError as error:
            raise SignInRefused(f"the provider answered {str(error.error)[:100]!r}") from None
        except ValueError:
            raise ProviderUnavailable(f"{metadata.token_endpoint} gave no JSON") from None
        if not isinstance(token := answer.get("id_token"), str):
            raise SignInRefused("the provider gave no ID token")
        if len(token) > id_tokens.LONGEST_TOKEN:
            advice = "have the provider list only the groups that the roster names"
            raise SignInRefused(f"the ID token is over {id_tokens.LONGEST_TOKEN:,} bytes; {advice}")
        keys, now_s = await self.provider.keys(metadata), int(time.time())
        try:
            claims = id_tokens.verify(token, keys, metadata.issuer, self._client_id, now_s, nonce)
        except id_tokens.InvalidToken as error:
            raise SignInRefused(str(error)) from None
        renew_at_s = claims["exp"] - min(_RENEW_AHEAD_S, (claims["exp"] - claims["iat"]) / 2)
        return ProviderTokens(token, answer.get("refresh_token") or "", claims["sub"], renew_at_s)

    def _oauth(self, metadata: Metadata) -> AsyncOAuth2Client:
        """Return a client for one exchange, since a client keeps the tokens that it gets."""
        in_header = "client_secret_basic" in metadata.token_endpoint_auth_methods_supported
        method = "client_secret_basic" if in_header else "client_secret_post"
        return AsyncOAuth2Client(
            self._client_id,
            self._secret or None,
            method if self._secret else "none",
            code_challenge_method="S256",
            **self.provider.http_options,
        )
