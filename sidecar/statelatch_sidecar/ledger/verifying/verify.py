"""Checking a ledger: its chains, then the stored state against what the records add up to."""

from statelatch_sidecar.domain.record import Record, Retention
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.domain.state import DROPPED
from statelatch_sidecar.ledger.loading import is_open, load_retention, tickets_from
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.store import (
    Damaged,
    Entry,
    Extent,
    Reader,
    Snapshot,
    StoreError,
    extent_of,
)
from statelatch_sidecar.ledger.verifying.chains import ChainCheck
from statelatch_sidecar.ledger.verifying.derivation import Derivation
from statelatch_sidecar.ledger.verifying.effects import Effects
from statelatch_sidecar.ledger.verifying.findings import NOWHERE, Findings
from statelatch_sidecar.ledger.verifying.revisions import RevisionCheck


async def verify(reader: Reader, *, decisions: bool = False) -> Findings:
    """Safe beside running sidecars. Only its first and last steps hold the database still."""
    verifier = _Verifier(Retention(), decisions)
    try:
        async with reader.snapshot() as snapshot:
            verifier = await _Verifier.start(snapshot, decisions)
        await verifier.check_records(reader)
        async with reader.snapshot() as snapshot:
            if await _retention(snapshot) != verifier.retention:
                # Bodies may have gone ahead of the check, or behind it.
                verifier = await _Verifier.start(snapshot, decisions)
            await verifier.check_records(snapshot)
            await verifier.finish(snapshot)
    except StoreError as error:
        verifier.findings.fail(NOWHERE, f"the store cannot be read: {error}")
    return verifier.findings


async def _retention(snapshot: Snapshot) -> Retention:
    """As the state has it. The check of the state shows whether the records agree."""
    try:
        found = await load_retention(snapshot)
    except Damaged:
        return Retention()
    return found if isinstance(found, Retention) else Retention()


class _Verifier:
    def __init__(self, retention: Retention, decisions: bool) -> None:
        self.findings, self.retention = Findings(), retention
        self._chains = ChainCheck(self.findings, retention)
        self._revisions = RevisionCheck()
        self._effects = Effects(self.findings, retention)
        self._state = self._effects.state
        self._derivation = Derivation(self.findings, self._state, retention) if decisions else None
        # Once a record is lost, the state that follows is unknown, and only the chains are checked.
        self._state_known = True

    @classmethod
    async def start(cls, snapshot: Snapshot, decisions: bool) -> "_Verifier":
        verifier = cls(await _retention(snapshot), decisions)
        verifier._state_known = await verifier._effects.start(snapshot)
        sessions = (item for item in verifier._state.items.values() if isinstance(item, Session))
        waiting = {id_ for session in sessions for id_ in session.status.waiting_ids}
        try:
            await verifier._load_tickets(snapshot, waiting, verifier.retention.dropped)
        except Damaged:
            # The check of the chains names the record.
            verifier._state_known = False
            return verifier
        for id_ in sorted(waiting):
            if ("ticket", id_) not in verifier._state.items:
                verifier.findings.fail(NOWHERE, f"decision {id_} is not over, and lacks a body")
        return verifier

    async def check_records(self, reader: Reader) -> None:
        after, until = extent_of(self.findings.tips), extent_of(await reader.tips())
        async for entries in batches(reader, after, until, limit=100):
            ids = {e.decision_id for e in entries if e.decision_id and not e.dropped}
            if self._derivation and self._state_known:
                reached, dropped = extent_of(self.findings.tips), self.retention.dropped
                applied = {c: max(reached.get(c, 0), dropped.get(c, 0)) for c in until}
                await self._load_tickets(reader, ids, applied)
            for entry in entries:
                record = self._chains.check(entry)
                self._state_known &= record is not None
                if record and (problem := self._revisions.problem(record.header)):
                    self.findings.fail(entry.position, problem)
                if record and self._state_known:
                    await self._check_effect(entry, record)
            # Tickets are most of the state. One that has ended is needed only for its own records.
            for key in [("ticket", id_) for id_ in ids]:
                if not is_open(self._state.get(key)):
                    self._state.items.pop(key, None)

    async def finish(self, snapshot: Snapshot) -> None:
        findings = self.findings
        self._chains.finish()
        for chain, sequence in await snapshot.strays():
            findings.fail(NOWHERE, f"a record is numbered {sequence}, outside chain {chain}")
        for chain, tip in (await snapshot.tips()).items():
            if tip != findings.tips.get(chain) and tip.sequence > 0:
                findings.fail(findings.next_in(chain), "it is missing: the chain ends elsewhere")
        if not findings.tips:
            findings.fail((1, 1), "it is missing: the ledger has no records")
        if self._state_known:
            if self._derivation:
                self._derivation.finish()
            await self._effects.compare(snapshot)
        for damage in await snapshot.damage():
            findings.fail(NOWHERE, f"the database is damaged: {damage}")

    async def _check_effect(self, entry: Entry, record: Record) -> None:
        problem = None
        try:
            if self._derivation and not entry.dropped:
                await self._derivation.check(record)
            if not self.retention.has_dropped(entry.position):
                problem = self._effects.apply(record, erased=entry.dropped)
        except Exception as error:
            # A forged record can break any invariant. The error's text may quote a secret.
            problem = f"it does not fit the records before it ({type(error).__name__})"
        if problem:
            self.findings.fail(entry.position, problem)
            self._state_known = False

    async def _load_tickets(self, reader: Reader, ids: set[str], until: Extent) -> None:
        entries = await reader.entries_of_decisions(ids)
        earlier = [entry for entry in entries if 0 < entry.sequence <= until.get(entry.chain, 0)]
        for decision_id, ticket in tickets_from(earlier).items():
            if ticket is not DROPPED:
                self._state.put(("ticket", decision_id), ticket)
