"""A signed HTTP request, in the form of the Standard Webhooks specification."""

import asyncio
import base64
import hmac

import httpx2

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.runtime.backends.http_transport import http_client, retry_after_s
from statelatch_sidecar.runtime.clock import system_clock

_TIMEOUT_S = 10
_SECRET_PREFIX = "whsec_"
_SHORTEST_KEY_BYTES = 16


class NotAccepted(Exception):
    """An attempt that failed. The text never holds the URL, which is often a secret."""

    def __init__(self, text: str, retry_after_s: float | None = None) -> None:
        super().__init__(text)
        self.retry_after_s = retry_after_s


class Unreachable(NotAccepted):
    """No connection could be made, so the request's content is not the cause."""


class WebhookClient:
    """Posts to one URL. Raises `StartError` for an unusable URL or secret."""

    def __init__(self, url: str, secret: str) -> None:
        self._url, self._key = url, _signing_key(secret)
        try:
            self._http = http_client(url)
        except ValueError as error:
            raise StartError(f"the alert webhook must be {error}") from None

    async def post(self, message_id: str, body: bytes) -> None:
        """Make one attempt. Raises `NotAccepted`."""
        seconds = str(system_clock() // SECOND_US)
        signature = hmac.digest(self._key, f"{message_id}.{seconds}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": seconds,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        timeout = httpx2.Timeout(None, connect=_TIMEOUT_S / 2)
        request = self._http.stream(
            "POST", self._url, content=body, headers=headers, timeout=timeout
        )
        try:
            async with asyncio.timeout(_TIMEOUT_S), request as response:
                if not response.is_success:
                    raise NotAccepted(f"HTTP {response.status_code}", retry_after_s(response))
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise Unreachable(type(error).__name__) from None
        except (httpx2.HTTPError, TimeoutError) as error:
            raise NotAccepted(type(error).__name__) from None

    async def close(self) -> None:
        await self._http.aclose()


def _signing_key(secret: str) -> bytes:
    """Decode the secret as receivers do. They read any text as base64, so plain text is refused."""
    encoded = secret.removeprefix(_SECRET_PREFIX)
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if encoded == secret or len(key) < _SHORTEST_KEY_BYTES:
        raise StartError(
            f"the alert secret must be `{_SECRET_PREFIX}` and then at least {_SHORTEST_KEY_BYTES} "
            "bytes in base64. Make one, and give it to the receiver too:\n"
            f'    echo "{_SECRET_PREFIX}$(openssl rand -base64 24)"\n'
            "To keep a key that the receiver uses as plain text, encode it:\n"
            f'    echo "{_SECRET_PREFIX}$(printf %s "$SECRET" | openssl base64 -A)"'
        )
    return key
