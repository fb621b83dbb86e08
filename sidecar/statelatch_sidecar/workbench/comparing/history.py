"""A ledger as the commands that wrote it, and what two policies make of each."""

from collections import deque
from collections.abc import AsyncIterator

from statelatch_sidecar.domain.record import UNCOMMANDED, Kind, Record
from statelatch_sidecar.domain.values import ALL_SECRET, masked
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.store import Reader, extent_of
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

    def pair(self, number: int, records: list[Record]) -> Pair:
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
            number,
            first.decision_id or None,
            first.action,
            params,
            before.renamed(self._state_moves),
            after,
        )


async def by_command(reader: Reader) -> AsyncIterator[tuple[int, list[Record]]]:
    """The number of each command's first record, and all its records, oldest first.

    It stops at the tips that it found, however busy the sidecars are. A session that has lost a
    body cannot be run again, and is left out.
    """
    waiting: deque[tuple[int, list[Record]]] = deque()
    # A command's records follow each other in one chain, while other chains go on.
    latest: dict[int, list[Record]] = {}
    incomplete: set[str | None] = set()
    tips = extent_of(await reader.tips())
    async for entries in batches(reader, {}, tips):
        for entry in entries:
            record = unseal(entry)
            if entry.kind == Kind.ERASURE:
                incomplete.discard(entry.session_id)
            elif entry.dropped and entry.session_id:
                incomplete.add(entry.session_id)
            if entry.dropped or entry.session_id in incomplete or entry.kind in UNCOMMANDED:
                latest.pop(entry.chain, None)
            elif record.body.command:
                latest[entry.chain] = [record]
                waiting.append((entry.number, latest[entry.chain]))
            elif entry.chain in latest:
                latest[entry.chain].append(record)
            if entry.sequence == tips[entry.chain]:
                latest.pop(entry.chain, None)
        while waiting and waiting[0][1] is not latest.get(waiting[0][1][0].header.chain):
            yield waiting.popleft()
