"""What a session's own records say of it."""

from dataclasses import dataclass

from statelatch_sidecar.audit_client.bodies import CommandView
from statelatch_sidecar.audit_client.records import AuditRecord


@dataclass(frozen=True)
class SessionHistory:
    """A session's own records, from its opening up to some moment."""

    records: list[AuditRecord]

    @property
    def opening(self) -> CommandView | None:
        """The command that opened the session, or None if its body was dropped."""
        first = self.records[0]
        return None if first.body_dropped else first.body.command

    @property
    def labels(self) -> dict[str, str] | None:
        """Each label with the action that brought it, or None if the last body was dropped."""
        last = self.records[-1]
        return None if last.body_dropped else last.body.labels

    @property
    def holds(self) -> list[AuditRecord]:
        """The record of each hold that arose in the session and is not lifted."""
        latest = {r.body.hold.hold_id: r for r in self.records if r.body.hold}
        return [record for record in latest.values() if record.kind == "hold"]

    @property
    def pending(self) -> list[AuditRecord]:
        """The record of each grant or review that is open."""
        latest = {record.decision_id: record for record in self.records if record.opens_or_ends}
        return [record for record in latest.values() if record.opens]

    @property
    def waits_for_answer(self) -> bool:
        reviews = (record for record in self.pending if record.opens == "review")
        progress = {r.decision_id: r.progress for r in self.records if r.progress}
        return not all((p := progress.get(r.decision_id)) and p.is_complete for r in reviews)

    @property
    def pending_with_approvals(self) -> list[AuditRecord]:
        """The record of each grant or review that is open, then its approvals since."""
        return [
            record
            for opening in self.pending
            for record in self.records
            if record.decision_id == opening.decision_id
            and (record is opening or (record.is_approval and record.number > opening.number))
        ]

    @property
    def closed(self) -> bool:
        return any(record.kind == "session_closed" for record in self.records)


def since_removal(records: list[AuditRecord]) -> list[AuditRecord]:
    """Return the records of one session id that came after its last removal, if it had one."""
    removed = max((record.number for record in records if record.kind == "erasure"), default=0)
    return [record for record in records if record.number > removed]
