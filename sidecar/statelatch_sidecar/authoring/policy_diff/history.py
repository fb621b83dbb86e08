"""A ledger as the commands that wrote it, and what two policies make of each."""

from collections import deque
from collections.abc import AsyncIterator
from itertools import product

from statelatch_sidecar.authoring.policy_diff.pairs import Pair, shown_params
from statelatch_sidecar.authoring.policy_diff.rerun import Rerun, side_of
from statelatch_sidecar.domain.record import UNCOMMANDED, Kind, Record, Retention
from statelatch_sidecar.domain.values import ALL_SECRET, masked
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.compaction import all_base_rows, base_items
from statelatch_sidecar.ledger.loading import load_retention
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.store import Entry, Reader, extent_of
from statelatch_sidecar.policy.model import Policy


class History:
    """Runs a ledger's commands again under the new policy, and under the old one if there is one.

    With no old policy, the records are the baseline. A session that has lost a body cannot be run
    again. That session is left out, but what it really did to its subject, the agent and shared
    entities still applies, or other sessions would be judged without those effects.
    """

    def __init__(self, old: Policy | None, new: Policy) -> None:
        self._old = Rerun(old) if old else None
        self._new = Rerun(new)
        self._state_moves = new.state_moves
        self._has_secrets = (bool(old and old.has_secrets), new.has_secrets)
        self._reruns = list(filter(None, (self._old, self._new)))
        self.left_out_count = 0
        # The subject of each session that is being left out, where that is known.
        self._left_out: dict[str, str] = {}

    async def pairs(self, reader: Reader) -> AsyncIterator[Pair]:
        """A pair for each command of the ledger, oldest first."""
        retention, subjects = await self._start(reader)
        async for found in _by_command(reader):
            (first, opening), session_id = found[0], found[0][0].session_id or ""
            if first.kind == Kind.ERASURE:
                self._left_out.pop(session_id, None)
            elif first.dropped and first.kind == Kind.SESSION_OPENED:
                self._left_out[session_id] = subjects.get(session_id, "")
                self.left_out_count += 1
            fresh = [record for e, record in found if not retention.has_dropped(e.position)]
            whole = opening.body.command and len(fresh) == len(found)
            if whole and session_id not in self._left_out:
                yield self.pair(first.number, fresh)
            else:
                for rerun, record in product(self._reruns, fresh):
                    rerun.accept(record, self._left_out.get(session_id, ""))

    async def _start(self, reader: Reader) -> tuple[Retention, dict[str, str]]:
        """Load the compacted snapshot. Return the retention, and each session's subject."""
        subjects = {}
        async with reader.snapshot() as snapshot:
            async for key, value in base_items(all_base_rows(snapshot)):
                if key[0] == "session":
                    subjects[key[1]] = value.identity.subject
                else:
                    for rerun in self._reruns:
                        rerun.assume(key, value)
            return await load_retention(snapshot), subjects

    def pair(self, number: int, records: list[Record]) -> Pair:
        """Run one command, given as its records, under both policies."""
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


async def _by_command(reader: Reader) -> AsyncIterator[list[tuple[Entry, Record]]]:
    """The records of each command, oldest first. A record that has lost its body comes alone.

    Reading stops at the records that were last at the start, however busy the sidecars are.
    """
    waiting: deque[list[tuple[Entry, Record]]] = deque()
    # A command's records follow each other in one chain, while other chains go on.
    latest: dict[int, list[tuple[Entry, Record]]] = {}
    tips = extent_of(await reader.tips())
    async for entries in batches(reader, {}, tips):
        for entry in entries:
            record = unseal(entry)
            alone = entry.dropped or entry.kind in UNCOMMANDED
            if alone or record.body.command or entry.chain not in latest:
                latest[entry.chain] = []
                waiting.append(latest[entry.chain])
            latest[entry.chain].append((entry, record))
            if alone or entry.sequence == tips[entry.chain]:
                del latest[entry.chain]
        while waiting and waiting[0] is not latest.get(waiting[0][0][0].chain):
            yield waiting.popleft()
