"""One request of a person who is signed in.

The sidecar is asked who they are at every request, before anything is read or shown. So a token or
a role that is revoked stops working at once, also for what the console has in memory.
"""

import logging
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from statelatch.v1.caller_service_pb2 import GetCallerRequest
from statelatch_sidecar.audit_client.policies import PolicyCache
from statelatch_sidecar.audit_client.reader import LedgerReader
from statelatch_sidecar.console.rendering import link, render, sentence
from statelatch_sidecar.console.sidecar_client import (
    LedgerDamaged,
    RequestRefused,
    RpcMethods,
    SidecarClient,
    SidecarUnavailable,
    TokenRevoked,
)
from statelatch_sidecar.console.sign_ins import SignIn, SignIns
from statelatch_sidecar.console.site import PublicSite
from statelatch_sidecar.console.sso import SsoClient
from statelatch_sidecar.console.tally import TallyUpdater
from statelatch_sidecar.console.verification import Verifier
from statelatch_sidecar.domain import limits

log = logging.getLogger("statelatch.console")

REVIEWER, AUDITOR, ADMIN = "reviewer", "auditor", "admin"
# An entity that every session shares has a history as long as the ledger, which no page can read.
MAX_SHARED_WRITES = 500
# The largest form that is handed back to someone whose sign-in has ended.
_UNSENT_BYTES = 256 * limits.KIB
_STATUSES = {
    "INVALID_REQUEST": 400,
    "ROLE_REQUIRED": 403,
    "INTERNAL": 502,
    "PROVIDER_UNAVAILABLE": 503,
}
_TITLES = {
    403: "You may not do this",
    404: "Not found",
    502: "The sidecar failed",
    503: "Your sign-in cannot be checked",
}


@dataclass(frozen=True)
class ConsoleState:
    """What all requests share."""

    site: PublicSite
    rpcs: RpcMethods
    sign_ins: SignIns
    policies: PolicyCache
    tally_updater: TallyUpdater
    verifier: Verifier
    sso: SsoClient | None = None


class RequestContext:
    """What a page needs to answer one request: the person, their clients and their input."""

    def __init__(self, request: Request, person: SignIn) -> None:
        self.request, self.person = request, person
        self.console: ConsoleState = request.app.state.console
        self.sidecar = SidecarClient(self.console.rpcs, person.token)
        # Nothing here ever asks to reveal, so a masked value never reaches this process.
        self.ledger = LedgerReader(self.sidecar, reveal=False, max_shared_writes=MAX_SHARED_WRITES)
        self.form: dict[str, str] = {}

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def required(self, name: str) -> str:
        """Return a query parameter, and refuse an empty one, which would filter nothing out."""
        if not (value := self.query(name)):
            raise RequestRefused(f"the address lacks `{name}`")
        return value

    def number(self, name: str) -> int:
        """Return a query parameter as a whole number, or 0 if it is left out."""
        return whole_number(name, self.query(name) or "0")

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        notice = ""
        if not by_script(self.request):
            notice, self.person.notice = self.person.notice, ""
        shared = {"person": self.person, "notice": notice, "form": self.form, "refusal": ""}
        return HTMLResponse(render(template, self.request, **shared | values), status)

    def done(self, notice: str, address: str = "") -> Response:
        """Answer a form that has had its effect, with a redirect so that a reload cannot resend."""
        if by_script(self.request):
            return PlainTextResponse(notice)
        self.person.notice = notice
        return RedirectResponse(address or own_address(self.request), 303)

    def problem(self, status: int, title: str, text: str) -> Response:
        if by_script(self.request):
            return PlainTextResponse(f"{title}. {text}", status)
        values = {"title": title, "text": text, "waits": False}
        if status == 503:
            values |= {"waits": not self.form, "resend": _without_secrets(self.form)}
        return self.page("problem.html", status, **values)


Page = Callable[[RequestContext], Awaitable[Response]]
Endpoint = Callable[[Request], Awaitable[Response]]


def requires_roles(*roles: str) -> Callable[[Page], Endpoint]:
    """Make an endpoint of a page, for those who have all of these roles."""

    def decorate(page: Page) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            if not (person := signed_in(request)):
                return _to_sign_in(request, await _strangers_form(request))
            if person.provided and (sso := request.app.state.console.sso):
                person.token = await sso.current_id_token(person.provided)
            context = RequestContext(request, person)
            if request.method == "POST":
                form = await read_form(request)
                if not has_form_key(form, person):
                    return _from_earlier_sign_in(context, form)
                context.form = form
            try:
                await _admit(context, roles)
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


def signed_in(request: Request) -> SignIn | None:
    console: ConsoleState = request.app.state.console
    return console.sign_ins.find(request.cookies.get(console.site.cookie, ""))


def sign_out(request: Request) -> None:
    console: ConsoleState = request.app.state.console
    console.sign_ins.end(request.cookies.get(console.site.cookie, ""))


async def read_form(request: Request) -> dict[str, str]:
    """Return a form's fields. A browser sends each line break as CR LF, which is undone here."""
    return _fields(await request.body())


def _fields(body: bytes) -> dict[str, str]:
    members = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in members}


def has_form_key(form: dict[str, str], person: SignIn) -> bool:
    return secrets.compare_digest(form.get("form_key", "").encode(), person.form_key.encode())


def by_script(request: Request) -> bool:
    """Return whether the page's script sent the request, and so wants text in place of a page."""
    return "statelatch-live" in request.headers


def own_address(request: Request) -> str:
    return link(quote(request.scope["path"]), **request.query_params)


def whole_number(name: str, text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise RequestRefused(f"`{name}` must be a whole number")
    return int(text)


def status_of(refused: RequestRefused) -> int:
    return 404 if refused.reason.endswith("NOT_FOUND") else _STATUSES.get(refused.reason, 409)


async def _admit(context: RequestContext, roles: tuple[str, ...]) -> None:
    person = context.person
    caller = await context.sidecar.call("GetCaller", GetCallerRequest())
    person.name, person.roles = caller.name, frozenset(caller.roles)
    for role in (role for role in roles if role not in person.roles):
        raise RequestRefused(
            f"this needs the `{role}` role, which `{caller.name}` lacks", "ROLE_REQUIRED"
        )


async def _strangers_form(request: Request) -> dict[str, str]:
    """Return the form of someone who is not signed in, or nothing if it is too large."""
    body = bytearray()
    if request.method == "POST":
        async for chunk in request.stream():
            body += chunk
            if len(body) > _UNSENT_BYTES:
                return {}
    return _fields(bytes(body))


def _without_secrets(form: dict[str, str]) -> dict[str, str]:
    """Return a form without the fields that its `masked` names, which no page may hold."""
    masked = form.get("masked", "").split()
    return {name: value for name, value in form.items() if name not in masked}


def _unsent(request: Request, form: dict[str, str], person: SignIn | None) -> Response:
    """Hand a form back in a page that can send it again, so that the console need not keep it."""
    fields = {name: value for name, value in _without_secrets(form).items() if name != "form_key"}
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
