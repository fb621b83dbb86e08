"""A ledger as the commands that wrote it, and what two policies make of each."""

from collections.abc import AsyncIterator

from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.values import ALL_SECRET, masked
from statelatch_sidecar.ledger.pages import Filter, read_page
from statelatch_sidecar.ledger.store import GENESIS, Reader
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.workbench.comparing.pairs import Pair, shown_params
from statelatch_sidecar.workbench.comparing.rerun import Rerun, side_of


class History:
    """Is shown the records of each command in turn. With no old policy, they are the baseline."""

    def __init__(self, old: Policy | None, new: Policy) -> None:
        self._old = Rerun(old) if old else None
        self._new = Rerun(new)
        self._state_moves = new.state_moves
        self._has_secrets = (bool(old and old.has_secrets), new.has_secrets)

    def pair(self, records: list[Record]) -> Pair:
        first, recorded = records[0].header, side_of(records)
        before = self._old.run(records) if self._old else recorded
        after = self._new.run(records)
        params = shown_params(recorded, before, after)
        # A policy that gave no decision has not said which params it keeps secret.
        sides = zip(self._has_secrets, (before, after), strict=True)
        if any(has_secrets and side.decision is None for has_secrets, side in sides):
            params = masked(params, ALL_SECRET)
        return Pair(
            first.session_id,
            first.kind,
            first.sequence,
            first.decision_id or None,
            first.action,
            params,
            before.renamed(self._state_moves),
            after,
        )


async def by_command(reader: Reader) -> AsyncIterator[list[Record]]:
    """Each command's records. It stops at the tip that it found, however busy the sidecar is."""
    last, end = (await reader.tip()).sequence, GENESIS
    records: list[Record] = []
    while end.sequence < last:
        page = await read_page(reader, end, Filter())
        end = page.end
        for entry, record in page.records:
            if entry.sequence > last:
                break
            if record.body.command:
                if records:
                    yield records
                records = [record]
            elif records and not record.body.policy:
                records.append(record)
    if records:
        yield records
