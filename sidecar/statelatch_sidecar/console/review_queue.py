"""Reviews and holds as one queue, oldest first, out of the sidecar's two paged lists."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from statelatch.v1.review_service_pb2 import (
    GetHoldRequest,
    GetReviewRequest,
    HeldSession,
    ListHoldsRequest,
    ListReviewsRequest,
    Review,
)
from statelatch_sidecar.console.sidecar_client import BodyDropped, RequestRefused, SidecarClient

PAGE_ITEMS = 20


class QueueCursor(NamedTuple):
    """Where a page starts: after one item, which each list reaches from its own page token."""

    after: str = ""
    reviews: str = ""
    holds: str = ""


class QueueFilter(NamedTuple):
    """Which items to list, as the page's address says. An empty member lets any pass."""

    session: str = ""
    subject: str = ""
    action: str = ""
    mine: str = ""


class QueueItem(NamedTuple):
    """One review or one hold."""

    # Sorts as the sidecar's lists do: by time, then by id.
    order: str
    key: str
    action: str
    review: Review | None = None
    held: HeldSession | None = None

    @classmethod
    def of(cls, item: Review | HeldSession) -> "QueueItem":
        if isinstance(item, Review):
            time, key, review, held = item.create_time, item.decision_id, item, None
        else:
            time, key, review, held = item.hold.create_time, item.hold.hold_id, None, item
        return cls(f"{time.ToMicroseconds():018}-{key}", key, item.action, review, held)


@dataclass(frozen=True)
class ReviewQueue:
    """One page of the queue."""

    items: list[QueueItem]
    next: QueueCursor | None
    # On all pages.
    total: int
    agent_paused: bool


class _ListPart(NamedTuple):
    """What was read of one of the sidecar's two lists."""

    # Each with the token of the page that it came on.
    items: list[tuple[QueueItem, str]]
    last_page: Any
    last_token: str

    def token_after(self, order: str) -> str:
        """Return the token of the page that has the first item after this `order`."""
        return next((token for item, token in self.items if item.order > order), self.last_token)


async def read_item(sidecar: SidecarClient, key: str) -> QueueItem:
    """Return one review or hold, whether or not it still waits. Only a hold's id has a `-`."""
    try:
        if "-" in key:
            found = (await sidecar.call("GetHold", GetHoldRequest(hold_id=key))).held
        else:
            found = (await sidecar.call("GetReview", GetReviewRequest(decision_id=key))).review
    except BodyDropped:
        # A page that is open lets go only of a card that is not found.
        message = "this card has been erased, or removed by retention"
        raise RequestRefused(message, "DECISION_NOT_FOUND") from None
    return QueueItem.of(found)


async def read_queue(
    sidecar: SidecarClient, cursor: QueueCursor, wanted: QueueFilter
) -> ReviewQueue:
    async def listed(rpc: str, request: Any, member: str) -> _ListPart:
        request.session_id, request.page_size = wanted.session, PAGE_ITEMS + 1
        # People type an action as its card words it.
        request.subject, request.action = wanted.subject.strip(), "_".join(wanted.action.split())
        found: list[tuple[QueueItem, str]] = []
        while True:
            page, token = await sidecar.call(rpc, request), request.page_token
            items = map(QueueItem.of, getattr(page, member))
            found += ((item, token) for item in items if item.order > cursor.after)
            if len(found) > PAGE_ITEMS or not page.next_page_token:
                return _ListPart(found, page, token)
            request.page_token = page.next_page_token

    # Any reviewer may release any hold, so every hold waits for the person.
    asked = ListReviewsRequest(page_token=cursor.reviews, waiting_for_me=bool(wanted.mine))
    reviews = await listed("ListReviews", asked, "reviews")
    holds = await listed("ListHolds", ListHoldsRequest(page_token=cursor.holds), "holds")
    merged = sorted((item for item, _ in reviews.items + holds.items), key=lambda item: item.order)
    following = None
    if len(merged) > PAGE_ITEMS:
        last = merged[PAGE_ITEMS - 1].order
        following = QueueCursor(last, reviews.token_after(last), holds.token_after(last))
    total = reviews.last_page.total_size + holds.last_page.total_size
    return ReviewQueue(merged[:PAGE_ITEMS], following, total, holds.last_page.agent_paused)
