"""Signing in, with a token or with the link that the console printed, and out."""

import logging
import re

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from statelatch.v1.caller_service_pb2 import GetCallerRequest
from statelatch_sidecar.console import request_context
from statelatch_sidecar.console.endpoints import ADMIN, AUDITOR, REVIEWER, requires_roles
from statelatch_sidecar.console.rendering import link, render
from statelatch_sidecar.console.request_context import (
    ConsoleState,
    RequestContext,
    has_form_key,
    read_form,
    signed_in,
    status_of,
)
from statelatch_sidecar.console.sidecar_client import (
    RequestRefused,
    SidecarClient,
    SidecarUnavailable,
    TokenRevoked,
)

log = logging.getLogger("statelatch.console")

_HOMES = {REVIEWER: "/reviews", AUDITOR: "/overview", ADMIN: "/resume"}
# One of the console's own pages, so that a link to sign in cannot lead on to another site.
_OWN_PAGE = re.compile(r"/[a-z][\w.~%/-]*(\?[\w.~%+=&-]*)?", re.ASCII)
_SPENT = "This link has been used, or has run out. Sign in with a token, or restart the console."
SIDECAR_DOWN = "The sidecar is not answering, so nobody can sign in. Try again in a moment."


@requires_roles()
async def home(context: RequestContext) -> Response:
    homes = (page for role, page in _HOMES.items() if role in context.person.roles)
    return RedirectResponse(next(homes, "/reviews"), 303)


async def show(request: Request) -> Response:
    """Show the form. This spends no link, so neither does a chat's preview or a prefetch."""
    console = ConsoleState.of(request)
    secret, next_page = (request.query_params.get(name, "") for name in ("secret", "next"))
    if secret and not console.sign_ins.link_token(secret):
        if signed_in(request):
            return RedirectResponse("/", 303)
        return form(request, next_page, refusal=_SPENT, status=401)
    return form(request, next_page, secret, afresh="afresh" in request.query_params)


@requires_roles()
async def signed_in_again(context: RequestContext) -> Response:
    """Send the person back to the tab that holds what they typed."""
    return context.page("signed_in.html")


async def sign_in(request: Request) -> Response:
    console = ConsoleState.of(request)
    sent = await read_form(request)
    secret, next_page = sent.get("secret", ""), sent.get("next", "")
    token = console.sign_ins.link_token(secret) if secret else sent.get("token", "").strip()
    if token is None:
        return form(request, next_page, refusal=_SPENT, status=401)
    try:
        if not re.fullmatch("[ -~]{1,4096}", token):
            raise TokenRevoked
        name = await name_of(console, token)
    except TokenRevoked:
        log.warning("a sign-in was refused")
        return form(request, next_page, "", "The sidecar does not know this token.", 401)
    except RequestRefused as refused:
        return form(request, next_page, "", str(refused), status_of(refused))
    except SidecarUnavailable as down:
        log.warning("the sidecar did not answer: %s", down)
        return form(request, next_page, secret, SIDECAR_DOWN, 503)
    if secret and not console.sign_ins.spend_link(secret):
        return form(request, next_page, refusal=_SPENT, status=401)
    return admit(request, name, console.sign_ins.begin(token), next_page)


def admit(request: Request, name: str, key: str, next_page: str) -> Response:
    """Give the browser its new sign-in's key, and send it on to the page that it asked for."""
    log.info("%s signed in", name)
    request_context.sign_out(request)
    response = RedirectResponse(next_page if _OWN_PAGE.fullmatch(next_page) else "/", 303)
    ConsoleState.of(request).site.set_cookie(response, key)
    return response


async def sign_out(request: Request) -> Response:
    """Sign the person out. This does not call the sidecar, so it works while that is down."""
    person = signed_in(request)
    if person and not has_form_key(await read_form(request), person):
        text = "This page was from an earlier sign-in, so you are still signed in."
        return RequestContext(request, person).problem(403, "Not signed out", text)
    request_context.sign_out(request)
    # The provider still knows them, and would sign the next person in under their name.
    afresh = 1 if person and person.provider_tokens else 0
    response = RedirectResponse(link("/sign-in", afresh=afresh), 303)
    ConsoleState.of(request).site.set_cookie(response, "", lasts_s=0)
    return response


async def name_of(console: ConsoleState, token: str) -> str:
    """Return the sidecar's name for a token's holder, who must have a role that has pages."""
    caller = await SidecarClient(console.rpcs, token).call("GetCaller", GetCallerRequest())
    if not _HOMES.keys() & caller.roles:
        needed = "The console needs the `reviewer`, `auditor` or `admin` role."
        raise RequestRefused(f"This is an agent's token. {needed}", "ROLE_REQUIRED")
    return str(caller.name)


def form(
    request: Request,
    next_page: str,
    secret: str = "",
    refusal: str = "",
    status: int = 200,
    *,
    afresh: bool = False,
) -> Response:
    """Return the page for signing in. With `afresh`, the provider will ask who is there."""
    values = {"person": None, "next_page": next_page, "secret": secret, "refusal": refusal}
    sso, token_refused = bool(ConsoleState.of(request).sso), request.method == "POST"
    page = render(
        "sign_in.html", request, sso=sso, afresh=afresh, token_refused=token_refused, **values
    )
    return HTMLResponse(page, status)
