"""Whether each record follows from the state before it, and the stored state from them all."""

import hashlib
from collections.abc import AsyncIterator

from statelatch_sidecar.domain.entity import Change, digest_after, fingerprint, get_cell
from statelatch_sidecar.domain.record import Kind, Record, Retention
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.ledger import compaction
from statelatch_sidecar.ledger.rows import rows_of, shared_writes_of
from statelatch_sidecar.ledger.set_digest import SetDigest
from statelatch_sidecar.ledger.store import Damaged, Row, SharedWrite, Snapshot
from statelatch_sidecar.ledger.verifying.findings import NOWHERE, Findings


class Effects:
    def __init__(self, findings: Findings, retention: Retention) -> None:
        self.state = State()
        self._findings, self._retention = findings, retention
        self._rows: dict[tuple[str, str], Row] = {}
        self._shared_writes: set[SharedWrite] = set()

    async def start(self, snapshot: Snapshot) -> bool:
        """Take up the base. False if it is not the one that the last `retention` record names."""
        digest, why = SetDigest(), ""

        async def rows() -> AsyncIterator[compaction.BaseRow]:
            async for found in compaction.all_base_rows(snapshot):
                digest.add(found.stored)
                self._rows[found.row.owner, found.row.part] = _condensed(found.row)
                yield found

        try:
            async for key, value in compaction.base_items(rows()):
                self.state.put(key, value)
            sound = bytes(digest) == self._retention.base_digest
        except Damaged as error:
            sound, why = False, f": {error}"
        except (ValueError, LookupError, TypeError):
            sound = False
        if not sound:
            problem = "the base is not what the dropped records added up to"
            self._findings.fail(NOWHERE, problem + why)
        return sound

    def apply(self, record: Record, *, erased: bool) -> str | None:
        """What is wrong with the record, if it cannot be applied."""
        header = record.header
        changed = {c.entity for c in record.body.changes} | {m.entity for m in record.body.marks}
        if changed - {head.name for head in record.body.heads}:
            return "it changes an entity without giving its version"
        if erased or not header.session_id or header.kind is Kind.ERASURE:
            problem = self._wrong_old_value(None, record.body.changes)
        else:
            problem = self._discontinuity(record)
        if not problem:
            before = self.state.session(header.session_id)
            self.state.apply(record)
            for row in rows_of(record, before, self.state):
                self._rows[row.owner, row.part] = _condensed(row)
            self._shared_writes.update(shared_writes_of(record))
        return problem

    async def compare(self, snapshot: Snapshot) -> None:
        findings, cut = self._findings, set()
        async for row in snapshot.all_rows():
            if str(row.owner).startswith(compaction.PREFIX):
                continue
            expected, lost = (
                self._rows.pop((row.owner, row.part), None),
                findings.next_in(row.chain),
            )
            if isinstance(row.sequence, int) and row.sequence >= lost.sequence and lost not in cut:
                cut.add(lost)
                findings.fail(lost, f"it is missing, yet {_name(row)} names record {row.sequence}")
            if expected is None:
                findings.fail(row.position, f"no record wrote {_name(row)}, which names this one")
            elif _condensed(row) != expected:
                findings.fail(expected.position, f"{_name(row)} is not as this record left it")
        for row in self._rows.values():
            if row.value is not None:
                findings.fail(row.position, f"{_name(row)} is missing, though this record wrote it")
        stored = {write async for write in snapshot.all_shared_writes() if self._is_known(write)}
        for write in sorted(stored ^ self._shared_writes, key=str):
            findings.fail(write[:2], "the index of shared entities' writes is wrong about it")

    def _is_known(self, write: SharedWrite) -> bool:
        dropped = self._retention.dropped.get(write.chain, 0)
        return not (isinstance(write.sequence, int) and 0 < write.sequence <= dropped)

    def _discontinuity(self, record: Record) -> str | None:
        """Whether a record starts from where its session stood, and ends where it says."""
        header, body = record.header, record.body
        session = self.state.session(header.session_id)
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
        fits = claimed == (before, after, digest)
        return None if fits else "its fingerprints do not fit its changes"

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
            return self.state.shared(name, shared_key).fields
        return session.entities[name].fields if session and name in session.entities else {}


def _condensed(row: Row) -> Row:
    return row if row.value is None else row._replace(value=hashlib.sha256(row.value).digest())


def _name(row: Row) -> str:
    """A row's name without its map key, which may be secret."""
    part = ".".join(str(row.part).strip("[]").replace('"', "").split(",")[:2])
    return f"the stored {part} of {row.owner}"
