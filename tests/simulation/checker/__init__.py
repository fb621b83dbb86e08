"""Holds a history against the design's nine promises.

It uses the standard library alone, and reads only JSON: what the actors sent and were told, and the
ledger's bytes as a second connection found them after each commit.
"""

from tests.simulation.checker.ledger import Ledger
from tests.simulation.checker.promises import FAIL_CLOSED, Breach, require
from tests.simulation.checker.replies import Replies
from tests.simulation.checker.sessions import Sessions
from tests.simulation.checker.streams import Streams


def check(history, seen):
    """Raises the first `Breach`. It counts in `seen` the cases that came up."""
    ledger = Ledger()
    sessions = Sessions(ledger, seen)
    replies, streams = Replies(ledger, sessions, seen), Streams(ledger, seen)

    def commit(event):
        for records in ledger.commit(event):
            sessions.follow(records)

    def rest(event):
        sessions.rest()
        streams.rest(event)

    def fault(event):
        require(False, FAIL_CLOSED, f"the sidecar met a fault of its own: {event['message']}")

    readers = {
        "request": ledger.request,
        "commit": commit,
        "reply": replies.reply,
        "watch": streams.watch,
        "page": streams.page,
        "cut": streams.cut,
        "fault": fault,
        "rest": rest,
        "kept": ledger.kept,
    }
    for line, event in enumerate(history, 1):
        try:
            readers[event["kind"]](event)
        except Breach as breach:
            breach.place = f"line {line} of the history, with {len(ledger.hashes)} records"
            raise
