"""What a session's own records say of it."""

from dataclasses import dataclass
from typing import Any

from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.domain.commands import USER_MESSAGE

_USER_MESSAGE = ("event", USER_MESSAGE)


@dataclass(frozen=True)
class SessionHistory:
    # The session's own records up to some moment. The first opened it.
    records: list[AuditRecord]

    @property
    def opening(self) -> dict[str, Any]:
        """Its `subject` and `attributes`, where it had them and the body is still there."""
        return dict(self.records[0].body.get("command", {}))

    @property
    def holds(self) -> list[AuditRecord]:
        """The record of each hold that arose in the session and is not lifted."""
        latest = {r.body["hold"]["hold_id"]: r for r in self.records if "hold" in r.body}
        return [record for record in latest.values() if record.kind == "hold"]

    @property
    def pending(self) -> list[AuditRecord]:
        """The record of each grant or review that is open."""
        latest = {record.decision_id: record for record in self.records if record.turns}
        return [record for record in latest.values() if record.opens]

    @property
    def waits_for_answer(self) -> bool:
        answered = {record.decision_id for record in self.records if record.kind == "review"}
        return any(r.opens == "review" and r.decision_id not in answered for r in self.pending)

    @property
    def closed(self) -> bool:
        return any(record.kind == "session_closed" for record in self.records)


def since_removal(records: list[AuditRecord]) -> list[AuditRecord]:
    """Of one session id's records, those after the last session that had it was removed."""
    removed = max((record.number for record in records if record.kind == "erasure"), default=0)
    return [record for record in records if record.number > removed]


def last_user_message(records: list[AuditRecord]) -> AuditRecord | None:
    return next((r for r in reversed(records) if (r.kind, r.action) == _USER_MESSAGE), None)
