"""What people are told of an alert."""

from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.store import Entry
from statelatch_sidecar.server.webhook.notification import Notification, Tone


def of_record(entry: Entry) -> Notification:
    record = unseal(entry)
    header = record.header
    return Notification(
        "alert",
        entry.hash,
        header.time_us,
        header,
        entry.number,
        f"An alert was raised on `{header.action}`." if header.action else "An alert was raised.",
        Tone.BAD,
        details=("The alert's text is no longer kept." if entry.dropped else record.body.message,),
    )
