"""What a person and a timer can find in the store: the rows that the records write."""

from collections import defaultdict

from statelatch_sidecar.domain.state import State
from statelatch_sidecar.ledger.rows import key_of, rows_of


class Queues:
    def __init__(self):
        self._state = State()
        # The ids that wait, by queue and session.
        self.waiting = defaultdict(set)
        self.due_us = {}

    def apply(self, record):
        session_id = record.header.session_id
        before = self._state.session(session_id)
        self._state.apply(record)
        for row in rows_of(record, before, self._state):
            kind, *name = key_of(row.owner)
            if kind == "queue":
                ids, id_ = self.waiting[name[0], session_id], row.part.split()[1]
                (ids.remove if row.value is None else ids.add)(id_)
            elif row.part == "status":
                self.due_us[session_id] = row.due_us
