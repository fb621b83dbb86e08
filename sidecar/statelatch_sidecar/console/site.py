"""The names under which the console answers, and what every request and response must carry."""

import re
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    # With no referrer at all, a browser would send a form's origin as `null`.
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")


@dataclass(frozen=True)
class PublicSite:
    """The address at which browsers reach the console."""

    # As a browser writes an origin: in lower case, with no path and no default port.
    url: str
    # Whether loopback's names will do as well, on any port, as a tunnel would choose it.
    local: bool

    @property
    def secure(self) -> bool:
        return self.url.startswith("https:")

    @property
    def cookie(self) -> str:
        """The cookie's name. It has the port, since a browser shares cookies between ports."""
        port = re.search(":([0-9]+)$", self.url)
        return "__Host-" * self.secure + "statelatch" + (f"-{port[1]}" if port else "")

    def set_cookie(
        self, response: Response, value: str, *, suffix: str = "", lasts_s: int | None = None
    ) -> None:
        """Set a cookie that no script can read. One that lasts 0 seconds is removed."""
        # Lax, so that a link in an alert opens its page. A form from elsewhere gets no cookie.
        response.set_cookie(
            self.cookie + suffix, value, lasts_s, httponly=True, samesite="lax", secure=self.secure
        )

    def origin(self, host: str) -> str | None:
        """Return the origin for a `Host` header, or None if that is not one of the console's."""
        scheme, _, own = self.url.partition("://")
        known = host == own or (self.local and _LOCAL_HOST.fullmatch(host))
        return f"{scheme}://{host}" if known else None


def secured(app: ASGIApp, site: PublicSite) -> ASGIApp:
    """Wrap the app to check `Host` and `Origin`, and to add the headers, to its errors too."""

    async def secured_app(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                sent = MutableHeaders(scope=message)
                sent.update(_HEADERS)
                is_static = scope["path"].startswith("/static/")
                sent["cache-control"] = "no-cache" if is_static else "no-store"
            await send(message)

        headers, answer = Headers(scope=scope), app
        origin = site.origin(headers.get("host", "").lower())
        if origin is None:
            advice = "Open the address that it printed, or start it with --url."
            answer = PlainTextResponse(f"The console does not answer to this name. {advice}", 421)
        elif scope["method"] not in ("GET", "HEAD") and headers.get("origin") != origin:
            answer = PlainTextResponse("The form came from another site; nothing was done.", 403)
        await answer(scope, receive, send_with_headers)

    return secured_app
