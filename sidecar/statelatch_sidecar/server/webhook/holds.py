"""The notifications of a hold's start and of its end."""

from functools import partial

from statelatch_sidecar.domain.record import SIDECAR, Kind, Source
from statelatch_sidecar.ledger import pages
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.store import Entry, Reader, Selection, extent_of
from statelatch_sidecar.server.webhook.notification import Notification, Tone

KINDS = frozenset([Kind.HOLD, Kind.RELEASE, Kind.ERASURE])


async def of_record(reader: Reader, entry: Entry) -> Notification | None:
    """Return the notification for a record of one of `KINDS`, if it has one."""
    record = unseal(entry)
    header, hold = record.header, None if entry.dropped else record.body.hold
    hold_id = hold.hold_id if hold else ""
    data = {"hold_id": hold_id, "cause": hold.cause if hold else ""}
    after = f" after `{header.action}`" if header.action else ""
    about = partial(
        Notification.of, entry, card_id=hold_id, details=(hold.message,) if hold else ()
    )

    def ended(headline: str, tone: Tone, outcome: str, actor: str = "") -> Notification:
        return about("hold.ended", headline, tone, data=data | {"outcome": outcome, "actor": actor})

    match header.kind:
        # A hold loses its body only once it is over.
        case Kind.HOLD if hold:
            headline = f"A session is held{after}, until a reviewer releases it."
            return about("hold.opened", headline, Tone.WAITING, data=data)
        case Kind.RELEASE if header.source is Source.PERSON:
            headline = f"The hold{after} was released by `{header.actor}`."
            return ended(headline, Tone.GOOD, "released", header.actor)
        case Kind.RELEASE:
            headline = f"The hold{after} ended, because a late report settled the outcome."
            return ended(headline, Tone.OVER, "reported")
        # The sidecar's own erasures are expiries, and a held session does not expire.
        case Kind.ERASURE if header.actor != SIDECAR and await _was_held(reader, entry):
            return ended("A held session was erased, so it needs no release.", Tone.OVER, "erased")
    return None


async def _was_held(reader: Reader, erasure: Entry) -> bool:
    """Return whether an erased session still had a hold, from the kinds of its records."""
    held, session = 0, Selection(erasure.session_id or "")
    async for entries in pages.batches(reader, {}, extent_of(await reader.tips()), session):
        for entry in entries:
            if entry.position == erasure.position:
                return held > 0
            held += (entry.kind == Kind.HOLD) - (entry.kind == Kind.RELEASE)
            if entry.kind == Kind.ERASURE:
                # The id was then used again, for a new session.
                held = 0
    return False
