"""Entities as cells.

A cell is a top-level field, or one entry of a top-level map. Cells are what is read, written,
stored and diffed, so a decision's cost does not grow with the rest of its session. A large shared
entity is not even loaded whole: its map entries and its marks come by key, as they are read.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from statelatch_sidecar.domain.marks import Cell, Mark
from statelatch_sidecar.domain.values import Frozen, Json, Path, Secrets, canonical, encode

# The engine's own entities, which no policy can name and no reader is shown.
ORIGINS, COUNTER_PREFIX = "_origins", "_counter:"
_MODULUS = 1 << 256


class Change(Frozen, frozen=True):
    """One cell's write. A value of None is an absent cell."""

    entity: str
    field: str
    version: int
    cause: str
    key: str | None = None
    old: Json = None
    new: Json = None
    shared_key: str = ""
    # What an absent cell reads as, for a field that cannot tell unset from zero.
    zero: Json = None
    secrets: Secrets = ()
    secret_key: bool = False


class EntityMeta(Frozen, frozen=True):
    """What is known of an entity besides its value."""

    name: str
    shared_key: str = ""
    version: int = 0
    field_versions: dict[str, int] = {}
    size_bytes: int = 0
    # By field, the entity's version when anything but a lookup last wrote it.
    acted_on: dict[str, int] = {}
    # By map, the same for a write that deletes an entry or a part of one, or replaces them all.
    deleted_from: dict[str, int] = {}
    # By decision, the numbers that it reserved under format 1. Replacing one removed it here.
    reserved: dict[str, tuple[Path, ...]] = {}
    mark_count: int = 0
    # The fields on which anything has ever been reserved.
    reservable: tuple[str, ...] = ()
    # For a shared entity, the size of each map that has had an entry. Format 1 did not count them.
    entry_counts: dict[str, int] = {}


class Span(NamedTuple):
    """A part of a shared entity, with its marks: one cell, one field or, with no field, all."""

    name: str
    shared_key: str
    field: str | None = None
    key: str | None = None
    # With a field and no key: the span is that field's own cell, without any entries.
    is_cell: bool = False


class SpanNotLoaded(Exception):
    """A read needs a part of an entity that is not in memory. Load it, then read again."""

    def __init__(self, span: Span) -> None:
        self.span = span


# While it is set, a read of a cell that is not loaded calls this function instead of raising.
CELL_SOURCE: ContextVar[Callable[[EntityMeta, Span], "Entity"] | None] = ContextVar(
    "cells", default=None
)


class Loaded(Frozen, frozen=True):
    """How much of a large entity is in memory, besides every field that is not a map."""

    values: frozenset[Cell] = frozenset()
    marks: frozenset[Cell] = frozenset()
    # The fields that are in memory with all their entries and marks.
    fields: frozenset[str] = frozenset()


class Entity(Frozen, frozen=True):
    """An entity's value and marks. Unless it is whole, a read may raise `SpanNotLoaded`."""

    meta: EntityMeta
    fields: dict[str, Json] = {}
    marks: dict[Cell, Mark] = {}
    # None when it is whole.
    loaded: Loaded | None = None

    def cell(self, field: str, key: str | None) -> Json:
        """A field's value, or one entry of a map. None when it is absent."""
        loaded = self.loaded
        if (
            loaded
            and self.meta.entry_counts.get(field)
            and not (field in loaded.fields or (key is not None and (field, key) in loaded.values))
        ):
            if key is None:
                raise self._missing(field)
            return self._with_cell(field, key).cell(field, key)
        value = self.fields.get(field)
        return value if key is None or value is None else value.get(key)

    def count(self, field: str) -> int:
        """How many entries a map has."""
        if self.loaded:
            return self.meta.entry_counts.get(field, 0)
        return len(self.fields.get(field, ()))

    def mark(self, field: str, key: str | None) -> Mark | None:
        if self.loaded and (field, key) not in self.loaded.marks and self._may_lack_marks(field):
            return self._with_cell(field, key).mark(field, key)
        return self.marks.get((field, key))

    def marks_of(self, field: str | None) -> list[Mark]:
        """The marks on a field and on its entries. With no field, all of them."""
        if self._may_lack_marks(field):
            raise self._missing(field)
        return [mark for mark in self.marks.values() if field in (None, mark.field)]

    def has(self, span: Span) -> bool:
        """Whether a span has been loaded."""
        loaded, cell = self.loaded, (span.field, span.key)
        if loaded is None or span.field in loaded.fields:
            return True
        return span.is_cell and cell in loaded.values and cell in loaded.marks

    def require_whole(self) -> None:
        if self.loaded:
            raise self._missing(None)

    def after(
        self, meta: EntityMeta, changes: Sequence[Change], marks: Sequence[Mark] = ()
    ) -> "Entity":
        """The entity once a record's changes and marks are applied. It reads nothing."""
        fields, merged, loaded = dict(self.fields), self.marks, self.loaded
        copied: set[str] = set()
        for change in changes:
            if change.key is not None and change.field not in copied:
                fields[change.field] = dict(fields.get(change.field, {}))
                copied.add(change.field)
            put_cell(fields, change.field, change.key, change.new)
        if marks:
            merged = dict(merged)
            for mark in marks:
                merged[mark.field, mark.key] = mark
                if mark.is_blank:
                    del merged[mark.field, mark.key]
        if loaded:
            loaded = Loaded(
                loaded.values.union([(change.field, change.key) for change in changes]),
                loaded.marks.union([(mark.field, mark.key) for mark in marks]),
                loaded.fields,
            )
        return Entity(meta, fields, merged, loaded)

    def _may_lack_marks(self, field: str | None) -> bool:
        loaded = self.loaded
        return bool(
            loaded and field not in loaded.fields and len(self.marks) < self.meta.mark_count
        )

    def _with_cell(self, field: str, key: str | None) -> "Entity":
        span = Span(self.meta.name, self.meta.shared_key, field, key, is_cell=True)
        if source := CELL_SOURCE.get():
            return source(self.meta, span)
        raise SpanNotLoaded(span)

    def _missing(self, field: str | None) -> SpanNotLoaded:
        return SpanNotLoaded(Span(self.meta.name, self.meta.shared_key, field))


def put_cell(fields: dict[str, Json], field: str, key: str | None, value: Json) -> None:
    holder, name = (fields, field) if key is None else (fields.setdefault(field, {}), key)
    if value is None:
        holder.pop(name, None)
    else:
        holder[name] = value
    if key is not None and not holder:
        del fields[field]


def cell_bytes(key: str | None, value: Json) -> int:
    """What a cell adds to its entity's size."""
    return 0 if value is None else len(encode((key, value)))


def cell_digest(salt: bytes, entity: str, field: str, key: str | None, value: Json) -> int:
    if value is None:
        return 0
    return int.from_bytes(hashlib.sha256(salt + canonical([entity, field, key, value])).digest())


def digest_after(salt: bytes, digest: bytes, changes: Iterable[Change]) -> bytes:
    """The sum of a session's own cells' digests, moved on by some changes."""
    total = int.from_bytes(digest)
    for change in changes:
        if not change.shared_key:
            place = (salt, change.entity, change.field, change.key)
            total += cell_digest(*place, change.new) - cell_digest(*place, change.old)
    return (total % _MODULUS).to_bytes(32)


def fingerprint(salt: bytes, digest: bytes, state: str) -> str:
    return hashlib.sha256(salt + digest + state.encode()).hexdigest()
