"""What stands before every page: the checks of the sign-in, the form and the roles.

The sidecar is asked who the person is at every request, before anything is read or shown. So a
token or a role that is revoked stops working at once, also for what the console has in memory.
"""

import logging
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from statelatch.v1.caller_service_pb2 import GetCallerRequest
from statelatch_sidecar.console.rendering import link, render, sentence
from statelatch_sidecar.console.request_context import (
    ConsoleState,
    RequestContext,
    by_script,
    form_fields,
    has_form_key,
    own_address,
    read_form,
    sign_out,
    signed_in,
    status_of,
    without_secrets,
)
from statelatch_sidecar.console.sidecar_client import (
    LedgerDamaged,
    RequestRefused,
    SidecarUnavailable,
    TokenRevoked,
)
from statelatch_sidecar.console.sign_ins import SignIn
from statelatch_sidecar.domain import limits

log = logging.getLogger("statelatch.console")

REVIEWER, AUDITOR, ADMIN = "reviewer", "auditor", "admin"
# The largest form that is handed back to someone whose sign-in has ended.
_UNSENT_BYTES = 256 * limits.KIB
_TITLES = {
    403: "You may not do this",
    404: "Not found",
    502: "The sidecar failed",
    503: "Your sign-in cannot be checked",
}


Page = Callable[[RequestContext], Awaitable[Response]]
Endpoint = Callable[[Request], Awaitable[Response]]


def requires_roles(*roles: str) -> Callable[[Page], Endpoint]:
    """Make an endpoint of a page, for those who have all of these roles."""

    def decorate(page: Page) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            if not (person := signed_in(request)):
                return _to_sign_in(request, await _strangers_form(request))
            if person.provider_tokens and (sso := ConsoleState.of(request).sso):
                person.token = await sso.current_id_token(person.provider_tokens)
            context = RequestContext(request, person)
            if request.method == "POST":
                form = await read_form(request)
                if not has_form_key(form, person):
                    return _from_earlier_sign_in(context, form)
                context.form = form
            try:
                await _check_roles(context, roles)
                return await page(context)
            except TokenRevoked:
                sign_out(request)
                return _to_sign_in(request, context.form)
            except SidecarUnavailable as down:
                return _unavailable(context, down)
            except LedgerDamaged as damage:
                return _damaged(context, sentence(str(damage)))
            except RequestRefused as refused:
                status = status_of(refused)
                title = _TITLES.get(status, "That did not work")
                return context.problem(status, title, sentence(str(refused)))

        return endpoint

    return decorate


async def _check_roles(context: RequestContext, roles: tuple[str, ...]) -> None:
    person = context.person
    caller = await context.sidecar.call("GetCaller", GetCallerRequest())
    person.name, person.roles = caller.name, frozenset(caller.roles)
    for role in roles:
        if role not in person.roles:
            message = f"this needs the `{role}` role, which `{caller.name}` lacks"
            raise RequestRefused(message, "ROLE_REQUIRED")


async def _strangers_form(request: Request) -> dict[str, str]:
    """Return the form of someone who is not signed in, or nothing if it is too large."""
    body = bytearray()
    if request.method == "POST":
        async for chunk in request.stream():
            body += chunk
            if len(body) > _UNSENT_BYTES:
                return {}
    return form_fields(bytes(body))


def _unsent(request: Request, form: dict[str, str], person: SignIn | None) -> Response:
    """Hand a form back in a page that can send it again, so that the console need not keep it."""
    fields = {name: value for name, value in without_secrets(form).items() if name != "form_key"}
    page = render("unsent.html", request, person=person, fields=fields, withheld="masked" in form)
    return HTMLResponse(page, 403 if person else 401)


def _from_earlier_sign_in(context: RequestContext, form: dict[str, str]) -> Response:
    if by_script(context.request):
        text = "Open the console in another tab, then send this again."
        return context.problem(403, "This page is from an earlier sign-in", text)
    return _unsent(context.request, form, context.person)


def _to_sign_in(request: Request, form: dict[str, str]) -> Response:
    if by_script(request):
        advice = "Sign in again, then send this again." if form else "This page is out of date."
        return PlainTextResponse(f"Your sign-in has ended. {advice}", 401)
    if form:
        return _unsent(request, form, None)
    wanted = own_address(request)
    return RedirectResponse(link("/sign-in", next="" if wanted == "/" else wanted), 303)


def _damaged(context: RequestContext, damage: str) -> Response:
    if by_script(context.request):
        advice = "Trying again will not help. An auditor can verify the ledger."
        return PlainTextResponse(f"The ledger is damaged. {damage} {advice}", 500)
    return context.page("damaged.html", 500, damage=damage)


def _unavailable(context: RequestContext, down: SidecarUnavailable) -> Response:
    text = "This page will catch up when it is back."
    if context.request.method == "POST":
        text = "What you sent may not have been recorded. It is safe to send it again."
    if not by_script(context.request):
        log.warning("the sidecar did not answer: %s", down)
    return context.problem(503, "The sidecar is not answering", text)
