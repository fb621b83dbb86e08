"""Sending alerts to a webhook: signed, in order, and at least once.

The ledger is the queue. All that is kept here is a cursor, which moves when an alert is accepted.
"""

import asyncio
import base64
import hmac
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import httpx2
import tenacity

from statelatch_sidecar.domain.errors import CallError, StartError
from statelatch_sidecar.domain.record import Kind, Record
from statelatch_sidecar.domain.times import SECOND_US, to_datetime
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger import pages
from statelatch_sidecar.ledger.cursors import from_cursor, to_cursor
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.store import Entry, StoreError
from statelatch_sidecar.runtime.backends.http_transport import http_client
from statelatch_sidecar.runtime.backends.retries import backoff
from statelatch_sidecar.runtime.faults import as_call_error, log
from statelatch_sidecar.runtime.runtime import Runtime, system_clock

_ALERTS = pages.Filter(kinds=frozenset([Kind.ALERT]))
_TIMEOUT_S = 10
_RETRY_S = 1
_SAVE_S = 10
_RENEW_S = 5
_SECRET_PREFIX = "whsec_"


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)
    secret: str = field(repr=False)

    async def start(self, runtime: Runtime, location: Location) -> Callable[[], Awaitable[None]]:
        """Start sending. The result stops it."""
        sender = _Sender(self, runtime, location)
        await sender.start()
        return sender.stop


class _NotAccepted(Exception):
    pass


class _Sender:
    def __init__(self, webhook: Webhook, runtime: Runtime, location: Location) -> None:
        try:
            self._client = http_client(webhook.url)
        except ValueError as error:
            raise StartError(f"the alert webhook must be {error}") from None
        self._url, self._key = webhook.url, _key(webhook.secret)
        self._runtime, self._bookmark = runtime, location.bookmark(runtime.store, "alerts")

    async def start(self) -> None:
        """The first time, alerts from before now are not sent."""
        reader, bookmark = self._runtime.store.reader, self._bookmark
        try:
            await bookmark.start(to_cursor(await reader.tips()))
            await from_cursor(reader, await bookmark.take() or "")
        except (OSError, CallError) as error:
            advice = "empty it to send every alert again, or delete it to send only new ones"
            raise StartError(
                f"cannot resume alerts from {bookmark.name} ({error}); {advice}"
            ) from None
        self._task = asyncio.create_task(self._follow())

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._client.aclose()
        with suppress(StoreError):
            await self._bookmark.release()

    async def _follow(self) -> None:
        while True:
            try:
                await self._send_while_held()
            except Exception as error:
                # Nothing may end this task, or alerts would stop and nobody would be told.
                why = error if isinstance(error, OSError) else as_call_error(error).cause.name
                log.error("alerts must wait: %s", why)
            await asyncio.sleep(_RETRY_S)

    async def _send_while_held(self) -> None:
        """In a fleet, one sidecar at a time has the bookmark, however long an alert takes it."""
        if (cursor := await self._bookmark.take()) is None:
            return
        sending = asyncio.create_task(self._send_from(cursor))
        try:
            while not (await asyncio.wait([sending], timeout=_RENEW_S))[0]:
                if await self._bookmark.take() is None:
                    return
            sending.result()
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)

    async def _send_from(self, cursor: str) -> None:
        reader, notifier, bookmark = (
            self._runtime.store.reader,
            self._runtime.notifier,
            self._bookmark,
        )
        place, saved_s = await from_cursor(reader, cursor), time.monotonic()
        with notifier.subscribe() as woken:
            while True:
                page = await pages.read_page(reader, place, _ALERTS)
                for entry, record in page.records:
                    await self._deliver(entry, record)
                    place = {**place, entry.chain: entry.tip}
                    await bookmark.save(to_cursor(place))
                place = page.end
                if time.monotonic() - saved_s > _SAVE_S:
                    await bookmark.save(to_cursor(place))
                    saved_s = time.monotonic()
                if not page.more:
                    await notifier.wait(woken, _SAVE_S)

    async def _deliver(self, entry: Entry, record: Record) -> None:
        """A later alert waits for this one, however long that takes."""
        header = record.header
        about = {
            "session_id": header.session_id,
            "decision_id": header.decision_id,
            "action": header.action,
        }
        place = {
            "chain": header.chain,
            "sequence": header.sequence,
            "number": entry.number,
            "policy_version": header.policy_version,
        }
        message = "The alert's text is no longer kept." if entry.dropped else record.body.message
        data = {"message": message, **about, **place}
        body = encode(
            {"type": "statelatch.alert", "timestamp": to_datetime(header.time_us), "data": data}
        )
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_NotAccepted),
            wait=backoff(longest_s=60),
            before_sleep=lambda state: log.warning(
                "alert %d was not accepted (%s), and will be sent again",
                entry.number,
                state.outcome and state.outcome.exception(),
            ),
        )
        await retrying(self._post, entry.hash.hex(), body)

    async def _post(self, message_id: str, body: bytes) -> None:
        # As the Standard Webhooks specification has it, so that its libraries can check it.
        seconds = str(system_clock() // SECOND_US)
        signature = hmac.digest(self._key, f"{message_id}.{seconds}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": seconds,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            async with (
                asyncio.timeout(_TIMEOUT_S),
                self._client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                if not response.is_success:
                    raise _NotAccepted(f"HTTP {response.status_code}")
        except (httpx2.HTTPError, TimeoutError) as error:
            # The error's text may name the URL, which is often a secret in itself.
            raise _NotAccepted(type(error).__name__) from None


def _key(secret: str) -> bytes:
    try:
        key = (
            base64.b64decode(secret[len(_SECRET_PREFIX) :], validate=True)
            if secret.startswith(_SECRET_PREFIX)
            else secret.encode()
        )
    except ValueError:
        raise StartError(
            f"an alert secret that starts with {_SECRET_PREFIX} must go on in base64"
        ) from None
    if len(key) < 16:
        raise StartError("the alert secret must have at least 16 bytes")
    return key
