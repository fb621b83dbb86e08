"""Which notification a record or a reminder makes, given what the operator wants sent."""

from dataclasses import dataclass, replace

from statelatch_sidecar.domain.commands import GetDecision
from statelatch_sidecar.domain.record import SIDECAR, Header, Kind
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.store import Entry
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.webhook import holds, reviews
from statelatch_sidecar.server.webhook.notification import Notification, Tone, Topic
from statelatch_sidecar.server.webhook.progress import Occasion


@dataclass(frozen=True)
class Contents:
    """What the operator wants sent."""

    topics: frozenset[Topic] = frozenset(Topic)
    # Whether to send summaries and rules' messages, which may quote a call.
    details: bool = True
    # The console's origin, as people reach it. Without it there are no links.
    console_url: str = ""


class Composer:
    """Makes notifications from the ledger as it now stands."""

    def __init__(self, runtime: Runtime, contents: Contents) -> None:
        self._runtime, self._reader, self._contents = runtime, runtime.store.reader, contents

    def is_wanted(self, header: Header) -> bool:
        """Return whether a record is on a topic that is sent. This reads nothing."""
        return _topic_of(header) in self._contents.topics

    async def compose(self, occasion: Occasion) -> Notification | None:
        """Return the notification, if there is one. Raises `StoreError` or `CallError`."""
        if isinstance(occasion, str):
            notification = await self._reminder(occasion)
        else:
            entries = await self._reader.entries_at([occasion])
            notification = await self._of_record(entries[0]) if entries else None
        if notification and not self._contents.details:
            return replace(notification, details=())
        return notification

    async def _of_record(self, entry: Entry) -> Notification | None:
        header = unseal(entry).header
        match _topic_of(header) if self.is_wanted(header) else None:
            case Topic.ALERTS:
                return _alert(entry)
            case Topic.HOLDS:
                return await holds.of_record(self._reader, entry)
            case Topic.REVIEWS:
                return await reviews.of_record(self._reader, entry, self._runtime.clock())
        return None

    async def _reminder(self, decision_id: str) -> Notification | None:
        if Topic.REVIEWS not in self._contents.topics:
            return None
        reminder = await reviews.reminder(self._reader, decision_id, self._runtime.clock())
        if reminder is None:
            return None
        # A hold in another of the subject's sessions ends a review, but only a read records that.
        read = await self._runtime.run(GetDecision(decision_id), SIDECAR)
        return reminder if reviews.awaits_reviewers(read.decision_state) else None


def _alert(entry: Entry) -> Notification:
    record = unseal(entry)
    action = record.header.action
    headline = f"An alert was raised on `{action}`." if action else "An alert was raised."
    text = "The alert's text is no longer kept." if entry.dropped else record.body.message
    return Notification.of(entry, "alert", headline, Tone.BAD, details=(text,))


def _topic_of(header: Header) -> Topic | None:
    if header.kind is Kind.ALERT:
        return Topic.ALERTS
    if header.kind in holds.KINDS:
        return Topic.HOLDS
    return Topic.REVIEWS if reviews.is_about_review(header) else None
