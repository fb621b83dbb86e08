"""Checking a ledger: the chain, then the stored state against what the records add up to."""

import hashlib
from dataclasses import dataclass, field

import msgspec

from statelatch_sidecar.domain.entity import Change, digest_after, fingerprint, get_cell
from statelatch_sidecar.domain.limits import KIB
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.ledger.chain import body_digest, hash_of, read_body, read_header
from statelatch_sidecar.ledger.derivation import Derivation
from statelatch_sidecar.ledger.loading import is_open, tickets_from
from statelatch_sidecar.ledger.rows import rows_of, shared_writes_of
from statelatch_sidecar.ledger.store import (
    CHAIN,
    GENESIS,
    Entry,
    Reader,
    Row,
    Selection,
    SharedWrite,
    Snapshot,
    StoreError,
    Tip,
)

_MOST_PROBLEMS = 100


@dataclass
class Findings:
    tip: Tip = GENESIS
    record_count: int = 0
    derived_count: int = 0
    # The sequence of a record, and what is wrong.
    problems: list[tuple[int, str]] = field(default_factory=list)


async def verify(reader: Reader, *, decisions: bool = False) -> Findings:
    """Safe beside a running sidecar. Only the last step needs the database to hold still."""
    verifier = _Verifier(decisions)
    try:
        await verifier.check_records(reader)
        async with reader.snapshot() as snapshot:
            await verifier.check_records(snapshot)
            await verifier.check_state(snapshot)
    except StoreError as error:
        verifier.fail(verifier.findings.tip.sequence + 1, f"the store cannot be read: {error}")
    return verifier.findings


class _Verifier:
    def __init__(self, decisions: bool) -> None:
        self.findings = Findings()
        self._state = State()
        self._derivation = Derivation(self._state) if decisions else None
        self._rows: dict[tuple[str, str], Row] = {}
        self._shared_writes: set[SharedWrite] = set()
        # Once a record is lost, the state that follows is unknown, and only the chain is checked.
        self._state_known = True

    def fail(self, sequence: object, message: str) -> None:
        if len(self.findings.problems) < _MOST_PROBLEMS:
            self.findings.problems.append((sequence if isinstance(sequence, int) else 0, message))

    async def check_records(self, reader: Reader) -> None:
        until, more = (await reader.tip()).sequence, True
        while more:
            after = self.findings.tip.sequence
            entries, more = await reader.entries(after, until, Selection(), 100, 512 * KIB)
            if self._derivation and self._state_known:
                await self._load_tickets(reader, entries, after)
            for entry in entries:
                record = self._check_link(entry)
                self._state_known &= record is not None
                if record and self._state_known:
                    await self._check_effect(record)
            # Tickets are most of the state. One that has ended is needed only for its own records.
            for decision_id in {entry.decision_id for entry in entries if entry.decision_id}:
                if not is_open(self._state.ticket(decision_id)):
                    self._state.items.pop(("ticket", decision_id), None)

    async def check_state(self, snapshot: Snapshot) -> None:
        last = self.findings.tip.sequence
        for sequence in await snapshot.strays():
            self.fail(0, f"a record is numbered {sequence}, before the first")
        if last == 0:
            self.fail(1, "it is missing: the ledger has no records")
        if self._state_known:
            if self._derivation and self._derivation.unfinished:
                self.fail(last + 1, "it is missing: the last command gave more records")
            await self._compare_rows(snapshot)
        for damage in await snapshot.damage():
            self.fail(0, f"the database is damaged: {damage}")

    def _check_link(self, entry: Entry) -> Record | None:
        """The record, if it is whole and in its place."""
        before, sequence = self.findings.tip, entry.sequence
        self.findings.tip = Tip(sequence, entry.hash)
        self.findings.record_count += 1
        follows = sequence == before.sequence + 1
        if not follows:
            self.fail(before.sequence + 1, f"it is missing: the next record is {sequence}")
        if hash_of(entry.header) != entry.hash:
            self.fail(sequence, "its header does not have its hash")
            return None
        try:
            header = read_header(entry.header)
            if body_digest(entry.salt, entry.body) != header.body_digest:
                self.fail(sequence, "its body does not have the digest in its header")
                return None
            record = Record(header, read_body(entry.body))
        except (msgspec.DecodeError, UnicodeDecodeError):
            self.fail(sequence, "it is not in the ledger's format")
            return None

        ids = (header.session_id or None, header.decision_id or None)
        if (header.chain, header.sequence, header.kind, *ids) != (CHAIN, *entry[:4]):
            self.fail(sequence, "its place, kind, session or decision is not that in its header")
            return None
        if follows and header.previous_hash != before.hash.hex():
            self.fail(sequence, f"it does not follow from record {before.sequence} as that now is")
            return None
        return record if follows else None

    async def _check_effect(self, record: Record) -> None:
        try:
            await self._apply(record)
        except Exception as error:
            # A forged record can break any invariant. The error's text may quote a secret.
            problem = f"it does not fit the records before it ({type(error).__name__})"
            self.fail(record.header.sequence, problem)
            self._state_known = False

    async def _apply(self, record: Record) -> None:
        sequence = record.header.sequence
        if self._derivation:
            if problem := await self._derivation.check(record):
                self.fail(sequence, problem)
            self.findings.derived_count = self._derivation.count
        if problem := self._discontinuity(record):
            self.fail(sequence, problem)
            self._state_known = False
            return
        before = self._state.session(record.header.session_id)
        self._state.apply(record)
        for row in rows_of(record, before, self._state):
            self._rows[row.owner, row.part] = _condensed(row)
        self._shared_writes.update(shared_writes_of(record))

    def _discontinuity(self, record: Record) -> str | None:
        """Whether a record starts from where its session stood, and ends where it says."""
        header, body = record.header, record.body
        if not header.session_id:
            return self._wrong_old_value(None, body.changes)
        session = self._state.session(header.session_id)
        identity = session.identity if session else body.identity
        if identity is None or body.status is None:
            return "its session was never opened"
        if header.session_previous != (session and session.last_record):
            return "it does not name its session's previous record"
        if problem := self._wrong_old_value(session, body.changes):
            return problem
        salt, digest = identity.salt, session.status.digest if session else bytes(32)
        before = fingerprint(salt, digest, session.status.state) if session else ""
        digest = digest_after(salt, digest, body.changes)
        after = fingerprint(salt, digest, body.status.state)
        claimed = (header.fingerprint_before, header.fingerprint_after, body.status.digest)
        return (
            None
            if claimed == (before, after, digest)
            else "its fingerprints do not fit its changes"
        )

    def _wrong_old_value(self, session: Session | None, changes: tuple[Change, ...]) -> str | None:
        written = set()
        for change in changes:
            cell = (change.entity, change.field, change.key)
            fields = self._fields(session, change.entity, change.shared_key)
            if cell not in written and get_cell(fields, change.field, change.key) != change.old:
                return f"{change.entity}.{change.field} did not have the old value that it gives"
            written.add(cell)
        return None

    def _fields(self, session: Session | None, name: str, shared_key: str) -> dict[str, object]:
        if shared_key:
            return self._state.shared(name, shared_key).fields
        return session.entities[name].fields if session and name in session.entities else {}

    async def _load_tickets(self, reader: Reader, entries: list[Entry], until: int) -> None:
        ids = {entry.decision_id for entry in entries if entry.decision_id}
        earlier = [e for e in await reader.entries_of_decisions(ids) if 0 < e.sequence <= until]
        for decision_id, ticket in tickets_from(earlier).items():
            self._state.put(("ticket", decision_id), ticket)

    async def _compare_rows(self, snapshot: Snapshot) -> None:
        last, tail_cut = self.findings.tip.sequence, False
        async for row in snapshot.all_rows():
            expected = self._rows.pop((row.owner, row.part), None)
            if isinstance(row.sequence, int) and row.sequence > last and not tail_cut:
                tail_cut = True
                self.fail(last + 1, f"it is missing, yet {_name(row)} names record {row.sequence}")
            if expected is None:
                self.fail(row.sequence, f"no record wrote {_name(row)}, which names this one")
            elif _condensed(row) != expected:
                self.fail(expected.sequence, f"{_name(row)} is not as this record left it")
        for row in self._rows.values():
            if row.value is not None:
                self.fail(row.sequence, f"{_name(row)} is missing, though this record wrote it")
        stored = {write async for write in snapshot.all_shared_writes()}
        for write in sorted(stored ^ self._shared_writes, key=str):
            self.fail(write.sequence, "the index of shared entities' writes is wrong about it")


def _condensed(row: Row) -> Row:
    return row if row.value is None else row._replace(value=hashlib.sha256(row.value).digest())


def _name(row: Row) -> str:
    """A row's name without its map key, which may be secret."""
    part = ".".join(str(row.part).strip("[]").replace('"', "").split(",")[:2])
    return f"the stored {part} of {row.owner}"
