"""Places in the ledger: as the text that a subscriber keeps, and by time."""

import base64
from typing import Annotated

import msgspec

from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Retention
from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.store import GENESIS, Damaged, Place, Reader, Tip

_Chain = Annotated[int, msgspec.Meta(ge=1, le=1000)]
_Sequence = Annotated[int, msgspec.Meta(ge=1, le=1 << 62)]


class _Cursor(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    tips: Annotated[dict[_Chain, tuple[_Sequence, bytes]], msgspec.Meta(max_length=1000)]
    # How many records retention had passed when the reading began. None reads on regardless.
    dropped_count: int | None


def to_cursor(place: Place, retention: Retention | None = None) -> str:
    count = dropped_total(retention) if retention else None
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(_Cursor(dict(place), count))).decode()


async def from_cursor(reader: Reader, text: str, retention: Retention | None = None) -> Place:
    """Return a cursor's place.

    Given `retention`, fail if bodies are gone that its holder has yet to read.
    """
    if not text:
        return {}
    try:
        cursor = msgspec.msgpack.decode(base64.urlsafe_b64decode(text), type=_Cursor)
    except (ValueError, RecursionError):
        message = "the cursor is not one that Statelatch gave; send it unchanged, or send none"
        raise CallError(Cause.INVALID_REQUEST, message) from None
    place = {chain: Tip._make(tip) for chain, tip in cursor.tips.items()}
    await require_present(reader, place)
    if retention:
        require_kept(place, cursor.dropped_count, retention)
    return place


def dropped_total(retention: Retention) -> int:
    """Return how many records retention has passed, in all chains."""
    return sum(retention.dropped.values())


def require_kept(place: Place, dropped_count: int | None, retention: Retention) -> None:
    """Fail if retention has moved on since `dropped_count`, and is now ahead of a place."""
    behind = (place.get(c, GENESIS).sequence < last for c, last in retention.dropped.items())
    if dropped_count not in (None, dropped_total(retention)) and any(behind):
        message = "records after the cursor have lost their bodies to retention"
        advice = "take those from the archives, then start again with no cursor"
        raise CallError(Cause.CURSOR_EXPIRED, f"{message}: {advice}")


async def require_present(reader: Reader, place: Place) -> None:
    """Fail unless the ledger has a place's records, with the same hashes."""
    for chain, sequence in await reader.lacks(place):
        message = f"this ledger does not have the cursor's record {sequence} of chain {chain}"
        advice = "it is another ledger, or was restored or changed; verify it, then start afresh"
        raise CallError(Cause.LEDGER_DIVERGED, f"{message}: {advice}")


async def place_before(reader: Reader, time_us: int) -> Place:
    """Return the place just before a time.

    If a clock stepped back across that time, the place may be before either crossing.
    """
    place = {}
    for chain, tip in (await reader.tips()).items():
        earlier, later = 0, tip.sequence + 1
        while later - earlier > 1:
            middle = (earlier + later) // 2
            found = await reader.entries_at([Position(chain, middle)])
            if not found:
                raise Damaged(f"chain {chain} is damaged: it lacks record {middle}")
            if unseal(found[0]).header.time_us < time_us:
                earlier, place[chain] = middle, found[0].tip
            else:
                later = middle
    return place
