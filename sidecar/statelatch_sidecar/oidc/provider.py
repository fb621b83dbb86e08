"""An OpenID Connect provider: where its endpoints are, and its keys."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx2
import msgspec
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from statelatch_sidecar.domain import limits

TIMEOUT_S = 5
_DOCUMENT_BYTES = limits.MIB

T = TypeVar("T")


class ProviderUnavailable(Exception):
    """The provider gave no answer that can be used. The text says why."""


class Metadata(msgspec.Struct):
    """What is used of a provider's discovery document."""

    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    scopes_supported: tuple[str, ...] = ("email", "profile")
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class Provider:
    """Reads what one issuer publishes. Raises `ValueError` for an unusable issuer."""

    def __init__(self, issuer: str) -> None:
        if not _is_protected(issuer) or "?" in issuer or "#" in issuer:
            raise ValueError("an https:// URL with no password or query, or http:// on loopback")
        self.issuer = issuer
        # A provider is often reached through HTTPS_PROXY. Plain text must not leave the machine.
        self._has_tls = issuer.startswith("https:")
        # Every client of the provider shares these, since loading root certificates is slow.
        self.http_options: dict[str, Any] = {
            "verify": httpx2.create_ssl_context(trust_env=self._has_tls),
            "trust_env": self._has_tls,
            "timeout": None,
        }
        self._http = httpx2.AsyncClient(**self.http_options)

    async def metadata(self) -> Metadata:
        url = f"{self.issuer.removesuffix('/')}/.well-known/openid-configuration"
        found = await self._get(url, Metadata)
        if found.issuer != self.issuer:
            raise ProviderUnavailable(
                f"it calls itself {found.issuer[:200]!r}, and --oidc-issuer must be exactly that"
            )
        endpoints = found.authorization_endpoint, found.token_endpoint, found.jwks_uri
        if not all(_is_protected(url, plain=not self._has_tls) for url in endpoints):
            raise ProviderUnavailable("it names an endpoint that is not https://")
        return found

    async def keys(self, metadata: Metadata) -> KeySet:
        published: Any = await self._get(metadata.jwks_uri, dict)
        try:
            return KeySet.import_key_set(published)
        except (JoseError, LookupError, TypeError, ValueError):
            raise ProviderUnavailable(f"{metadata.jwks_uri} has no usable keys") from None

    async def close(self) -> None:
        await self._http.aclose()

    async def _get(self, url: str, kind: type[T]) -> T:
        body, headers = bytearray(), {"accept-encoding": "identity"}
        async with reaching(url), self._http.stream("GET", url, headers=headers) as response:
            response.raise_for_status()
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > _DOCUMENT_BYTES:
                    raise ProviderUnavailable(f"{url} is larger than 1 MiB")
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise ProviderUnavailable(f"{url} is not what a provider publishes: {error}") from None


@asynccontextmanager
async def reaching(url: str) -> AsyncIterator[None]:
    """Bound one request to a provider, and turn its failure into `ProviderUnavailable`."""
    try:
        async with asyncio.timeout(TIMEOUT_S):
            yield
    except TimeoutError:
        raise ProviderUnavailable(f"{url} did not answer in {TIMEOUT_S} s") from None
    except httpx2.HTTPStatusError as error:
        raise ProviderUnavailable(f"{url} answered HTTP {error.response.status_code}") from None
    except httpx2.HTTPError as error:
        why = str(error) or type(error).__name__
        raise ProviderUnavailable(f"{url} cannot be reached: {why}") from None


def _is_protected(text: str, *, plain: bool = True) -> bool:
    """Return whether a URL has TLS or, if `plain` text is allowed, stays on loopback."""
    try:
        url = httpx2.URL(text)
        if url.userinfo or not url.host or not 0 <= (url.port or 0) < 2**16:
            return False
        if text.startswith("https://"):
            return True
        local = url.host == "localhost" or ipaddress.ip_address(url.host).is_loopback
    except (httpx2.InvalidURL, ValueError):
        return False
    return plain and local and text.startswith("http://")
