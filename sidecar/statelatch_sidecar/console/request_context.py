"""What a page is given for one request, and what all requests share."""

import re
import secrets
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from statelatch_sidecar.audit_client.policies import PolicyCache
from statelatch_sidecar.audit_client.reader import LedgerReader
from statelatch_sidecar.console.activity import ActivityReader
from statelatch_sidecar.console.rendering import link, render
from statelatch_sidecar.console.sidecar_client import (
    RequestRefused,
    RpcMethods,
    SidecarClient,
)
from statelatch_sidecar.console.sign_ins import SignIn, SignIns
from statelatch_sidecar.console.site import PublicSite
from statelatch_sidecar.console.sso import SsoClient
from statelatch_sidecar.console.verification import Verifier

# An entity that every session shares has a history as long as the ledger, which no page can read.
MAX_SHARED_WRITES = 500
_STATUSES = {
    "INVALID_REQUEST": 400,
    "ROLE_REQUIRED": 403,
    "INTERNAL": 502,
    "PROVIDER_UNAVAILABLE": 503,
}


@dataclass(frozen=True)
class ConsoleState:
    """What all requests share."""

    site: PublicSite
    rpcs: RpcMethods
    sign_ins: SignIns
    policies: PolicyCache
    activity_reader: ActivityReader
    verifier: Verifier
    sso: SsoClient | None

    @staticmethod
    def of(request: Request) -> "ConsoleState":
        console: ConsoleState = request.app.state.console
        return console


class RequestContext:
    """What a page needs to answer one request: the person, their clients and their input."""

    def __init__(self, request: Request, person: SignIn) -> None:
        self.request, self.person = request, person
        self.console = ConsoleState.of(request)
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
        """Answer with an error page. For 503, the page waits or offers to resend its form."""
        if by_script(self.request):
            return PlainTextResponse(f"{title}. {text}", status)
        values = {"title": title, "text": text, "waits": False}
        if status == 503:
            values |= {"waits": not self.form, "resend": without_secrets(self.form)}
        return self.page("problem.html", status, **values)


def signed_in(request: Request) -> SignIn | None:
    console = ConsoleState.of(request)
    return console.sign_ins.find(request.cookies.get(console.site.cookie, ""))


def sign_out(request: Request) -> None:
    console = ConsoleState.of(request)
    console.sign_ins.end(request.cookies.get(console.site.cookie, ""))


async def read_form(request: Request) -> dict[str, str]:
    return form_fields(await request.body())


def form_fields(body: bytes) -> dict[str, str]:
    """Return a form's fields. A browser sends each line break as CR LF, which is undone here."""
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


def without_secrets(form: dict[str, str]) -> dict[str, str]:
    """Return a form without the fields that its `masked` names, which no page may hold."""
    masked = form.get("masked", "").split()
    return {name: value for name, value in form.items() if name not in masked}
