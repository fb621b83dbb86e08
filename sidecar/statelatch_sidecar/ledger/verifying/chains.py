"""The check that each record is whole and in its place, and each missing body is accounted for."""

import msgspec

from statelatch_sidecar.domain.record import Header, Kind, Record, Retention
from statelatch_sidecar.ledger import chain
from statelatch_sidecar.ledger.store import GENESIS, Entry
from statelatch_sidecar.ledger.verifying.findings import Findings
from statelatch_sidecar.ledger.verifying.scratch import Scratch


class ChainCheck:
    """Checks the links and digests of every entry, which it takes in the ledger's order."""

    def __init__(self, findings: Findings, retention: Retention, scratch: Scratch) -> None:
        self._findings, self._retention, self._scratch = findings, retention, scratch

    def check(self, entry: Entry) -> Record | None:
        """Return the record, if it is sound and follows the last one of its chain."""
        findings = self._findings
        before, expected = findings.tips.get(entry.chain, GENESIS), findings.next_in(entry.chain)
        findings.tips[entry.chain] = entry.tip
        findings.record_count += 1
        follows = entry.position == expected
        if not follows:
            findings.fail(expected, f"it is missing: the next record is {entry.sequence}")
        try:
            found = self._opened(entry)
        except (msgspec.DecodeError, UnicodeDecodeError):
            found = "it is not in the ledger's format"
        if (
            isinstance(found, Record)
            and follows
            and found.header.previous_hash != before.hash.hex()
        ):
            found = f"it does not follow from record {before.sequence} as that now is"
        if isinstance(found, str):
            findings.fail(entry.position, found)
            return None
        if found.body.residues:
            self._scratch.residues.remove((*at, digest) for at, digest in found.body.residues)
        return found if follows else None

    def finish(self) -> None:
        for residue in self._scratch.residues:
            self._findings.fail(residue[:2], "its body is gone, and no erasure accounts for that")

    def _opened(self, entry: Entry) -> Record | str:
        if chain.hash_of(entry.header) != entry.hash:
            return "its header does not have its hash"
        header = chain.read_header(entry.header)
        ids = (header.session_id or None, header.decision_id or None)
        if (header.chain, header.sequence, header.kind, *ids) != entry[:5]:
            return "its place, kind, session or decision is not that in its header"
        if problem := self._wrong_body(entry, header):
            return problem
        return Record(header, chain.read_body(entry.body or b"{}"))

    def _wrong_body(self, entry: Entry, header: Header) -> str | None:
        if entry.salt is not None:
            whole = chain.body_digest(entry.salt, entry.body or b"") == header.body_digest
            return None if whole else "its body does not have the digest in its header"
        if header.kind is Kind.POLICY:
            return "its body is gone, and a policy's is kept for good"
        if not self._retention.has_dropped(entry.position):
            self._scratch.residues.add(
                [(*entry.position, chain.residue_digest(header, entry.body))]
            )
        elif entry.body is not None:
            return "its body has no salt"
        return None
