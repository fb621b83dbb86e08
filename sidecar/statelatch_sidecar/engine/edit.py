"""Writes to a session's entities, which apply together or not at all."""

from collections import Counter
from collections.abc import Container, Mapping
from typing import Any

from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.entities import Entities
from statelatch_sidecar.domain.entity import Change, Head, cell_bytes
from statelatch_sidecar.domain.marks import Cell, Mark, Pool, covers
from statelatch_sidecar.domain.values import Json, Path, within
from statelatch_sidecar.policy.model import EntityType, Policy
from statelatch_sidecar.policy.paths import cell_of, displaced, replaced, shifted
from statelatch_sidecar.policy.shapes import Field, MapShape


class WriteError(Exception):
    """A write that an entity cannot take. The text says why, and quotes no value."""


class Edit(Entities):
    """A copy of a session's entities that takes writes. `Workspace.keep` makes it the session's."""

    def __init__(
        self, base: Entities, policy: Policy, as_of: Mapping[str, int] | None = None
    ) -> None:
        """For a lookup's steps, `as_of` has the entities' versions when the lookup was granted."""
        super().__init__(base.stored, base)
        self._base, self._policy, self._as_of = base, policy, as_of
        self.changes: list[Change] = []
        self.new_marks: dict[tuple[str, str, str | None], Mark] = {}
        # The fields in which a lookup would have replaced a newer fact with an older one.
        self.outdated: dict[str, None] = {}
        # By entity and field, the keys of the cells that were written, even with no change.
        self.written: dict[str, dict[str, set[str | None]]] = {}
        # By entity, the maps that lost an entry or a part of one, and the fields' new versions.
        self._deleted_from: dict[str, set[str]] = {}
        self._versions: dict[str, dict[str, int]] = {}
        for name, entity in base.stored.items():
            if entity.head.reserved and base.head(name).reserved and name in policy.entities:
                self._pool_reserved(policy.entities[name])

    def set(
        self, entity: EntityType, path: Path, value: Json, cause: str, kept: Container[Pool] = ()
    ) -> None:
        """Write a value, or delete one with None.

        The value is known from here on. Reservations on a number that it replaces are no longer
        returned, except those in the pools that are `kept`.
        """
        if not path:
            for name in entity.shape.by_json_name:
                self.set(entity, (name,), (value or {}).get(name), cause, kept)
            return
        self._write(entity, path, value, cause)
        if entity.name in self.marked:
            for cleared in (path, *(displaced(entity.shape, path) if value is not None else ())):
                self._renew_marks(entity, cleared, kept)
        field, key = cell_of(entity.shape, path)
        top = entity.shape.by_json_name[field]
        if (entity.name, top.name) in self._policy.awaited:
            self.note_written(entity.name, top, key)

    def add(self, entity: EntityType, path: Path, amount: float, cause: str) -> None:
        field, key = cell_of(entity.shape, path)
        total = shifted(entity.shape, path, self.value(entity.name, field, key), amount)
        self._write(entity, path, total, cause)

    def remark(self, name: str, cell: Cell, **members: Any) -> None:
        """Replace members of a cell's mark."""
        old = self.mark(name, *cell)
        if (new := replace(old, **members)) != old:
            self.marks[name, *cell] = self.new_marks[name, *cell] = new
            self.marked.add(name)

    def note_written(self, name: str, top: Field, key: str | None) -> None:
        """Mark a cell as written, unless its value shows that. No entry does for a whole map."""
        field, is_whole_map = top.json_name, top.is_map and key is None
        is_shown = not is_whole_map and self.value(name, field, key) is not None
        if not (is_shown or self.mark(name, field, key).written):
            self.remark(name, (field, key), written=self.next_version(name))

    def next_version(self, name: str) -> int:
        return self._base.head(name).version + 1

    def is_since(self, name: str, version: int) -> bool:
        """Whether what this edit writes is no older than a version of an entity."""
        return self._as_of is None or version <= self._as_of.get(name, 0)

    def check(self) -> None:
        """Raise `WriteError` unless what was written obeys the size limit and its field rules."""
        for name, written in self.written.items():
            entity, base = self._policy.entities[name], self._base.head(name)
            changes = [change for change in self.changes if change.entity == name]
            if entity.shared_by:
                # A shared entity is read cell by cell, so only a cell has a limit.
                size_bytes = max((cell_bytes(c.key, c.new) for c in changes), default=0)
                limit_bytes = limits.ENTITY_BYTES
            else:
                size_bytes = base.size_bytes + sum(map(_growth_bytes, changes))
                limit_bytes = max(limits.ENTITY_BYTES, base.size_bytes)
            if size_bytes > limit_bytes:
                raise WriteError(f"`{name}` would grow past {limits.ENTITY_BYTES} bytes")
            if problem := self._policy.types.rules.broken_write(
                entity.shape, name, self, written, self._policy.has_secrets
            ):
                raise WriteError(problem)

    def finish(self) -> dict[str, Head]:
        """Bring the heads up to date, and return those that changed."""
        heads = {}
        for name in self.written | {place[0]: {} for place in self.new_marks}:
            base = self.head(name)
            marks = {cell: mark for cell, mark in self.new_marks.items() if cell[0] == name}
            acts = self._as_of is None and name in self.written
            if not (acts or marks or name in self._versions):
                continue
            version, acted_on, deleted_from = base.version + 1, base.acted_on, base.deleted_from
            if acts:
                acted_on = acted_on | dict.fromkeys(sorted(self.written[name]), version)
                deleted = sorted(self._deleted_from.get(name, ()))
                deleted_from = deleted_from | dict.fromkeys(deleted, version)
            growth_bytes = sum(_growth_bytes(c) for c in self.changes if c.entity == name)
            added = sum(self._base.mark(*cell).is_blank - m.is_blank for cell, m in marks.items())
            heads[name] = replace(
                base,
                version=version,
                field_versions=base.field_versions | self._versions.get(name, {}),
                size_bytes=base.size_bytes + growth_bytes,
                acted_on=acted_on,
                deleted_from=deleted_from,
                mark_count=base.mark_count + added,
                entry_counts=self._entry_counts(base) if base.shared_key else {},
            )
        self.heads |= heads
        return heads

    def _entry_counts(self, base: Head) -> dict[str, int]:
        """The sizes of a shared entity's maps after this edit."""
        counts, stored = dict(base.entry_counts), self.stored[base.name]
        if not (counts or stored.loaded):
            # Format 1 did not count. A field that this policy lacks may be a map too.
            entity = self._policy.entities.get(base.name)
            known = entity.shape.by_json_name if entity else {}
            for field, value in sorted(stored.fields.items()):
                if isinstance(value, dict) and (field not in known or known[field].is_map):
                    counts[field] = len(value)
        for change in self.changes:
            if change.entity == base.name and change.key is None:
                counts.pop(change.field, None)
            elif change.entity == base.name:
                added = (change.old is None) - (change.new is None)
                counts[change.field] = counts.get(change.field, 0) + added
        return counts

    def _pool_reserved(self, entity: EntityType) -> None:
        """Move the reservations that format 1 listed in a head into pools of version 0."""
        head = self.head(entity.name)
        counts = Counter(path for paths in head.reserved.values() for path in paths)
        if all(path[0] in entity.shape.by_json_name for path in counts):
            self.heads[entity.name] = replace(head, reserved={})
            for path, count in counts.items():
                cell = cell_of(entity.shape, path)
                pools = (*self.mark(entity.name, *cell).pools, Pool(path, 0, count, 0))
                self.remark(entity.name, cell, pools=pools)

    def _write(self, entity: EntityType, path: Path, value: Json, cause: str) -> None:
        name, top = entity.name, entity.shape.by_json_name[path[0]]
        written = self.written.setdefault(name, {})
        keys = written.setdefault(top.json_name, set())
        cells: dict[str | None, Json]
        if not isinstance(top.shape, MapShape):
            current = self.value(name, top.json_name) if path[1:] else None
            cells = {None: replaced(top.shape, current, path[1:], value)}
        elif path[1:]:
            current = self.value(name, top.json_name, path[1])
            cells = {path[1]: replaced(top.shape.element, current, path[2:], value)}
        else:
            old_keys = self.value(name, top.json_name) or ()
            cells = {key: (value or {}).get(key) for key in sorted({*old_keys, *(value or ())})}
        if top.is_map and (len(path) == 1 or value is None):
            self._deleted_from.setdefault(name, set()).add(top.json_name)
        for key, new in cells.items():
            self._put(entity, top, key, new, cause)
        # Clearing a whole field breaks no rule.
        if value is not None or path[1:]:
            keys.update(cells or (None,))
        if value is not None:
            for rival in top.rivals:
                written.setdefault(rival, set())
                self._put(entity, entity.shape.by_json_name[rival], None, None, cause)
            if top.name in entity.once and top.json_name not in self.head(name).field_versions:
                self._versions.setdefault(name, {})[top.json_name] = 1

    def _put(self, entity: EntityType, top: Field, key: str | None, new: Json, cause: str) -> None:
        name, field, head = entity.name, top.json_name, self.head(entity.name)
        zero = top.zero if key is None else None
        old, new = self.value(name, field, key), None if new == zero else new
        if old == new:
            return
        # An absent entry is a fact too, if it was deleted after the lookup's result was made.
        newer = head.deleted_from if key is not None and old is None else head.acted_on
        if newer and not all(self.is_since(name, newer.get(f, 0)) for f in (field, *top.rivals)):
            self.outdated[f"{name}.{field}"] = None
            return
        # One edit is one write, however many of the field's parts it fills in.
        if top.name in entity.once and field in head.field_versions:
            raise WriteError(f"`{name}.{field}` may be written only once")
        self.cells.setdefault((name, field), {})[key] = new
        version = self._versions.setdefault(name, {})[field] = head.field_versions.get(field, 0) + 1
        secrets = top.secrets if key is None or not top.secrets else within(top.secrets, key)
        self.changes.append(
            Change(
                name,
                field,
                version,
                cause,
                key,
                old,
                new,
                head.shared_key,
                zero,
                secrets,
                top.secret,
            )
        )

    def _renew_marks(self, entity: EntityType, path: Path, kept: Container[Pool]) -> None:
        """Close the gaps and end the pools that a write at the path covers."""
        name, (field, key) = entity.name, cell_of(entity.shape, path)
        if f"{name}.{field}" in self.outdated:
            return
        overtaken = not self.is_since(name, self.head(name).acted_on.get(field, 0))
        for mark in self.marks_over(name, field, key, entity.shape.by_json_name[field].is_map):
            recent = [gap for gap in mark.gaps if self.is_since(name, gap.version)]
            gaps = tuple(g for g in mark.gaps if not (g in recent and covers(path, g.path)))
            pools = tuple(
                p for p in mark.pools if overtaken or p in kept or not covers(path, p.path)
            )
            self.remark(name, (field, mark.key), gaps=gaps, pools=pools)
            # One whole entry is known again, in a map that is otherwise unknown.
            if gaps and mark.key is None and path[1:] == (key,) and len(recent) == len(gaps):
                self.remark(name, (field, key), written=self.next_version(name))


def _growth_bytes(change: Change) -> int:
    return cell_bytes(change.key, change.new) - cell_bytes(change.key, change.old)
