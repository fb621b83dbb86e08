"""One decision, with what led to it and all that followed."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.audit_client.bodies import FactView
from statelatch_sidecar.audit_client.cells import WrittenCell
from statelatch_sidecar.audit_client.reader import LedgerReader, PastRetention
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.audit_client.rule_values import RuleValues, read_rule_values
from statelatch_sidecar.domain.approvals import describe_missing
from statelatch_sidecar.domain.formatting import literal
from statelatch_sidecar.domain.values import Json

# How many earlier records, and how many entries of each map, a history keeps by default.
HISTORY_LIMIT = 20


class FieldRead(NamedTuple):
    """A field that a decision read, as it was then. A field that nothing wrote has no cells."""

    cells: list[WrittenCell]
    # How many more entries the map had.
    omitted: int


class EarlierRecords(NamedTuple):
    """The end of a session's records before a decision."""

    latest: list[AuditRecord]
    # How many came before `latest`.
    omitted: int = 0
    # The user's last message, which may be among the omitted records.
    user_message: AuditRecord | None = None


@dataclass(frozen=True)
class DecisionHistory:
    """A decision's own records, the fields that it read, and its session's earlier records."""

    record: AuditRecord
    followed: list[AuditRecord]
    earlier: EarlierRecords
    # By `entity.field`. A shared entity with more writes than the reader allows is left out.
    reads: dict[str, FieldRead] = field(default_factory=dict)
    # Retention or an erasure has removed the values that the decision read.
    reads_lost: bool = False
    rule_values: RuleValues = field(default_factory=dict)

    @classmethod
    async def read(
        cls, ledger: LedgerReader, records: list[AuditRecord], limit: int | None = HISTORY_LIMIT
    ) -> Self:
        """Read the history of the decision that `records` belong to. None is no limit."""
        record, *followed = records
        if not record.session_id or record.body_dropped:
            return cls(record, followed, EarlierRecords([]), reads_lost=record.body_dropped)
        earlier = await _earlier_records(ledger, record, limit)
        rule_values = await read_rule_values(ledger, records)
        try:
            # The state just after the record would include what the decision itself reserved.
            before = await ledger.session_before(record)
        except PastRetention:
            return cls(record, followed, earlier, reads_lost=True, rule_values=rule_values)
        cells, decision = list(WrittenCell.all_in(before)), record.body.decision
        keys = set(_as_keys(decision.params))
        reads = {
            name: _most_relevant([c for c in cells if c.change.belongs_to(name)], keys, limit)
            for name in decision.reads
            if name.partition(".")[0] not in before.busy_entities
        }
        return cls(record, followed, earlier, reads, rule_values=rule_values)

    @property
    def lets(self) -> tuple[FactView, ...]:
        terms = self.record.body.review or self.record.body.grant
        return terms.lets if terms else ()

    @property
    def standing(self) -> str:
        """A sentence on what the decision still has open. Empty if it has nothing."""
        steps = [r.progress for r in (self.record, *self.followed) if r.progress]
        if self.still_open != "review" or not steps:
            return self.still_open and f"Its {self.still_open} is still open."
        if missing := describe_missing(steps[-1].tallies):
            return f"Its review is still open, and waits for {missing}."
        return "Its review is approved, and waits for the host to claim the grant."

    @property
    def still_open(self) -> str:
        """What the decision still has open: `grant`, `review` or ""."""
        steps = [record for record in (self.record, *self.followed) if record.opens_or_ends]
        return steps[-1].opens if steps else ""


async def _earlier_records(
    ledger: LedgerReader, decision: AuditRecord, limit: int | None
) -> EarlierRecords:
    latest, total, user_message = deque[AuditRecord](maxlen=limit), 0, None
    async for record in ledger.records(RecordFilter(session_id=decision.session_id)):
        if record.number >= decision.number:
            break
        if record.kind == "erasure":
            # The records so far were those of a removed session with the same id.
            latest, total, user_message = deque(maxlen=limit), 0, None
            continue
        latest.append(record)
        total += 1
        if record.is_user_message:
            user_message = record
    return EarlierRecords(list(latest), total - len(latest), user_message)


def _most_relevant(cells: list[WrittenCell], keys: set[str], limit: int | None) -> FieldRead:
    """Keep the entries whose keys the call names, and then those that were written last.

    The ledger does not say which entries a rule read, but a rule nearly always looks up a param.
    """
    ranked = sorted(cells, key=lambda cell: (cell.change.key not in keys, -cell.record.number))
    kept = {cell.change.path for cell in ranked[:limit]}
    return FieldRead([cell for cell in cells if cell.change.path in kept], len(cells) - len(kept))


def _as_keys(value: Json) -> Iterator[str]:
    """Yield each name and scalar within a value, spelt as the key of a map would be."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for element in value:
            yield from _as_keys(element)
    else:
        yield value if isinstance(value, str) else literal(value)
