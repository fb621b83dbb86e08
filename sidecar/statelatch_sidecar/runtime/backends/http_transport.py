"""Calling an HTTP backend with JSON."""

import asyncio
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import quote

import httpx2

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.policy.urls import BODILESS, PLACEHOLDER, check_url, query_params, url_text
from statelatch_sidecar.runtime.backends.transport import (
    UNREADABLE,
    BackendRequest,
    BackendResult,
    CallFailure,
    Conflict,
    Declined,
    Lost,
    NeverSent,
    Rejected,
    StillRunning,
    Throttled,
    Unsendable,
)


def http_client(url: str) -> httpx2.AsyncClient:
    """Return a client that goes to this address and no other: no redirect, no proxy, no cookie."""
    try:
        base = httpx2.URL(url)
        fit = base.scheme in ("http", "https") and base.host and 0 <= (base.port or 0) < 2**16
    except (httpx2.InvalidURL, ValueError):
        # Their texts quote the URL.
        fit = False
    if not fit:
        raise ValueError("a URL that starts with http:// or https://")
    # A connection that the server has just closed would turn a call into an unknown outcome.
    pool = httpx2.Limits(max_connections=256, keepalive_expiry=1)
    client = httpx2.AsyncClient(
        transport=httpx2.AsyncHTTPTransport(limits=pool), trust_env=False, timeout=None
    )
    client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))
    return client


class HttpTransport:
    """A pool of connections to one HTTP backend. Raises `ValueError` for a bad address."""

    def __init__(self, address: str) -> None:
        self._client = http_client(address)
        self._base = address.rstrip("/")
        if "?" in address or "#" in address or httpx2.URL(address).userinfo:
            raise ValueError("a URL without a query or a password; send a secret in `headers`")

    async def send(self, request: BackendRequest, timeout_s: float) -> BackendResult:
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
        except (TimeoutError, httpx2.HTTPError) as error:
            if not sent:
                raise NeverSent("The backend could not be reached.") from None
            timed_out = isinstance(error, TimeoutError)
            raise Lost(
                "No answer came in time." if timed_out else "The connection broke."
            ) from None

        compressed = response.headers.get("content-encoding", "identity").lower() != "identity"
        status, text = response.status_code, "" if compressed else _text(body, response)
        if not response.is_success:
            wait_s = retry_after_s(response)
            raise _failure(status, wait_s)(f"The call ended with HTTP {status}.", text, wait_s)
        if compressed:
            return UNREADABLE
        return len(body) if len(body) > limits.RESULT_BYTES else text

    async def close(self) -> None:
        await self._client.aclose()

    def _build(self, request: BackendRequest, trace: Any) -> httpx2.Request:
        endpoint, params = request.endpoint, request.params
        # The engine denies these params. A call that strays cannot be taken back, so look again.
        if findings := check_url(endpoint, params, request.routes):
            raise Unsendable(findings[0].message)
        path = PLACEHOLDER.sub(lambda m: quote(url_text(params[m[1]]), safe=""), endpoint.path)
        headers = {"accept": "application/json", "accept-encoding": "identity", **request.headers}
        options: dict[str, Any] = {"extensions": {"trace": trace}}
        if endpoint.verb in BODILESS:
            query = query_params(endpoint, params)
            options["params"] = [(name, url_text(v)) for name in query for v in query[name]]
        else:
            headers["content-type"] = "application/json"
            options["content"] = encode(
                {"params": params, **request.facts} if endpoint.wraps else params
            )
        try:
            return self._client.build_request(
                endpoint.verb, self._base + path, headers=headers, **options
            )
        except httpx2.InvalidURL:
            raise Unsendable("The params are too long for a URL.") from None


async def _read(response: httpx2.Response) -> bytes:
    """Return the body, or enough of it to know that it is past the limit.

    It is never decompressed: none was asked for, and one chunk can grow to gigabytes.
    """
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > limits.RESULT_BYTES:
            break
    return bytes(body)


def _text(body: bytes, response: httpx2.Response) -> str:
    """Decode a body. UTF-8 is tried first, since many servers send it under another name."""
    for encoding in filter(None, ["utf-8", response.charset_encoding]):
        with suppress(ValueError, LookupError):
            # The round trip refuses a lone surrogate, which could not be stored.
            return body.decode(encoding).encode().decode()
    return body.decode(errors="replace")


def _failure(status: int, wait_s: float | None) -> type[CallFailure]:
    """Classify a status. A redirect is no refusal: it may follow the effect, as 303 does."""
    if not 400 <= status < 500:
        return Lost
    if status == HTTPStatus.CONFLICT:
        return Conflict if wait_s is None else StillRunning
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.REQUEST_TIMEOUT):
        return Declined
    # Some services signal a rate limit with 403 and `Retry-After`.
    if status == HTTPStatus.TOO_MANY_REQUESTS or wait_s is not None:
        return Throttled
    return Rejected


def retry_after_s(response: httpx2.Response) -> float | None:
    """Return the wait that `Retry-After` asks for, or None if it is absent or malformed."""
    value = response.headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    if (until := _http_date(value)) is None:
        return None
    # The server's own clock wrote that date, and may differ from ours.
    now = _http_date(response.headers.get("date", "")) or datetime.now(UTC)
    return max(0, (until - now).total_seconds())


def _http_date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC)
