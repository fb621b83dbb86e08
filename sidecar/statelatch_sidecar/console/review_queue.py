"""Reviews and holds as one queue, oldest first, out of the sidecar's two paged lists."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from statelatch.v1.review_service_pb2 import (
    HeldSession,
    ListHoldsRequest,
    ListReviewsRequest,
    Review,
)
from statelatch_sidecar.console.sidecar_client import SidecarClient

PAGE_ITEMS = 20


class QueueCursor(NamedTuple):
    """Where a page starts: after one item, which each list reaches from its own page token."""

    after: str = ""
    reviews: str = ""
    holds: str = ""


class QueueItem(NamedTuple):
    """One review or one hold."""

    # Sorts as the sidecar's lists do: by time, then by id.
    order: str
    key: str
    review: Review | None = None
    held: HeldSession | None = None


@dataclass(frozen=True)
class ReviewQueue:
    """One page of the queue."""

    items: list[QueueItem]
    next: QueueCursor | None
    agent_paused: bool


class _ListPart(NamedTuple):
    """What was read of one of the sidecar's two lists."""

    # Each with the token of the page that it came on.
    items: list[tuple[QueueItem, str]]
    last_page: Any
    last_token: str

    def token_after(self, order: str) -> str:
        return next((token for item, token in self.items if item.order > order), self.last_token)


async def read_queue(sidecar: SidecarClient, cursor: QueueCursor, session_id: str) -> ReviewQueue:
    async def listed(
        rpc: str, request: Any, items_of: Callable[[Any], list[QueueItem]]
    ) -> _ListPart:
        request.session_id, request.page_size = session_id, PAGE_ITEMS + 1
        found: list[tuple[QueueItem, str]] = []
        while True:
            page, token = await sidecar.call(rpc, request), request.page_token
            found += ((item, token) for item in items_of(page) if item.order > cursor.after)
            if len(found) > PAGE_ITEMS or not page.next_page_token:
                return _ListPart(found, page, token)
            request.page_token = page.next_page_token

    reviews = await listed("ListReviews", ListReviewsRequest(page_token=cursor.reviews), _reviews)
    holds = await listed("ListHolds", ListHoldsRequest(page_token=cursor.holds), _holds)
    merged = sorted((item for item, _ in reviews.items + holds.items), key=lambda item: item.order)
    following = None
    if len(merged) > PAGE_ITEMS:
        last = merged[PAGE_ITEMS - 1].order
        following = QueueCursor(last, reviews.token_after(last), holds.token_after(last))
    return ReviewQueue(merged[:PAGE_ITEMS], following, holds.last_page.agent_paused)


def _reviews(page: Any) -> list[QueueItem]:
    return [
        QueueItem(*_order_and_key(r.create_time, r.decision_id), review=r) for r in page.reviews
    ]


def _holds(page: Any) -> list[QueueItem]:
    return [
        QueueItem(*_order_and_key(h.hold.create_time, h.hold.hold_id), held=h) for h in page.holds
    ]


def _order_and_key(time: Any, key: str) -> tuple[str, str]:
    return f"{time.ToMicroseconds():018}-{key}", key
