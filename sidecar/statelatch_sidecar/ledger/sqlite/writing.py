"""A transaction's writes as statements.

There is one chain, in which a record's number is its sequence, so neither of those is stored.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from statelatch_sidecar.ledger.compression import compressed, stored_columns
from statelatch_sidecar.ledger.sqlite.damage import checksums
from statelatch_sidecar.ledger.store import Writes

Statement = tuple[str, Sequence[Any]]

_ROWS_A_STATEMENT = 256


def statements_of(writes: Writes) -> Iterator[Statement]:
    rows = writes.rows.values()
    yield from _inserts("INSERT INTO records", [c[1:] for c in stored_columns(writes.entries)])
    kept = [row for row in rows if row.value is not None]
    summed = [(*row[1:], checksum) for row, checksum in zip(kept, checksums(kept), strict=True)]
    yield from _inserts("REPLACE INTO state", summed)
    shared = [(write.owner, write.sequence) for write in writes.shared_writes]
    yield from _inserts("INSERT INTO shared_writes", shared)
    yield from _inserts("INSERT OR IGNORE INTO postings", writes.postings)
    for posting in writes.removed_postings:
        yield "DELETE FROM postings WHERE (term, time_us, chain, sequence) = (?, ?, ?, ?)", posting
    for row in rows:
        if row.value is None:
            yield "DELETE FROM state WHERE owner = ? AND part = ?", (row.owner, row.part)
    for at, residue in writes.drops.items():
        values = (compressed(residue), at.sequence)
        yield "UPDATE records SET salt = NULL, body = ? WHERE sequence = ?", values
    for owner in writes.erased:
        yield "DELETE FROM shared_writes WHERE owner = ?", (owner,)


def _inserts(statement: str, rows: Sequence[tuple[Any, ...]]) -> Iterator[Statement]:
    """Put many rows in each statement, since every one must take the interpreter's lock again."""
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        chunk = rows[start : start + _ROWS_A_STATEMENT]
        places = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
        yield f"{statement} VALUES {places}", list(itertools.chain.from_iterable(chunk))
