"""What a ledger needs of a database. A store keeps bytes, and knows nothing of their meaning."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

from statelatch_sidecar.domain.session import Position


class StoreError(Exception):
    """The database could not be read or written. The text is its own, and holds no content."""


class Aborted(StoreError):
    """The database ended a transaction before it could commit, so it is safe to run again."""


class Damaged(StoreError):
    """Something stored is not as it was written. Whatever does not need it can go on."""


class Tip(NamedTuple):
    """A record's sequence and hash, which together stand for its whole chain up to it."""

    sequence: int
    hash: bytes


GENESIS = Tip(0, bytes(32))

# How far a reader has come: its last record in each chain. A chain left out is at its start.
Place: TypeAlias = Mapping[int, Tip]
# A place without its hashes: a sequence for each chain.
Extent: TypeAlias = Mapping[int, int]


def extent_of(place: Place) -> dict[int, int]:
    return {chain: tip.sequence for chain, tip in place.items()}


class Entry(NamedTuple):
    """A sealed record. `kind` and the ids repeat the header, for lookups."""

    chain: int
    sequence: int
    kind: str
    session_id: str | None
    decision_id: str | None
    header: bytes
    hash: bytes
    # Both are None once the body is dropped. An erasure may leave a residue, which has no salt.
    salt: bytes | None
    body: bytes | None
    # The store gives it at the commit, higher than that of any record which this one depends on.
    number: int = 0

    @property
    def position(self) -> Position:
        return Position(self.chain, self.sequence)

    @property
    def tip(self) -> Tip:
        return Tip(self.sequence, self.hash)

    @property
    def dropped(self) -> bool:
        return self.salt is None


class Row(NamedTuple):
    """One part of the current state, and the record that last wrote it."""

    chain: int
    sequence: int
    owner: str
    part: str
    # None removes the row.
    value: bytes | None
    due_us: int | None = None

    @property
    def position(self) -> Position:
        return Position(self.chain, self.sequence)


class SharedWrite(NamedTuple):
    """A record that wrote a shared entity, whichever session it belongs to."""

    chain: int
    sequence: int
    owner: str


# An entry of the index: a term, and a record's time, chain and sequence. See `index.py`.
Posting: TypeAlias = tuple[str, int, int, int]
# It sorts after any character that follows a prefix.
LAST_CHARACTER = chr(0x10FFFF)


class Stamp(NamedTuple):
    """A record's time and place, by which the postings of one term are ordered."""

    time_us: int
    chain: int
    sequence: int

    @property
    def position(self) -> Position:
        return Position(self.chain, self.sequence)


class Selection(NamedTuple):
    """The records to read. With both a session and owners, it selects the records of either."""

    session_id: str = ""
    owners: tuple[str, ...] = ()
    decision_id: str = ""


class Lease(NamedTuple):
    """The chain that one transaction may add to."""

    chain: int
    tip: Tip


@dataclass
class Writes:
    """All that one transaction stores."""

    entries: list[Entry] = field(default_factory=list)
    rows: dict[tuple[str, str], Row] = field(default_factory=dict)
    shared_writes: list[SharedWrite] = field(default_factory=list)
    postings: list[Posting] = field(default_factory=list)
    removed_postings: list[Posting] = field(default_factory=list)
    # The records that lose their bodies, each with the residue that stays, if any.
    drops: dict[Position, bytes | None] = field(default_factory=dict)
    # The owners that are erased. Their shared writes go, and the store then needs a wipe.
    erased: list[str] = field(default_factory=list)

    def put(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.rows[row.owner, row.part] = row


class RowReader(Protocol):
    """Whatever holds rows of the state."""

    async def rows(self, owners: Collection[str]) -> list[Row]: ...

    async def rows_at(self, names: Collection[tuple[str, str]]) -> list[Row]:
        """Return the rows that have these owners and parts."""

    async def rows_starting(self, owner: str, prefix: str) -> list[Row]:
        """Return an owner's rows whose parts start with a prefix."""


class Reader(RowReader, Protocol):
    """Reads a ledger. It sees only what is committed, and holds nothing open between calls.

    Lists of entries are in the order of their numbers.
    """

    async def format(self) -> int: ...

    async def tips(self) -> dict[int, Tip]:
        """Return each chain's last record at one instant. None depends on a later record."""

    async def lacks(self, place: Place) -> list[Position]:
        """Return the records of a place that the ledger does not have with those hashes."""

    async def entries_at(self, positions: Collection[Position]) -> list[Entry]: ...

    async def entry_numbered(self, number: int) -> Entry | None: ...

    async def entries(
        self, after: Extent, until: Extent, selection: Selection, limit: int, limit_bytes: int
    ) -> tuple[list[Entry], bool]:
        """Return the next entries, at least one if there is any, and whether more remain."""

    async def entries_of_decisions(self, decision_ids: Collection[str]) -> list[Entry]: ...

    async def policy_entries(self) -> list[Entry]: ...

    async def rows_after(self, owner: str, part: str, value: bytes | None, limit: int) -> list[Row]:
        """Return an owner's rows after a part, in order. A value selects the rows that have it."""

    async def row_count(self, owner: str) -> int: ...

    async def owners_due(self, now_us: int, limit: int) -> list[str]: ...

    async def terms(self, prefix: str, after: str, limit: int) -> list[str]:
        """Return the next distinct terms of the index that start with a prefix, in order."""

    async def newest(
        self, terms: Sequence[str], start_us: int, before: Stamp, limit: int
    ) -> list[Stamp]:
        """Return the stamps of these terms' newest postings, from a time on and before a stamp."""

    async def record_count(
        self, terms: Sequence[str], start_us: int, end_us: int, limit: int
    ) -> int:
        """Count the records of a span of time that have any of these terms, up to a limit."""

    async def decisions_starting(self, prefix: str, limit: int) -> list[Position]:
        """Return the first record of each decision whose id has a prefix, in the ids' order."""

    def snapshot(self) -> AbstractAsyncContextManager["Snapshot"]:
        """Open the database at one instant. Keep it briefly: old versions pile up meanwhile."""

    async def close(self) -> None: ...


class Snapshot(Reader, Protocol):
    """A reader that sees the database at one instant, and can scan all of it."""

    def all_rows(self, prefix: str = "") -> AsyncIterator[Row]:
        """Yield the rows whose owners start with a short prefix, each owner's rows together."""

    def all_shared_writes(self) -> AsyncIterator[SharedWrite]: ...

    def all_postings(self) -> AsyncIterator[Posting]: ...

    async def strays(self) -> list[Position]:
        """Return the entries that are in no chain: before the first of theirs, or past its tip."""

    async def damage(self) -> list[str]:
        """Return what the database's own check of its pages and indexes finds."""


class Store(Protocol):
    """A ledger that can be written.

    One task uses the store and its `own` reader, and any number may use `reader`. A transaction is
    `begin`, then `commit` or, after any failure, `abandon`.
    """

    @property
    def name(self) -> str:
        """The store's name, for a person. It holds no password."""

    @property
    def shared(self) -> bool:
        """Whether other sidecars write it too."""

    @property
    def own(self) -> Reader: ...

    @property
    def reader(self) -> Reader: ...

    async def begin(self, owners: Collection[str] | None) -> Lease:
        """Wait until no other transaction has any of the owners or, given None, runs at all."""

    async def commit(self, writes: Writes) -> None:
        """Store all of it durably, or none."""

    async def abandon(self) -> None:
        """End a transaction that failed. This never fails."""

    @property
    def needs_wipe(self) -> bool:
        """Whether an erasure was committed, and no `wipe` has finished since."""

    async def wipe(self, between_commits: asyncio.Lock) -> None:
        """Overwrite what deleted rows left in the store's own files. Never cancel this.

        It works in short steps, each under the lock that keeps transactions out.
        """

    async def close(self) -> None: ...


class SharedStore(Store, Protocol):
    """A store that other sidecars write too."""

    async def connect(self) -> None:
        """Make `own` usable outside a transaction."""

    async def lock(self, owners: Collection[str]) -> None:
        """Add owners to the transaction. With none, it only shows that its sidecar is alive."""

    async def check(self) -> None:
        """Raises `StoreError` if a write is sure to fail."""

    async def replication_risk(self) -> str | None:
        """Say why a commit does not wait for a standby, or return None if it does."""


def damaged_row(row: Row) -> Damaged:
    """Return an error that names a row's record. The row's own name may hold content."""
    at = row.sequence if isinstance(row.sequence, int) else "?"
    return Damaged(f"the state that record {at} of chain {row.chain} wrote is damaged")


def fitting(sizes: Iterable[tuple[int, int]], limit_bytes: int) -> list[int]:
    """Given records' numbers and sizes, return the first numbers that fit, and at least one."""
    chosen: list[int] = []
    for number, size_bytes in sizes:
        limit_bytes -= size_bytes
        if chosen and limit_bytes < 0:
            break
        chosen.append(number)
    return chosen
