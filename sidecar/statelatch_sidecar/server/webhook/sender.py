"""Delivery of notifications to a webhook, at least once.

The ledger is the queue, and a bookmark holds the progress through it. Notifications go in order,
and reminders once the sender has caught up. One that the receiver keeps refusing is deferred: later
ones pass it, and it is retried between them.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import tenacity

from statelatch_sidecar.domain.decision import Verdict
from statelatch_sidecar.domain.errors import CallError, StartError
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.ledger import pages
from statelatch_sidecar.ledger.cursors import to_cursor
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.store import Damaged, StoreError
from statelatch_sidecar.runtime.backends.retries import backoff, last_failure
from statelatch_sidecar.runtime.faults import as_call_error, log
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.webhook.client import NotAccepted, Unreachable, WebhookClient
from statelatch_sidecar.server.webhook.composer import Composer, Contents
from statelatch_sidecar.server.webhook.notification import Topic
from statelatch_sidecar.server.webhook.payload import payload
from statelatch_sidecar.server.webhook.progress import Occasion, Progress, line_of
from statelatch_sidecar.server.webhook.reminders import Reminder, Schedule

# How often the receiver may refuse a notification before later ones pass it.
_REFUSALS_IN_ORDER = 5
_RETRY_S = 1
_LONGEST_RETRY_S = 60
_SAVE_S = 10
_RENEW_S = 5
# What may go wrong with one notification and not with the next.
_OWN_FAILURES = (NotAccepted, Damaged, CallError)


@dataclass(frozen=True)
class Webhook:
    """Where notifications go, the secret that signs them, and what they hold."""

    url: str = field(repr=False)
    secret: str = field(repr=False)
    contents: Contents = field(default_factory=Contents)

    async def start(self, runtime: Runtime, location: Location) -> Callable[[], Awaitable[None]]:
        """Start sending, and return the function that stops it. Raises `StartError`."""
        sender = _Sender(WebhookClient(self.url, self.secret), self.contents, runtime, location)
        await sender.start()
        return sender.stop


class _Sender:
    """The task that follows the ledger and posts its notifications."""

    def __init__(
        self, client: WebhookClient, contents: Contents, runtime: Runtime, location: Location
    ) -> None:
        self._client, self._reader, self._notifier = client, runtime.store.reader, runtime.notifier
        self._contents, self._composer = contents, Composer(runtime, contents)
        self._clock = runtime.clock
        self._bookmark = location.bookmark(runtime.store, "alerts")

    async def start(self) -> None:
        """Resume from the bookmark. With no bookmark yet, only new records are sent."""
        try:
            await self._bookmark.start(to_cursor(await self._reader.tips()))
            await Progress.parse(self._reader, await self._bookmark.take() or "")
        except (OSError, CallError) as error:
            advice = "empty it to send everything again, or delete it to send only what is new"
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
                # Nothing may end this task, or sending would stop and nobody would be told.
                why = error if isinstance(error, OSError) else as_call_error(error).cause.name
                log.error("notifications must wait: %s", why)
            await asyncio.sleep(_RETRY_S)

    async def _send_while_held(self) -> None:
        """Send for as long as this sidecar has the bookmark. In a fleet, one at a time has it."""
        if (text := await self._bookmark.take()) is None:
            return
        sending = asyncio.create_task(self._send_from(await Progress.parse(self._reader, text)))
        try:
            while not (await asyncio.wait([sending], timeout=_RENEW_S))[0]:
                if await self._bookmark.take() is None:
                    return
            sending.result()
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)

    async def _send_from(self, progress: Progress) -> None:
        schedule = Schedule()
        if Topic.REVIEWS in self._contents.topics:
            await schedule.load(self._reader, progress.reminded)
        saved_s = retried_s = time.monotonic()
        pause_s = 0.0
        with self._notifier.subscribe() as woken:
            while True:
                more = await self._send_page(progress, schedule)
                more = more or await self._send_reminder(progress, schedule)
                if progress.deferred and time.monotonic() >= retried_s + pause_s:
                    accepted = await self._retry_deferred(progress)
                    retried_s = time.monotonic()
                    pause_s = 0 if accepted else _next_pause_s(pause_s, len(progress.deferred))
                if time.monotonic() - saved_s > _SAVE_S:
                    await self._bookmark.save(progress.text())
                    saved_s = time.monotonic()
                if not more:
                    waits_s: list[float] = [_SAVE_S]
                    if progress.deferred:
                        waits_s.append(retried_s + pause_s - time.monotonic())
                    if schedule.first:
                        waits_s.append((schedule.first.due_us - self._clock()) / SECOND_US)
                    await self._notifier.wait(woken, min(waits_s))

    async def _send_page(self, progress: Progress, schedule: Schedule) -> bool:
        """Send the notifications of the next records, and return whether more remain."""
        page = await pages.read_page(self._reader, progress.place, pages.Filter())
        for entry, record in page.records:
            if self._composer.is_wanted(record.header):
                _reschedule(record, progress, schedule)
                has_tried = await self._send_or_defer(entry.position, progress)
                progress.place = {**progress.place, entry.chain: entry.tip}
                if has_tried:
                    await self._bookmark.save(progress.text())
        progress.place = page.end
        return page.more

    async def _send_reminder(self, progress: Progress, schedule: Schedule) -> bool:
        """Send the first reminder if it is due, and return whether it was."""
        reminder = schedule.first
        if reminder is None or reminder.due_us > self._clock():
            return False
        has_tried = await self._send_or_defer(reminder.decision_id, progress)
        schedule.discard(reminder.decision_id)
        progress.reminded = reminder
        if has_tried:
            await self._bookmark.save(progress.text())
        return True

    async def _send_or_defer(self, occasion: Occasion, progress: Progress) -> bool:
        """Send a notification with retries, or defer it. Return False if there is none."""
        try:
            return await _retrying()(self._post, occasion)
        except _OWN_FAILURES as error:
            name = line_of(occasion)
            log.error("notification %s is deferred, so that later ones can go: %s", name, error)
            progress.deferred.append(occasion)
            return True

    async def _retry_deferred(self, progress: Progress) -> bool:
        """Try the deferred notification whose turn it is, and return whether it was accepted."""
        try:
            await self._post(progress.deferred[0])
        except _OWN_FAILURES:
            progress.deferred.rotate(-1)
            return False
        progress.deferred.popleft()
        await self._bookmark.save(progress.text())
        return True

    async def _post(self, occasion: Occasion) -> bool:
        """Make one attempt, and return whether there was anything to send.

        Each attempt reads the ledger again, so none has erased text or recalls an ended review.
        """
        if (notification := await self._composer.compose(occasion)) is None:
            return False
        body = payload(notification, self._contents.console_url)
        try:
            await self._client.post(notification.id.hex(), body)
        except NotAccepted as error:
            name = line_of(occasion)
            log.warning("notification %s was not accepted (%s), and will be resent", name, error)
            raise
        return True


def _reschedule(record: Record, progress: Progress, schedule: Schedule) -> None:
    """Add the reminder of a review that a record opens, or drop that of one that it ends."""
    header, review = record.header, record.body.review
    if review and review.version == 1:
        schedule.add(reminder := Reminder.of(header.decision_id, review))
        progress.keep_unsent(reminder)
    elif header.verdict in (Verdict.ALLOW, Verdict.DENY):
        schedule.discard(header.decision_id)


def _retrying() -> tenacity.AsyncRetrying:
    """Return the retries of one notification while later ones wait: endless if nothing listens."""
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
    """Double the pause between deferred notifications, until each is tried once a minute."""
    return max(_RETRY_S, min(2 * pause_s, _LONGEST_RETRY_S / deferred_count))
