"""The console's routes, and the HTTP server for them."""

from pathlib import Path

import grpc
import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from statelatch_sidecar.audit_client.policies import PolicyCache
from statelatch_sidecar.console.activity import ActivityReader
from statelatch_sidecar.console.pages import (
    decision,
    decisions,
    field,
    overview,
    reviews,
    search,
    session,
    signing_in,
    single_sign_on,
    verify,
)
from statelatch_sidecar.console.rendering import render
from statelatch_sidecar.console.request_context import ConsoleState, signed_in
from statelatch_sidecar.console.sidecar_client import rpc_methods
from statelatch_sidecar.console.sign_ins import SignIns
from statelatch_sidecar.console.site import PublicSite, secured
from statelatch_sidecar.console.sso import SsoClient
from statelatch_sidecar.console.verification import Verifier
from statelatch_sidecar.domain import limits

_SIGN_IN_BYTES = 32 * limits.KIB
_GRACE_S = 2
_POST = ["POST"]
# A form is sent to its own page, and no GET changes anything but who is signed in.
_ROUTES = [
    Route("/", signing_in.home),
    Route("/sign-in", signing_in.show),
    Route("/sign-in", signing_in.sign_in, methods=_POST, max_body_size=_SIGN_IN_BYTES),
    Route("/sign-in/sso", single_sign_on.begin),
    Route(single_sign_on.CALLBACK, single_sign_on.finish),
    Route("/signed-in", signing_in.signed_in_again),
    Route("/sign-out", signing_in.sign_out, methods=_POST),
    Route("/reviews", reviews.show),
    Route("/reviews", reviews.act, methods=_POST),
    Route("/reviews/{key}", reviews.show),
    Route("/reviews/{key}", reviews.act, methods=_POST),
    Route("/sessions", search.show),
    Route("/session", session.show),
    Route("/decisions", decisions.show),
    Route("/decision", decision.show),
    Route("/field", field.show),
    Route("/field", field.correct, methods=_POST),
    Route("/overview", overview.show),
    Route("/verify", verify.show),
    Route("/verify", verify.start, methods=_POST),
    Route("/alerts", overview.alerts),
    Route("/resume", overview.offer_resume),
    Route("/resume", overview.resume, methods=_POST),
    Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
]


def application(
    channel: grpc.aio.Channel, site: PublicSite, sign_ins: SignIns, sso: SsoClient | None = None
) -> ASGIApp:
    app = Starlette(routes=_ROUTES, max_body_size=limits.REQUEST_BYTES)
    app.add_exception_handler(404, _not_found)
    # Otherwise anyone could fill the log with tracebacks, by hanging up in the middle of a form.
    app.add_exception_handler(ClientDisconnect, lambda _request, _error: Response(status_code=400))
    # Behind a proxy that ends TLS, that redirect would lead to `http:`.
    app.router.redirect_slashes = False
    app.state.console = ConsoleState(
        site, rpc_methods(channel), sign_ins, PolicyCache(), ActivityReader(), Verifier(), sso
    )
    return secured(app, site)


def server(app: ASGIApp, tls: tuple[Path, Path] | None) -> uvicorn.Server:
    """Return a server for the app. Raises `OSError` for an unusable certificate or key."""
    certificate, key = tls or (None, None)
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        # An address may hold the sign-in secret, or a customer's id.
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        timeout_graceful_shutdown=_GRACE_S,
    )
    config.load()
    return uvicorn.Server(config)


async def _not_found(request: Request, _error: Exception) -> Response:
    problem = {"title": "Not found", "text": "The console has no such page.", "waits": False}
    return HTMLResponse(render("problem.html", request, person=signed_in(request), **problem), 404)
