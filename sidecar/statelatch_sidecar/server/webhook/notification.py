"""A notification: one thing that people are told, before it takes the form of a request."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from statelatch_sidecar.domain.record import Header
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.store import Entry


class Topic(StrEnum):
    """What a notification is about. An operator chooses which are sent."""

    ALERTS = "alerts"
    REVIEWS = "reviews"
    HOLDS = "holds"


class Tone(StrEnum):
    """What kind of news a notification is. Each value is its colour in a chat."""

    BAD = "danger"
    WAITING = "warning"
    GOOD = "good"
    OVER = "#8a8f98"


@dataclass(frozen=True)
class Notification:
    """The content of one request. Only `details` may hold words from a model, a user or a tool."""

    # The request's `type`, after `statelatch.`.
    type: str
    # The same on every attempt, from every sidecar.
    id: bytes
    time_us: int
    # The record that it is about, and that record's number.
    header: Header
    number: int
    # The sidecar's own sentences, with the policy's names in backticks.
    headline: str
    tone: Tone
    # The id of the review's or the hold's card in the console. Empty when there is none.
    card_id: str = ""
    # A line each, masked.
    details: tuple[str, ...] = ()
    # The members of the request's `data` that only this type has.
    data: Mapping[str, Json] = field(default_factory=dict)

    @classmethod
    def of(cls, entry: Entry, type_: str, headline: str, tone: Tone, **more: Any) -> Self:
        """Return a notification about a record, whose hash is the default `id`."""
        header, id_ = unseal(entry).header, more.pop("id", entry.hash)
        return cls(type_, id_, header.time_us, header, entry.number, headline, tone, **more)
