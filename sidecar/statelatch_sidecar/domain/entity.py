"""Entities as cells.

A cell is a top-level field, or one entry of a top-level map. Cells are what is read, written,
stored and diffed, so a decision's cost does not grow with the rest of its session.
"""

import hashlib
from collections.abc import Iterable

from statelatch_sidecar.domain.marks import Cell, Mark
from statelatch_sidecar.domain.values import Frozen, Json, Path, Secrets, canonical, encode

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


class Head(Frozen, frozen=True):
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
    # By decision, the numbers that it reserved under format 1. The next write moves them to marks.
    reserved: dict[str, tuple[Path, ...]] = {}
    mark_count: int = 0


class Entity(Frozen, frozen=True):
    head: Head
    fields: dict[str, Json] = {}
    marks: dict[Cell, Mark] = {}

    def cell(self, field: str, key: str | None) -> Json:
        """A field's value, or one entry of a map. None when it is absent."""
        value = self.fields.get(field)
        return value if key is None or value is None else value.get(key)

    def count(self, field: str) -> int:
        """How many entries a map has."""
        return len(self.fields.get(field, ()))

    def mark(self, field: str, key: str | None) -> Mark | None:
        return self.marks.get((field, key))

    def marks_of(self, field: str | None) -> list[Mark]:
        """The marks on a field and on its entries. With no field, all of them."""
        return [mark for mark in self.marks.values() if field in (None, mark.field)]

    def after(self, head: Head, changes: Iterable[Change], marks: Iterable[Mark] = ()) -> "Entity":
        fields = dict(self.fields)
        copied: set[str] = set()
        for change in changes:
            if change.key is not None and change.field not in copied:
                fields[change.field] = dict(fields.get(change.field, {}))
                copied.add(change.field)
            put_cell(fields, change.field, change.key, change.new)
        merged = self.marks
        if changed := {(mark.field, mark.key): mark for mark in marks}:
            merged = merged | changed
            for cell, mark in changed.items():
                if mark.is_blank:
                    del merged[cell]
        return Entity(head, fields, merged)


def get_cell(fields: dict[str, Json], field: str, key: str | None) -> Json:
    return fields.get(field) if key is None else fields.get(field, {}).get(key)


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
