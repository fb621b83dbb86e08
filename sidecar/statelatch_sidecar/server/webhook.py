"""Delivery of the ledger's alerts to a webhook, at least once.

The ledger is the queue, and a bookmark holds the progress through it. Alerts go in order. An alert
that the receiver keeps refusing is deferred: later alerts pass it, and it is retried between them.
"""

import asyncio
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import tenacity

from statelatch_sidecar.domain.errors import CallError, StartError
from statelatch_sidecar.domain.record import Kind, Record
from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger import pages
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.cursors import from_cursor, to_cursor
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.store import Entry, Place, Reader, StoreError
from statelatch_sidecar.runtime.backends.retries import backoff, last_failure
from statelatch_sidecar.runtime.faults import as_call_error, log
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.webhook_client import NotAccepted, Unreachable, WebhookClient

_ALERTS = pages.Filter(kinds=frozenset([Kind.ALERT]))
# How often the receiver may refuse an alert before later alerts pass it.
_REFUSALS_IN_ORDER = 5
_RETRY_S = 1
_LONGEST_RETRY_S = 60
_SAVE_S = 10
_RENEW_S = 5
_DEFERRED_LINE = re.compile(r"([0-9]{1,4}):([0-9]{1,18})")


@dataclass(frozen=True)
class Webhook:
    """Where alerts go, and the secret that signs them."""

    url: str = field(repr=False)
    secret: str = field(repr=False)

    async def start(self, runtime: Runtime, location: Location) -> Callable[[], Awaitable[None]]:
        """Start sending, and return the function that stops it. Raises `StartError`."""
        sender = _AlertSender(WebhookClient(self.url, self.secret), runtime, location)
        await sender.start()
        return sender.stop


@dataclass
class _Progress:
    """The bookmark's content: a cursor, then a `CHAIN:SEQUENCE` line for each deferred alert."""

    # Every alert up to here is accepted or deferred.
    place: Place
    deferred: deque[Position]

    @classmethod
    async def parse(cls, reader: Reader, text: str) -> Self:
        """Raises `CallError` if the text is malformed, or belongs to another ledger."""
        lines = {line: _DEFERRED_LINE.fullmatch(line) for line in text.split()}
        cursor = " ".join(line for line, match in lines.items() if not match)
        deferred = (Position(int(match[1]), int(match[2])) for match in lines.values() if match)
        return cls(await from_cursor(reader, cursor), deque(deferred))

    def text(self) -> str:
        lines = (f"{chain}:{sequence}" for chain, sequence in self.deferred)
        return "\n".join([to_cursor(self.place), *lines])


class _AlertSender:
    """The task that follows the ledger and posts its alerts."""

    def __init__(self, client: WebhookClient, runtime: Runtime, location: Location) -> None:
        self._client, self._reader, self._notifier = client, runtime.store.reader, runtime.notifier
        self._bookmark = location.bookmark(runtime.store, "alerts")

    async def start(self) -> None:
        """Resume from the bookmark. With no bookmark yet, only new alerts are sent."""
        try:
            await self._bookmark.start(to_cursor(await self._reader.tips()))
            await _Progress.parse(self._reader, await self._bookmark.take() or "")
        except (OSError, CallError) as error:
            advice = "empty it to send every alert again, or delete it to send only new ones"
            raise StartError(
                f"cannot resume alerts from {self._bookmark.name} ({error}); {advice}"
            ) from None
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._client.close()
        with suppress(StoreError):
            await self._bookmark.release()

    async def _run(self) -> None:
        while True:
            try:
                await self._send_while_held()
            except Exception as error:
                # Nothing may end this task, or alerts would stop and nobody would be told.
                why = error if isinstance(error, OSError) else as_call_error(error).cause.name
                log.error("alerts must wait: %s", why)
            await asyncio.sleep(_RETRY_S)

    async def _send_while_held(self) -> None:
        """Send for as long as this sidecar has the bookmark. In a fleet, one at a time has it."""
        if (text := await self._bookmark.take()) is None:
            return
        sending = asyncio.create_task(self._send_from(await _Progress.parse(self._reader, text)))
        try:
            while not (await asyncio.wait([sending], timeout=_RENEW_S))[0]:
                if await self._bookmark.take() is None:
                    return
            sending.result()
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)

    async def _send_from(self, progress: _Progress) -> None:
        saved_s = retried_s = time.monotonic()
        pause_s = 0.0
        with self._notifier.subscribe() as woken:
            while True:
                more = await self._send_page(progress)
                if progress.deferred and time.monotonic() >= retried_s + pause_s:
                    accepted = await self._retry_deferred(progress)
                    retried_s = time.monotonic()
                    pause_s = 0 if accepted else _next_pause_s(pause_s, len(progress.deferred))
                if time.monotonic() - saved_s > _SAVE_S:
                    await self._bookmark.save(progress.text())
                    saved_s = time.monotonic()
                if not more:
                    due_s = retried_s + pause_s - time.monotonic() if progress.deferred else _SAVE_S
                    await self._notifier.wait(woken, min(due_s, _SAVE_S))

    async def _send_page(self, progress: _Progress) -> bool:
        """Send the alerts among the next records, and return whether more records remain."""
        page = await pages.read_page(self._reader, progress.place, _ALERTS)
        for entry, record in page.records:
            try:
                await _retrying()(self._post, entry, record)
            except NotAccepted:
                log.error("alert %d is deferred, so that later alerts can go", entry.number)
                progress.deferred.append(entry.position)
            progress.place = {**progress.place, entry.chain: entry.tip}
            await self._bookmark.save(progress.text())
        progress.place = page.end
        return page.more

    async def _retry_deferred(self, progress: _Progress) -> bool:
        """Try the deferred alert whose turn it is, and return whether it was accepted."""
        try:
            for entry in await self._reader.entries_at([progress.deferred[0]]):
                if entry.kind == Kind.ALERT:
                    await self._post(entry, unseal(entry))
        except NotAccepted:
            progress.deferred.rotate(-1)
            return False
        progress.deferred.popleft()
        await self._bookmark.save(progress.text())
        return True

    async def _post(self, entry: Entry, record: Record) -> None:
        try:
            await self._client.post(entry, record)
        except NotAccepted as error:
            log.warning(
                "alert %d was not accepted (%s), and will be sent again", entry.number, error
            )
            raise


def _retrying() -> tenacity.AsyncRetrying:
    """Return the retries of one alert while later alerts wait: endless if nothing is listening."""
    refusals = 0

    def stop(state: tenacity.RetryCallState) -> bool:
        nonlocal refusals
        refusals += not isinstance(last_failure(state), Unreachable)
        return refusals >= _REFUSALS_IN_ORDER

    def wait_s(state: tenacity.RetryCallState) -> float:
        failure = last_failure(state)
        asked_s = failure.retry_after_s if isinstance(failure, NotAccepted) else None
        return max(backoff(_LONGEST_RETRY_S)(state), min(asked_s or 0, _LONGEST_RETRY_S))

    retry = tenacity.retry_if_exception_type(NotAccepted)
    return tenacity.AsyncRetrying(retry=retry, stop=stop, wait=wait_s, reraise=True)


def _next_pause_s(pause_s: float, deferred_count: int) -> float:
    """Double the pause between deferred alerts, until each is tried about once a minute."""
    return max(_RETRY_S, min(2 * pause_s, _LONGEST_RETRY_S / deferred_count))
