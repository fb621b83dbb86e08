"""Marks: what the engine knows about a cell besides its value.

Most cells have none. A mark is stored in a row of its own, and a record holds only the marks that
it changes, so a record's size does not depend on how many other grants are open.
"""

from hashlib import sha256
from typing import TypeAlias

from statelatch_sidecar.domain.values import Frozen, Json, Path, canonical

# The JSON name of a top-level field and, in a map, a key. With no key it is the whole field.
Cell: TypeAlias = tuple[str, str | None]

WHOLE = "*"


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
    # A digest of the call that left it, where making that call again can make up for it.
    call: str = ""


class Lock(Frozen, frozen=True):
    """A cell that an unsettled grant's steps may write. With no key it is the whole field."""

    entity: str
    field: str
    key: str | None = None
    # The cell's value at the grant, where a step writes it from a let that has read it.
    base: Json = None


class Reset(Frozen, frozen=True):
    """A write that replaced a value. What was reserved on that value is no longer returned."""

    path: Path
    version: int


class Stamp(Frozen, frozen=True):
    """The action or event that supplied a fact, and the time that the fact is from."""

    source: str = ""
    time_us: int = 0


class Mark(Frozen, frozen=True):
    """One cell's mark. A blank mark removes the one that was stored."""

    entity: str
    field: str
    key: str | None = None
    shared_key: str = ""
    # How many unsettled grants have steps that may write the cell.
    locks: int = 0
    gaps: tuple[Gap, ...] = ()
    resets: tuple[Reset, ...] = ()
    # For an entry of a map that has a gap, the entity's version when the entry was written.
    written: int = 0
    # The fields of the cell that have been written, or `WHOLE`. They are kept only where a rule
    # awaits the cell, and its value does not show as much.
    supplied: tuple[str, ...] = ()
    # Where a rule wants the cell fresh: the last lookup that wrote it, and the last that found
    # nothing to write.
    fresh: Stamp = Stamp()
    confirmed: Stamp = Stamp()

    @property
    def is_blank(self) -> bool:
        return self == Mark(self.entity, self.field, self.key, self.shared_key)


def covers(outer: Path, inner: Path) -> bool:
    """Whether a write at one path replaces what is at another."""
    return inner[: len(outer)] == outer


def call_digest(name: str, params: Json) -> str:
    """What a gap keeps of the call that left it."""
    return sha256(canonical([name, params])).hexdigest()[:16]
