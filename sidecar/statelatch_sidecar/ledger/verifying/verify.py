"""Checking a ledger: its chains, then the stored state against what the records add up to."""

from contextlib import ExitStack, closing, suppress

from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.record import Record, Retention
from statelatch_sidecar.ledger.loading import load_retention
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.store import Damaged, Entry, Reader, Snapshot, StoreError, extent_of
from statelatch_sidecar.ledger.verifying import tables
from statelatch_sidecar.ledger.verifying.chains import ChainCheck
from statelatch_sidecar.ledger.verifying.derivation import Derivation
from statelatch_sidecar.ledger.verifying.effects import effect_problem
from statelatch_sidecar.ledger.verifying.findings import NOWHERE, Findings
from statelatch_sidecar.ledger.verifying.rebuilt import RebuiltState
from statelatch_sidecar.ledger.verifying.revisions import RevisionCheck
from statelatch_sidecar.ledger.verifying.scratch import Scratch


async def verify(reader: Reader, *, decisions: bool = False) -> Findings:
    """Check a ledger, in bounded memory. Raises `CallError` if there is no room for a scratch file.

    It is safe beside running sidecars: only its first and last steps hold a snapshot.
    """
    findings = Findings()
    with ExitStack() as scratches:

        async def start(snapshot: Snapshot) -> _Verifier:
            scratches.close()
            scratch = scratches.enter_context(closing(Scratch()))
            verifier = _Verifier(findings, snapshot, await _retention(snapshot), scratch, decisions)
            await verifier.load_base(snapshot)
            return verifier

        try:
            async with reader.snapshot() as snapshot:
                verifier = await start(snapshot)
            await verifier.check_records(reader)
            async with reader.snapshot() as snapshot:
                if await _retention(snapshot) != verifier.retention:
                    # Bodies may have gone ahead of the check, or behind it.
                    findings = Findings()
                    verifier = await start(snapshot)
                await verifier.check_records(snapshot)
                await verifier.finish(snapshot)
        except StoreError as error:
            findings.fail(NOWHERE, f"the store cannot be read: {error}")
    return findings


async def _retention(snapshot: Snapshot) -> Retention:
    """Return how far the state says that retention has come. A later check compares the records."""
    try:
        found = await load_retention(snapshot)
    except Damaged:
        return Retention()
    return found if isinstance(found, Retention) else Retention()


class _Verifier:
    """One pass over a ledger, from its base to its last record."""

    def __init__(
        self,
        findings: Findings,
        reader: Reader,
        retention: Retention,
        scratch: Scratch,
        decisions: bool,
    ) -> None:
        self.findings, self.retention, self._scratch = findings, retention, scratch
        self._chains = ChainCheck(findings, retention, scratch)
        self._revisions = RevisionCheck()
        self._state = RebuiltState(scratch, reader, retention.dropped)
        self._derivation = Derivation(findings, self._state, retention) if decisions else None
        # Once a record is lost, the state that follows is unknown, and only the chains are checked.
        self._state_known = False

    async def load_base(self, snapshot: Snapshot) -> None:
        self._state_known = await tables.load_base(
            snapshot, self.retention, self._scratch, self.findings
        )

    async def check_records(self, reader: Reader) -> None:
        """Check the records that the reader has, from where the last call stopped."""
        self._state.reader = reader
        after, until = extent_of(self.findings.tips), extent_of(await reader.tips())
        async for entries in batches(reader, after, until, limit=100):
            if self._derivation and self._state_known:
                whole = (entry for entry in entries if not entry.dropped)
                # The check of the chains names a damaged record.
                with suppress(Damaged):
                    await self._state.load(
                        [("decision", e.decision_id) for e in whole if e.decision_id]
                    )
            for entry in entries:
                record = self._chains.check(entry)
                self._state_known &= record is not None
                if record and (problem := self._revisions.problem(record.header)):
                    self.findings.fail(entry.position, problem)
                if record and self._state_known:
                    await self._check_effect(entry, record)
            self._state.flush()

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
            await tables.compare_postings(snapshot, self._scratch, findings)
            await tables.compare_state(snapshot, self._scratch, findings)
            await tables.compare_shared_writes(snapshot, self.retention, self._scratch, findings)
        for damage in await snapshot.damage():
            findings.fail(NOWHERE, f"the database is damaged: {damage}")

    async def _check_effect(self, entry: Entry, record: Record) -> None:
        state, problem = self._state, None
        try:
            is_after_base = not self.retention.has_dropped(entry.position)
            if is_after_base:
                await state.prefetch(record)
            if self._derivation and not entry.dropped:
                await self._derivation.check(record)
            if is_after_base:
                problem = await state.read(
                    lambda: effect_problem(state.cache, record, erased=entry.dropped)
                )
                if not problem:
                    state.apply(record)
            await state.post(record, dropped=entry.dropped)
        except Exception as error:
            if isinstance(error, CallError | StoreError) and not isinstance(error, Damaged):
                raise
            # A forged record can break any invariant. The error's text may quote a secret.
            problem = f"it does not fit the records before it ({type(error).__name__})"
        if problem:
            self.findings.fail(entry.position, problem)
            self._state_known = False
