"""What a ledger needs of a database. A store keeps bytes, and knows nothing of their meaning."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

FORMAT_VERSION = 1
CHAIN = 1


class StoreError(Exception):
    """The database could not be read or written. The text is its own, and holds no content."""


class Tip(NamedTuple):
    """A record's place and hash, which together stand for the whole chain up to it."""

    sequence: int
    hash: bytes


GENESIS = Tip(0, bytes(32))


class Entry(NamedTuple):
    """A sealed record. `kind` and the ids repeat the header, for lookups."""

    sequence: int
    kind: str
    session_id: str | None
    decision_id: str | None
    header: bytes
    hash: bytes
    salt: bytes
    body: bytes


class Row(NamedTuple):
    """One part of the current state, and the record that last wrote it."""

    owner: str
    part: str
    # None removes the row.
    value: bytes | None
    sequence: int
    due_us: int | None = None


class SharedWrite(NamedTuple):
    """A record that changed a shared entity, whichever session it belongs to."""

    owner: str
    sequence: int


class Selection(NamedTuple):
    """With both a session and owners, the records of either."""

    session_id: str = ""
    owners: tuple[str, ...] = ()
    decision_id: str = ""


class Reader(Protocol):
    """Sees only what is committed, and holds nothing open between calls."""

    async def tip(self) -> Tip: ...

    async def entry(self, sequence: int) -> Entry | None: ...

    async def entries(
        self, after: int, until: int, selection: Selection, most: int, most_bytes: int
    ) -> tuple[list[Entry], bool]:
        """At least one entry if there is any, and whether more remain."""

    async def entries_of_decisions(self, decision_ids: Collection[str]) -> list[Entry]: ...

    async def policy_entries(self) -> list[Entry]: ...

    async def rows(self, owners: Collection[str]) -> list[Row]: ...

    async def rows_after(self, owner: str, part: str, value: bytes | None, most: int) -> list[Row]:
        """An owner's next rows in the order of their parts; given a value, only those with it."""

    async def row_count(self, owner: str) -> int: ...

    async def owners_due(self, now_us: int, most: int) -> list[str]: ...

    def snapshot(self) -> AbstractAsyncContextManager["Snapshot"]:
        """The database at one instant. Keep it briefly: the log cannot shrink meanwhile."""

    async def close(self) -> None: ...


class Snapshot(Reader, Protocol):
    def all_rows(self) -> AsyncIterator[Row]:
        """Each owner's come together."""

    def all_shared_writes(self) -> AsyncIterator[SharedWrite]: ...

    async def strays(self) -> list[int]:
        """The sequence of each entry that is numbered before the first."""

    async def damage(self) -> list[str]:
        """What the database's own check of its pages and indexes finds."""


class Store(Protocol):
    """One task uses the store and its `own` reader; any number may use `reader`."""

    @property
    def own(self) -> Reader: ...

    @property
    def reader(self) -> Reader: ...

    async def commit(
        self, entries: Sequence[Entry], rows: Collection[Row], writes: Sequence[SharedWrite]
    ) -> None:
        """Store all of it durably, or none. After a failure, `recover` must come next."""

    async def recover(self) -> Tip:
        """Undo what a failed commit left half done, and give the tip that stands."""

    async def close(self) -> None: ...
