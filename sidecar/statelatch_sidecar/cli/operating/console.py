"""Serve the web console, where people answer reviews and trace what an agent did.

Each person signs in with their own token, or by single sign-on. Given a token of its own, the
console also prints a link that signs one browser in with it. With --sidecar and no
--token-file it has none.
"""

import argparse
import asyncio
import logging
import re
import signal
import socket
from pathlib import Path

from statelatch_sidecar.cli.connection import add_connection, open_channel, read_token
from statelatch_sidecar.cli.exits import SUCCESS, Stop
from statelatch_sidecar.cli.listening import listen, url_host
from statelatch_sidecar.cli.options import add_setting, data_folder, read_secret, variable
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.console import app
from statelatch_sidecar.console.pages.single_sign_on import CALLBACK
from statelatch_sidecar.console.sign_ins import SignIns
from statelatch_sidecar.console.site import PublicSite
from statelatch_sidecar.console.sso import SsoClient

_DEFAULT_LISTEN = "127.0.0.1:7435"
_HTTPS_URL = re.compile(r"(https://(?:[a-z0-9.-]+|\[[0-9a-f:]+\]))(?::443|(:[0-9]{1,5}))?/?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen", default=_DEFAULT_LISTEN, metavar="IP:PORT", help="default: %(default)s"
    )
    parser.add_argument(
        "--url",
        type=_url,
        metavar="URL",
        help="the https:// address at which people reach it, needed beyond loopback",
    )
    parser.add_argument(
        "--tls-cert", type=Path, metavar="FILE", help="a PEM chain, unless a proxy ends TLS"
    )
    parser.add_argument("--tls-key", type=Path, metavar="FILE", help="its PEM key")
    add_connection(parser)
    group = parser.add_argument_group("single sign-on (or as STATELATCH_OIDC_ISSUER, and so on)")
    add_setting(group, "--oidc-issuer", "URL", "the OpenID Connect provider, as the sidecar has it")
    add_setting(group, "--oidc-client-id", "ID", "the console's client id at that provider")
    add_setting(group, "--oidc-client-secret-file", "FILE", "its secret, if it has one")
    about = "default: those of `email profile groups` that the provider lists"
    add_setting(group, "--oidc-scopes", "SCOPES", about)


def run(options: argparse.Namespace) -> int:
    if bool(options.tls_cert) != bool(options.tls_key):
        raise Stop("give both --tls-cert and --tls-key")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("statelatch").setLevel(logging.INFO)
    token, sso = _own_token(options), _sso(options)
    advice = "people would send their tokens to it, so serve it over TLS and name it with --url"
    with listen(options.listen, unless_local="" if options.url else advice) as listener:
        asyncio.run(_serve(options, listener, token, sso))
    return SUCCESS


def _url(text: str) -> str:
    if not (parts := _HTTPS_URL.fullmatch(text.lower())):
        expected = "https://HOST or https://HOST:PORT, with no path"
        raise argparse.ArgumentTypeError(f"expected {expected}, not `{printable(text)}`")
    return parts[1] + (parts[2] or "")


def _own_token(options: argparse.Namespace) -> str | None:
    """Return the token for the console's sign-in link, if it is to print one.

    A team's console must not print an admin's link because it found a data folder nearby.
    """
    if named := options.token_file or variable("TOKEN_FILE"):
        return read_token(Path(named))
    if (options.sidecar or variable("SIDECAR") or options.url) and not options.data:
        return None
    return read_token(data_folder(options) / "admin.token")


def _sso(options: argparse.Namespace) -> SsoClient | None:
    issuer, client_id = options.oidc_issuer, options.oidc_client_id
    path = options.oidc_client_secret_file
    if not (issuer or client_id or path or options.oidc_scopes):
        return None
    if not (issuer and client_id):
        raise Stop("single sign-on needs both --oidc-issuer and --oidc-client-id")
    secret = read_secret(path, "OIDC_CLIENT_SECRET").strip()
    try:
        return SsoClient(issuer, client_id, secret, options.oidc_scopes)
    except ValueError as error:
        raise Stop(f"--oidc-issuer: expected {error}") from None


async def _serve(
    options: argparse.Namespace, listener: socket.socket, token: str | None, sso: SsoClient | None
) -> None:
    tls = (options.tls_cert, options.tls_key) if options.tls_cert else None
    own = f"{'https' if tls else 'http'}://{url_host(listener)}:{listener.getsockname()[1]}"
    site, sign_ins = PublicSite(options.url or own, local=not options.url), SignIns()
    async with open_channel(options) as (address, channel):
        try:
            server = app.server(app.application(channel, site, sign_ins, sso), tls)
        except OSError as error:
            files = f"{options.tls_cert} and {options.tls_key}"
            raise Stop(f"cannot serve TLS with {files}: {error.strerror}") from None
        # uvicorn raises a signal again once it has stopped, which would end the process with it.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        print(f"The console for the sidecar at {address} is listening on {own}")
        if sso:
            print(f"Single sign-on is on. The provider must allow {site.url}{CALLBACK}")
        if token:
            link = f"{site.url}/sign-in?secret={sign_ins.offer_link(token)}"
            print(f"Sign in with this link, which works once and for an hour:\n{link}", flush=True)
        else:
            ways = "single sign-on or your own token" if sso else "your own token"
            print(f"Sign in with {ways} at {site.url}", flush=True)
        await server.serve([listener])
