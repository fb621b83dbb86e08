"""What `show` prints for a session: its state at one moment, as lines or as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from msgspec import to_builtins

from statelatch.v1.audit_service_pb2 import Moment
from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.audit_client.cells import WrittenCell
from statelatch_sidecar.audit_client.changes import CellChange
from statelatch_sidecar.audit_client.records import AuditRecord, timestamp
from statelatch_sidecar.audit_client.sessions import SessionHistory, since_removal
from statelatch_sidecar.cli.auditing import timeline
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.ledger import Ledger
from statelatch_sidecar.cli.text import heading, labelled, printable, section
from statelatch_sidecar.domain.formatting import literal

_LATEST_RECORDS = 10


@dataclass(frozen=True)
class SessionReport(SessionHistory):
    """A session's records and the values of its entities, up to one moment."""

    # The last record by then that concerns the session, which may be another's shared write.
    number: int
    values: list[CellChange]
    # The fields whose values no rule believes, as `entity.field`.
    unknown: list[str]

    @classmethod
    async def read(cls, ledger: Ledger, session_id: str, at: Moment | None) -> Self:
        await ledger.require(at)
        wanted = RecordFilter(session_id=session_id, include_shared=True)
        own, number = [], 0
        async for record in ledger.records(wanted):
            if record.session_id == session_id:
                own.append(record)
            if _is_at_or_before(record, at):
                number = record.number
        own = present_session(session_id, own)
        if number < own[0].number:
            opened = f"record {own[0].number}, {own[0].time}"
            raise Stop(printable(f"`{session_id}` was not open yet; it opened at {opened}"))
        # Asked for by number, so that the entities fit the records while the session goes on.
        diff = await ledger.diff(session_id, None, Moment(number=number))
        values = [cell.change for cell in WrittenCell.all_in(diff) if cell.change.new is not None]
        by_then = [record for record in own if record.number <= number]
        return cls(by_then, number, values, sorted(set(diff.unknown_fields)))

    def as_json(self) -> dict[str, Any]:
        first, last = self.records[0], self.records[-1]
        opening = self.opening
        entities: dict[str, Any] = {}
        for cell in self.values:
            entity = entities.setdefault(cell.entity, {"shared_key": cell.shared_key, "value": {}})
            if cell.key is None:
                entity["value"][cell.field] = cell.new
            else:
                entity["value"].setdefault(cell.field, {})[cell.key] = cell.new
        return {
            "session_id": first.session_id,
            "number": self.number,
            "subject": opening and opening.subject,
            "attributes": opening and opening.attributes,
            "state": last.state_after,
            "labels": self.labels,
            "fingerprint": last.fingerprint_after,
            "closed": self.closed,
            "policy_version": last.policy_version,
            "create_time": first.time,
            "last_active_time": last.time,
            "holds": [to_builtins(record.body.hold) for record in self.holds],
            "open_decision_ids": [record.decision_id for record in self.pending],
            "entities": entities,
            "unknown_fields": self.unknown,
        }

    def lines(self) -> Iterator[str]:
        first, last = self.records[0], self.records[-1]
        opening = self.opening
        yield heading(f"Session {first.session_id}, after record {self.number}")
        yield from labelled(
            subject=opening.subject if opening else "(dropped; see `statelatch sessions`)",
            attributes=literal(opening.attributes) if opening and opening.attributes else "",
            state=last.state_after + ", held" * bool(self.holds) + ", closed" * self.closed,
            labels=[f"{label}, from {action}" for label, action in (self.labels or {}).items()],
            fingerprint=last.fingerprint_after,
            policy=last.policy_version,
            opened=first.short_time,
            last_active=last.short_time,
        )
        yield from section("Holds", timeline.lines(self.holds))
        yield from section("Open grants and reviews", timeline.lines(self.pending_with_approvals))
        yield from section("Entities", self._entities())
        latest = self.records[-_LATEST_RECORDS:]
        title = f"Its records (the last {len(latest)} of {len(self.records):,})"
        yield from section(title, timeline.lines(latest))

    def _entities(self) -> Iterator[str]:
        for cell in self.values:
            shared = f"  (shared by {cell.shared_key})" if cell.shared_key else ""
            yield printable(f"  {cell.path} = {literal(cell.new)}{shared}")
        for path in self.unknown:
            yield printable(f"  {path} is unknown until it is written again")


def present_session(session_id: str, records: list[AuditRecord]) -> list[AuditRecord]:
    """Return an id's records since its session opened. Raises `Stop` if there is no session now."""
    if not records:
        advice = "`statelatch search` finds an id by its start"
        raise Stop(printable(f"the ledger has nothing under the id `{session_id}`; {advice}"))
    if (last := records[-1]).kind == "erasure":
        how = "was erased" if last.source == "person" else "expired"
        problem = f"session `{session_id}` {how} in record {last.number}"
        advice = "`statelatch export --session` prints the headers that remain"
        raise Stop(printable(f"{problem}; {advice}"))
    return since_removal(records)


def _is_at_or_before(record: AuditRecord, at: Moment | None) -> bool:
    if at is None:
        return True
    if at.HasField("time"):
        return record.time <= timestamp(at.time)
    return record.number <= at.number
