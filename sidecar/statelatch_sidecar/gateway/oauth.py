"""Signing in to a remote server. The flow, the refresh and the store of tokens are the SDK's."""

import logging
import math
import subprocess
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from http import HTTPStatus
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp.client import oauth

from statelatch_sidecar.gateway.config import OAuthConfig, ServerConfig, state_folder

log = logging.getLogger("statelatch.gateway")

# Every gateway of one user of the machine shares one sign-in for a URL.
_USER = "local"


class SignIn(httpx2.Auth):
    """Sends a server an OAuth token, once it has asked for one. Most servers never do."""

    def __init__(self, name: str, server: ServerConfig) -> None:
        self._name, self._server = name, server
        self._auth: oauth.UserAuth | None = None
        # Off while the gateway dials of its own accord, which must not open tab after tab.
        self.may_open_browser = True
        # Time limits that start again after a sign-in, each with its length in seconds.
        self.limits: dict[anyio.CancelScope, float] = {}
        self.waits_for_user = False

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        """Send the request. It is sent again only after a refusal of its token, so it runs once."""
        if self._auth is None:
            if (yield request).status_code != HTTPStatus.UNAUTHORIZED:
                return
            self._auth = self._auth or _user_auth(self._server, self._authorize)
        async with aclosing(self._auth.async_auth_flow(request)) as flow:
            request = await anext(flow)
            while True:
                try:
                    request = await flow.asend((yield request))
                except StopAsyncIteration:
                    return

    async def _authorize(self, auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
        if not self.may_open_browser:
            raise oauth.AuthorizationRequiredError("it needs a sign-in")
        self.waits_for_user = True
        for scope in self.limits:
            scope.deadline = math.inf
        try:
            await oauth.authorize_in_browser(auth, challenge, open_url=self._open)
        finally:
            self.waits_for_user = False
            for scope, seconds in self.limits.items():
                scope.deadline = anyio.current_time() + seconds

    async def _open(self, url: str) -> None:
        log.warning("to sign in to the server `%s`, open %s", self._name, url)
        threading.Thread(target=open_browser, args=(url,), daemon=True).start()


def open_browser(url: str) -> None:
    """Open a page, keeping the browser from standard input and output, which may carry MCP."""
    command = [sys.executable, "-I", "-m", "webbrowser", "-t", url]
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False)


def sign_in_for(name: str, server: ServerConfig) -> SignIn | None:
    """Return the sign-in for a server, or None if it is a command or has credentials of its own."""
    has_header = "authorization" in map(str.lower, server.headers)
    has_user = "@" in urlsplit(server.url).netloc
    if not server.url or server.oauth is False or has_header or has_user:
        return None
    return SignIn(name, server)


def _user_auth(
    server: ServerConfig,
    authorize: Callable[[oauth.UserAuth, oauth.Challenge | None], Awaitable[None]],
) -> oauth.UserAuth:
    own = server.oauth if isinstance(server.oauth, OAuthConfig) else OAuthConfig()
    try:
        app = oauth.OAuthApp(
            "Statelatch",
            store=oauth.FileOAuthStore(state_folder(), encryption_key=None),
            authorization_handler=authorize,
            server_settings={server.url: _settings(own)},
        )
    except ValueError as error:
        problem = f"its `oauth` is wrong: {error}"
        raise oauth.OAuthError(problem, reason="invalid_settings") from None
    return app.auth(server.url, user_id=_USER)


def _settings(own: OAuthConfig) -> oauth.ServerSettings:
    client = None
    if own.client_id:
        if not own.issuer:
            raise ValueError("`clientId` needs the `issuer` with which it is registered")
        client = oauth.RegisteredClient(
            issuer=own.issuer, client_id=own.client_id, client_secret=own.client_secret or None
        )
    return oauth.ServerSettings(
        client=client,
        scopes=own.scopes.split() if isinstance(own.scopes, str) else own.scopes,
        redirect_uri=own.redirect_uri or None,
        allow_fixed_redirect_uri=bool(own.redirect_uri),
    )
