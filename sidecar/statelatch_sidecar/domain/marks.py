"""Marks: what the engine knows about a cell besides its value.

Most cells have none. A mark is stored in a row of its own, and a record holds only the marks that
it changes, so a record's size does not depend on how many other grants are open.
"""

from typing import TypeAlias

from statelatch_sidecar.domain.values import Frozen, Path

# The JSON name of a top-level field and, in a map, a key. With no key it is the whole field.
Cell: TypeAlias = tuple[str, str | None]


class Gap(Frozen, frozen=True):
    """A place whose value is unknown, because steps that would have written it did not apply."""

    # From the entity's top-level field down.
    path: Path
    # The action or event whose steps did not apply.
    source: str
    # The entity's version from which the value is unknown.
    version: int
    # Set while a late report of this decision can still close the gap.
    decision_id: str = ""
    # Set where the path stands for keys that were not known: a digest of the call that would
    # have found them. The same call closes the gap when its steps apply.
    call: str = ""


class Lock(Frozen, frozen=True):
    """A cell that an unsettled grant's steps may write. With no key it is the whole field."""

    entity: str
    field: str
    key: str | None = None


class Pool(Frozen, frozen=True):
    """The open reservations on one number. A write that replaces the number ends its pool."""

    path: Path
    # The entity's version at the pool's first reservation. Each reservation names it.
    version: int
    count: int
    total: int | float


class Mark(Frozen, frozen=True):
    """One cell's mark. A blank mark removes the one that was stored."""

    entity: str
    field: str
    key: str | None = None
    shared_key: str = ""
    # How many unsettled grants have steps that may write the cell.
    locks: int = 0
    gaps: tuple[Gap, ...] = ()
    pools: tuple[Pool, ...] = ()
    # The entity's version at the cell's last write. It is kept only where the value does not show
    # that there was one: for a cell that stayed empty, and for an entry of a map that has a gap.
    written: int = 0

    @property
    def is_blank(self) -> bool:
        return not (self.locks or self.gaps or self.pools or self.written)


def covers(outer: Path, inner: Path) -> bool:
    """Whether a write at one path replaces what is at another."""
    return inner[: len(outer)] == outer
