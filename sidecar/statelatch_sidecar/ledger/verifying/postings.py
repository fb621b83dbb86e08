"""The check of the index, against the postings that the records and the sessions give."""

from itertools import islice

from statelatch_sidecar.ledger import index
from statelatch_sidecar.ledger.store import Posting, Snapshot
from statelatch_sidecar.ledger.verifying.findings import MAX_PROBLEMS, Findings
from statelatch_sidecar.ledger.verifying.scratch import Scratch


async def compare_postings(snapshot: Snapshot, scratch: Scratch, findings: Findings) -> None:
    """Check the index. The scratch must have every record's postings, and the state's rows."""
    if await snapshot.format() < index.FIRST_FORMAT:
        return
    for value in scratch.values_of_part("identity"):
        scratch.put_postings(index.session_postings(index.identity_in(value)))
    async for posting in snapshot.all_postings():
        if not scratch.take_posting(posting):
            _fail(findings, posting, "has a false entry for")
    for posting in islice(scratch.remaining_postings(), MAX_PROBLEMS):
        _fail(findings, posting, "lacks an entry for")


def _fail(findings: Findings, posting: Posting, problem: str) -> None:
    """Name the posting's record and not its term, which may be personal."""
    at = posting[2:]
    findings.fail(at, f"the index of decisions {problem} {'it' if any(at) else 'a session'}")
