"""Calling an HTTP backend with JSON."""

import asyncio
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import quote

import httpx

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.values import Json, encode, json_text
from statelatch_sidecar.policy.backends import BODILESS, PLACEHOLDER
from statelatch_sidecar.runtime.backends.transport import (
    UNREADABLE,
    Answer,
    CallFailure,
    Declined,
    Lost,
    NeverSent,
    Refused,
    Request,
    Unsendable,
)

_DECLINED = (401, 408, 429)


def http_client(url: str) -> httpx.AsyncClient:
    """A client that goes to this address and no other: no redirect, no proxy, no cookie."""
    try:
        base = httpx.URL(url)
        fit = base.scheme in ("http", "https") and base.host and 0 <= (base.port or 0) < 2**16
    except (httpx.InvalidURL, ValueError):
        # Their texts quote the URL.
        fit = False
    if not fit:
        raise ValueError("a URL that starts with http:// or https://")
    # A connection that the server has just closed would turn a call into an unknown outcome.
    pool = httpx.Limits(max_connections=256, keepalive_expiry=1)
    client = httpx.AsyncClient(
        transport=httpx.AsyncHTTPTransport(limits=pool), trust_env=False, timeout=None
    )
    client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))
    return client


class HttpTransport:
    def __init__(self, address: str) -> None:
        self._client = http_client(address)
        self._base = address.rstrip("/")
        if "?" in address or "#" in address or httpx.URL(address).userinfo:
            raise ValueError("a URL without a query or a password; send a secret in `headers`")

    async def send(self, request: Request, timeout_s: float) -> Answer:
        sent = False

        async def trace(event: str, _details: Any) -> None:
            nonlocal sent
            sent |= "send_request_headers" in event

        try:
            async with asyncio.timeout(timeout_s):
                response = await self._client.send(self._build(request, trace), stream=True)
                try:
                    body = await _read(response)
                finally:
                    await response.aclose()
        except (TimeoutError, httpx.HTTPError) as error:
            if not sent:
                raise NeverSent("The backend could not be reached.") from None
            timed_out = isinstance(error, TimeoutError)
            raise Lost(
                "No answer came in time." if timed_out else "The connection broke."
            ) from None

        compressed = response.headers.get("content-encoding", "identity").lower() != "identity"
        status, text = response.status_code, "" if compressed else body.decode(errors="replace")
        if not response.is_success:
            raise _failure(status)(f"The call ended with HTTP {status}.", text)
        if compressed:
            return UNREADABLE
        return len(body) if len(body) > limits.RESULT_BYTES else text

    async def close(self) -> None:
        await self._client.aclose()

    def _build(self, request: Request, trace: Any) -> httpx.Request:
        endpoint, params = request.endpoint, request.params
        path = PLACEHOLDER.sub(lambda match: _segment(match[1], params[match[1]]), endpoint.path)
        headers = {"accept": "application/json", "accept-encoding": "identity", **request.headers}
        options: dict[str, Any] = {"extensions": {"trace": trace}}
        if endpoint.verb in BODILESS:
            rest = (name for name in params if f"{{{name}}}" not in endpoint.path)
            options["params"] = [(name, _text(v)) for name in rest for v in _listed(params[name])]
        else:
            headers["content-type"] = "application/json"
            options["content"] = encode(
                {"params": params, **request.facts} if endpoint.wraps else params
            )
        try:
            return self._client.build_request(
                endpoint.verb, self._base + path, headers=headers, **options
            )
        except httpx.InvalidURL:
            raise Unsendable("The params are too long for a URL.") from None


async def _read(response: httpx.Response) -> bytes:
    """The body, or enough of it to know that it is past the limit.

    It is never decompressed: none was asked for, and one chunk can grow to gigabytes.
    """
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > limits.RESULT_BYTES:
            break
    return bytes(body)


def _failure(status: int) -> type[CallFailure]:
    """A redirect may follow the effect, as 303 does, so it is no refusal."""
    if status in _DECLINED:
        return Declined
    return Refused if 400 <= status < 500 else Lost


def _segment(name: str, value: Json) -> str:
    """Escaping cannot make these data: servers resolve them, some after decoding a slash."""
    text = _text(value)
    if not text or {".", ".."} & set(text.replace("\\", "/").split("/")):
        raise Unsendable(f"`{name}` cannot be part of a URL's path.")
    return quote(text, safe="")


def _text(value: Json) -> str:
    return value if isinstance(value, str) else json_text(value)


def _listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]
