"""One decision, with all that led to it and all that followed."""

from dataclasses import dataclass
from typing import Any, Self

from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.audit_client.cells import WrittenCell
from statelatch_sidecar.audit_client.reader import LedgerReader, PastRetention
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.audit_client.sessions import since_removal


@dataclass(frozen=True)
class DecisionHistory:
    record: AuditRecord
    earlier: list[AuditRecord]
    # By each name that it read, the cells as it found them. One that nothing had written has none.
    # A name is left out if the reader's bound on shared writes keeps its past from being known.
    reads: dict[str, list[WrittenCell]]
    followed: list[AuditRecord]
    # Retention or an erasure has taken what would show them.
    reads_lost: bool = False

    @classmethod
    async def read(cls, ledger: LedgerReader, records: list[AuditRecord]) -> Self:
        """From the records that carry the decision's id."""
        record, *followed = records
        if not record.session_id or record.body_dropped:
            return cls(record, [], {}, followed, reads_lost=record.body_dropped)
        earlier = []
        async for found in ledger.records(RecordFilter(session_id=record.session_id)):
            if found.number >= record.number:
                break
            earlier.append(found)
        earlier = since_removal(earlier)
        # The decision's own record already holds what it reserved.
        try:
            before = await ledger.before(record)
        except PastRetention:
            return cls(record, earlier, {}, followed, reads_lost=True)
        cells = list(WrittenCell.all_in(before))
        reads = {
            name: [cell for cell in cells if cell.change.within(name)]
            for name in record.body["decision"].get("reads", ())
            if name.partition(".")[0] not in before.busy_entities
        }
        return cls(record, earlier, reads, followed)

    @property
    def lets(self) -> list[dict[str, Any]]:
        body = self.record.body
        return list((body.get("review") or body.get("grant") or {}).get("lets", ()))

    @property
    def still_open(self) -> str:
        """`grant`, `review` or nothing."""
        turns = [record for record in (self.record, *self.followed) if record.turns]
        return turns[-1].opens if turns else ""
