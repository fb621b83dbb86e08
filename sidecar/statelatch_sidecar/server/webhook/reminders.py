"""When each waiting review is due its reminder.

The schedule is only in memory. Whichever sidecar starts to send makes it again from the store.
"""

from bisect import bisect_left
from typing import NamedTuple, Self

from statelatch_sidecar.domain.decision import Review
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.loading import queued
from statelatch_sidecar.ledger.pages import PAGE_RECORDS
from statelatch_sidecar.ledger.rows import Queue
from statelatch_sidecar.ledger.store import Damaged, Reader
from statelatch_sidecar.runtime.faults import log


class Reminder(NamedTuple):
    """A review's reminder. They are sent in sorted order, so the last marks the progress."""

    due_us: int
    decision_id: str

    @classmethod
    def of(cls, decision_id: str, review: Review) -> Self:
        """Return the reminder, due when a quarter of the time is left. No edit moves it."""
        return cls(review.expire_us - (review.expire_us - review.time_us) // 4, decision_id)


class Schedule:
    """The reminders that are still to be sent."""

    def __init__(self) -> None:
        self._sorted: list[Reminder] = []
        self._by_id: dict[str, Reminder] = {}

    @property
    def first(self) -> Reminder | None:
        return self._sorted[0] if self._sorted else None

    def add(self, reminder: Reminder) -> None:
        self.discard(reminder.decision_id)
        self._by_id[reminder.decision_id] = reminder
        self._sorted.insert(bisect_left(self._sorted, reminder), reminder)

    def discard(self, decision_id: str) -> None:
        if reminder := self._by_id.pop(decision_id, None):
            del self._sorted[bisect_left(self._sorted, reminder)]

    async def load(self, reader: Reader, after: Reminder | None) -> None:
        """Add the reminders of the reviews that wait, except those up to `after`."""
        place = ""
        while waiting := await queued(reader, Queue.REVIEWS, place, PAGE_RECORDS):
            place = waiting[-1][0]
            for entry in await reader.entries_of_decisions([id_ for _, id_ in waiting]):
                try:
                    review = unseal(entry).body.review if entry.kind == Kind.DECISION else None
                except Damaged as error:
                    log.error("a review gets no reminder: %s", error)
                    continue
                reminder = review and Reminder.of(entry.decision_id or "", review)
                if reminder and (after is None or reminder > after):
                    self.add(reminder)
