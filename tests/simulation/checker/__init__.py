"""Holds a history against the design's nine promises.

It uses the standard library alone, and reads only JSON: what the actors sent and were told, and the
ledger's bytes as a second connection found them after each commit.
"""

from tests.simulation.checker.ledger import Ledger
from tests.simulation.checker.replies import Replies
from tests.simulation.checker.sessions import Sessions
from tests.simulation.checker.streams import Streams


class Checker:
    def __init__(self, seen):
        """It counts in `seen` the cases that come up."""
        ledger = self._ledger = Ledger()
        self._sessions, self._streams = Sessions(ledger, seen), Streams(ledger, seen)
        self._readers = {
            "request": ledger.request,
            "commit": self._commit,
            "reply": Replies(ledger, self._sessions, seen).reply,
            "watch": self._streams.watch,
            "page": self._streams.page,
            "cut": self._streams.cut,
            "rest": self._rest,
            "kept": ledger.kept,
        }

    def read(self, event):
        """The next event of the history. Raises `Breach`."""
        self._readers[event["kind"]](event)

    def _commit(self, event):
        for records in self._ledger.commit(event):
            self._sessions.follow(records)

    def _rest(self, event):
        self._sessions.rest()
        self._streams.rest(event)
