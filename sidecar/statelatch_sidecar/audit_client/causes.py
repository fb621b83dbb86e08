"""What led to a write: the user's last message, and the records of the call or the event."""

from statelatch.v1.record_pb2 import RECORD_KIND_ERASURE, RECORD_KIND_EVENT, RecordFilter
from statelatch_sidecar.audit_client.reader import LedgerReader
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.audit_client.sessions import since_removal


class Causes:
    """Finds the causes of writes, and reads each session's events only once."""

    def __init__(self, ledger: LedgerReader) -> None:
        self._ledger = ledger
        self._events: dict[str, list[AuditRecord]] = {}

    async def of(self, write: AuditRecord) -> list[AuditRecord]:
        """Return the records that led to a write, in their order. The write is the last."""
        if not write.decision_id:
            return [write]
        of_decision = self._ledger.records(RecordFilter(decision_id=write.decision_id))
        causes = [record async for record in of_decision if record.number <= write.number]
        if not follows_user(causes[0]):
            return causes
        earlier = [
            r for r in await self._events_of(write.session_id) if r.number < causes[0].number
        ]
        messages = [record for record in since_removal(earlier) if record.is_user_message]
        return messages[-1:] + causes

    async def _events_of(self, session_id: str) -> list[AuditRecord]:
        if session_id not in self._events:
            kinds = [RECORD_KIND_EVENT, RECORD_KIND_ERASURE]
            events = self._ledger.records(RecordFilter(session_id=session_id, kinds=kinds))
            self._events[session_id] = [record async for record in events]
        return self._events[session_id]


def follows_user(record: AuditRecord) -> bool:
    """Return whether a record is a call or an event, which the user's last message may explain."""
    return record.kind in ("decision", "event") and not record.is_user_message
