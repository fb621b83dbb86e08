"""Signing in through the OpenID Connect provider: the way there, and the way back.

Until the browser is back, its attempt is in a cookie, so a stranger makes the console keep nothing.
"""

import logging
import re
from urllib.parse import quote, unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from statelatch_sidecar.console.pages.signing_in import SIDECAR_DOWN, admit, form, name_of
from statelatch_sidecar.console.request_context import ConsoleState, status_of
from statelatch_sidecar.console.sidecar_client import (
    RequestRefused,
    SidecarUnavailable,
    TokenRevoked,
)
from statelatch_sidecar.console.sso import Attempt, SignInRefused, SsoClient
from statelatch_sidecar.oidc.provider import ProviderUnavailable

log = logging.getLogger("statelatch.console")

CALLBACK = "/sign-in/callback"
_ATTEMPT_S = 900
# A browser drops a cookie of more than 4 KiB.
_LONGEST_ADDRESS = 3000
_ATTEMPT = re.compile(r"([\w-]+)\.([\w-]+)\.(.*)")
_NOT_BEGUN_HERE = "This sign-in was not begun in this browser, or took too long. Try again."


async def begin(request: Request) -> Response:
    """Send the browser to the provider. A link leads here, as a form may not lead off the site."""
    console, sso = _console_and_client(request)
    attempt, next_page = Attempt.new(), request.query_params.get("next", "")
    afresh = "afresh" in request.query_params
    try:
        url = await sso.authorization_url(attempt, _redirect_uri(request), afresh=afresh)
    except ProviderUnavailable as down:
        return _provider_down(request, next_page, down)
    address = quote(next_page, safe="")
    if len(address) >= _LONGEST_ADDRESS:
        address = ""
    kept = f"{attempt.nonce}.{attempt.code_verifier}.{address}"
    response = RedirectResponse(url, 303)
    console.site.set_cookie(response, kept, suffix=f"-{attempt.state}", lasts_s=_ATTEMPT_S)
    return response


async def finish(request: Request) -> Response:
    console, _ = _console_and_client(request)
    state = request.query_params.get("state", "")
    kept = _ATTEMPT.fullmatch(request.cookies.get(f"{console.site.cookie}-{state}", ""))
    if not (kept and re.fullmatch("[0-9a-f]{32}", state)):
        return form(request, "", refusal=_NOT_BEGUN_HERE, status=401)
    response = await _sign_in(request, Attempt(state, kept[1], kept[2]), unquote(kept[3]))
    console.site.set_cookie(response, "", suffix=f"-{state}", lasts_s=0)
    return response


async def _sign_in(request: Request, attempt: Attempt, next_page: str) -> Response:
    console, sso = _console_and_client(request)
    try:
        tokens = await sso.redeem(_code(request, sso), attempt, _redirect_uri(request))
        name = await name_of(console, tokens.id_token)
    except (SignInRefused, TokenRevoked) as refused:
        log.warning("a sign-in was refused: %s", refused)
        refusal = f"You are not signed in: {refused}."
        return form(request, next_page, refusal=refusal, status=401, afresh=True)
    except RequestRefused as refused:
        refusal = f"You are not signed in: {refused}."
        return form(request, next_page, refusal=refusal, status=status_of(refused))
    except ProviderUnavailable as down:
        return _provider_down(request, next_page, down)
    except SidecarUnavailable as down:
        log.warning("the sidecar did not answer: %s", down)
        return form(request, next_page, refusal=SIDECAR_DOWN, status=503)
    return admit(request, name, console.sign_ins.begin(tokens.id_token, tokens), next_page)


def _code(request: Request, sso: SsoClient) -> str:
    """Return the code in the provider's answer. Raises `SignInRefused`."""
    answer = request.query_params
    if answer.get("iss", sso.provider.issuer) != sso.provider.issuer:
        raise SignInRefused("the answer came from another provider")
    if not (code := answer.get("code")):
        raise SignInRefused(f"the provider answered {answer.get('error', '')[:100]!r}")
    return code


def _provider_down(request: Request, next_page: str, down: ProviderUnavailable) -> Response:
    log.warning("the sign-in provider did not answer: %s", down)
    refusal = (
        "The sign-in provider cannot be used at the moment, and the console's log says why. "
        "Try again later, or use a token."
    )
    return form(request, next_page, refusal=refusal, status=503)


def _console_and_client(request: Request) -> tuple[ConsoleState, SsoClient]:
    console = ConsoleState.of(request)
    if not console.sso:
        raise HTTPException(404)
    return console, console.sso


def _redirect_uri(request: Request) -> str:
    """Return the way back, under the name by which the browser came and so keeps its cookie."""
    origin = ConsoleState.of(request).site.origin(request.headers["host"].lower())
    return f"{origin}{CALLBACK}"
