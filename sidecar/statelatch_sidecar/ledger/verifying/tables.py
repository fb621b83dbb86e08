"""The checks of the stored tables: the base at the start, and the state and indexes at the end."""

from itertools import islice

import msgspec

from statelatch_sidecar.domain.record import Retention
from statelatch_sidecar.domain.session import Status
from statelatch_sidecar.ledger import compaction, index
from statelatch_sidecar.ledger.set_digest import SetDigest
from statelatch_sidecar.ledger.store import Damaged, Posting, Row, Snapshot
from statelatch_sidecar.ledger.verifying.findings import MAX_PROBLEMS, NOWHERE, Findings
from statelatch_sidecar.ledger.verifying.scratch import Scratch


async def load_base(
    snapshot: Snapshot, retention: Retention, scratch: Scratch, findings: Findings
) -> bool:
    """Copy the base into the scratch. Return whether it is the one that `retention` names."""
    digest, why = SetDigest(), ""
    try:
        async for row, _, stored in compaction.all_base_rows(snapshot):
            digest.add(stored)
            scratch.put_rows([row])
            if row.part == "status":
                status = msgspec.json.decode(row.value or b"", type=Status)
                await _check_waiting(snapshot, retention, status, findings)
        if bytes(digest) == retention.base_digest:
            return True
    except Damaged as error:
        why = f": {error}"
    except (ValueError, TypeError):
        pass
    findings.fail(NOWHERE, f"the base is not what the dropped records added up to{why}")
    return False


async def _check_waiting(
    snapshot: Snapshot, retention: Retention, status: Status, findings: Findings
) -> None:
    """Check that each decision that was not over at the base has kept its bodies."""
    for decision_id in sorted(status.waiting_ids):
        entries = await snapshot.entries_of_decisions([decision_id])
        if any(entry.dropped and retention.has_dropped(entry.position) for entry in entries):
            findings.fail(NOWHERE, f"decision {decision_id} is not over, and lacks a body")


async def compare_state(snapshot: Snapshot, scratch: Scratch, findings: Findings) -> None:
    """Check the stored state against the scratch's rows, which this uses up."""
    cut = set()
    async for row in snapshot.all_rows():
        if str(row.owner).startswith(compaction.PREFIX):
            continue
        lost = findings.next_in(row.chain)
        if isinstance(row.sequence, int) and row.sequence >= lost.sequence and lost not in cut:
            cut.add(lost)
            findings.fail(lost, f"it is missing, yet {_name(row)} names record {row.sequence}")
        expected = scratch.take_row(row.owner, row.part)
        if expected is None:
            findings.fail(row.position, f"no record wrote {_name(row)}, which names this one")
        elif row != expected:
            findings.fail(expected.position, f"{_name(row)} is not as this record left it")
    for row in islice(scratch.remaining_rows(), MAX_PROBLEMS):
        findings.fail(row.position, f"{_name(row)} is missing, though this record wrote it")


async def compare_shared_writes(
    snapshot: Snapshot, retention: Retention, scratch: Scratch, findings: Findings
) -> None:
    """Check the index of shared writes, for the records after the base."""
    problem = "the index of shared entities' writes is wrong about it"
    async for write in snapshot.all_shared_writes():
        dropped = retention.dropped.get(write.chain, 0)
        is_in_base = isinstance(write.sequence, int) and 0 < write.sequence <= dropped
        if not (is_in_base or scratch.shared_writes.remove([write])):
            findings.fail(write[:2], problem)
    for lacking in islice(scratch.shared_writes, MAX_PROBLEMS):
        findings.fail(lacking[:2], problem)


async def compare_postings(snapshot: Snapshot, scratch: Scratch, findings: Findings) -> None:
    """Check the index of decisions. The scratch must still have the state's rows."""
    if await snapshot.format() < index.FIRST_FORMAT:
        return

    def fail(posting: Posting, problem: str) -> None:
        # The term may be personal, so only the record is named.
        at = posting[2:]
        findings.fail(at, f"the index of decisions {problem} {'it' if any(at) else 'a session'}")

    for value in scratch.values_of_part("identity"):
        scratch.postings.add(index.session_postings(index.identity_in(value)))
    async for posting in snapshot.all_postings():
        if not scratch.postings.remove([posting]):
            fail(posting, "has a false entry for")
    for posting in islice(scratch.postings, MAX_PROBLEMS):
        fail(posting, "lacks an entry for")


def _name(row: Row) -> str:
    """Return a row's name without its map key, which may be secret."""
    part = ".".join(str(row.part).strip("[]").replace('"', "").split(",")[:2])
    return f"the stored {part} of {row.owner}"
