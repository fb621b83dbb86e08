"""Writes to a session's entities, which apply together or not at all."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.entities import Entities
from statelatch_sidecar.domain.entity import Change, EntityMeta, cell_bytes
from statelatch_sidecar.domain.marks import Cell, Mark, Reset, Stamp, covers
from statelatch_sidecar.domain.values import Json, Path, within
from statelatch_sidecar.policy.model import EntityType, Policy
from statelatch_sidecar.policy.shapes import Field, MapShape
from statelatch_sidecar.policy.shapes.paths import cell_of, displaced, part_of, replaced, shifted

_TOO_LARGE = "`{}` would grow past {} bytes"


class WriteError(Exception):
    """A write that an entity cannot take. The text says why, and quotes no value."""


class Edit(Entities):
    """A copy of a session's entities that takes writes. `Workspace.keep` makes it the session's."""

    # The action or event whose steps are running, and the time that its facts are from.
    supplier = Stamp()

    def __init__(
        self, base: Entities, policy: Policy, as_of: Mapping[str, int] | None = None
    ) -> None:
        """For a lookup's steps, `as_of` has the entities' versions when the lookup was granted."""
        super().__init__(base.stored, base)
        self._base, self._policy, self._as_of = base, policy, as_of
        self.changes: list[Change] = []
        self.new_metas: dict[str, EntityMeta] = {}
        self.new_marks: dict[tuple[str, str, str | None], Mark] = {}
        # The fields in which a lookup would have replaced a newer fact with an older one.
        self.outdated: dict[str, None] = {}
        # By entity and field, the keys of the cells whose field rules must be checked.
        self._written: dict[str, dict[str, set[str | None]]] = {}

    def set(
        self, entity: EntityType, path: Path, value: Json, cause: str, *, shifts: bool = False
    ) -> None:
        """Write a value, or delete one with None. A write that `shifts` a number replaces none."""
        if not path:
            for name in entity.shape.by_json_name:
                self.set(entity, (name,), (value or {}).get(name), cause)
            return
        self._write(entity, path, value, cause, shifts)
        name, top = entity.name, entity.shape.by_json_name[path[0]]
        if not shifts and (name in self.marked or self.heeds_shifts(name, None)):
            for cleared in (path, *(displaced(entity.shape, path) if value is not None else ())):
                self._mark_replaced(entity, cleared)
        if (name, top.name) in self._policy.awaited:
            key = cell_of(entity.shape, path)[1]
            self.note_supplied(entity, top, key, part_of(entity.shape, path))
            if not (shifts or f"{name}.{top.json_name}" in self.outdated):
                self.note_time(entity, top, key, "fresh")

    def add(self, entity: EntityType, path: Path, amount: float, cause: str) -> None:
        """Reserve an amount, or return one."""
        name, (field, key) = entity.name, cell_of(entity.shape, path)
        total = shifted(entity.shape, path, self.value(name, field, key), amount)
        self._write(entity, path, total, cause, True)
        if field not in (reservable := self.metas[name].reservable):
            self.update_meta(name, reservable=(*reservable, field))

    def heeds_shifts(self, name: str, field: str | None) -> bool:
        """Whether it matters if a write shifts a field, or any field, or else replaces it."""
        meta = self._base.meta(name)
        if meta.reserved or (meta.reservable if field is None else field in meta.reservable):
            return True
        return field is not None and not self.is_since(name, meta.acted_on.get(field, 0))

    def update_meta(self, name: str, **members: Any) -> None:
        """Replace members of an entity's metadata. One edit raises its version once."""
        if (meta := self.new_metas.get(name)) is None:
            meta = self._base.meta(name)
            members["version"] = meta.version + 1
            if meta.shared_key and not meta.entry_counts and self.stored[name].fields:
                members.setdefault("entry_counts", self._counted(name))
        self.metas[name] = self.new_metas[name] = replace(meta, **members)

    def update_mark(self, name: str, cell: Cell, **members: Any) -> None:
        """Replace members of a cell's mark."""
        old = self.mark(name, *cell)
        if (new := replace(old, **members)) != old:
            self.marks[name, *cell] = self.new_marks[name, *cell] = new
            self.marked.add(name)
            self.update_meta(
                name, mark_count=self.meta(name).mark_count + old.is_blank - new.is_blank
            )

    def note_supplied(self, entity: EntityType, top: Field, key: str | None, part: str) -> None:
        """Mark a cell that a rule awaits as supplied, unless its value shows that."""
        name, field = entity.name, top.json_name
        in_part = self._policy.awaited.get((name, top.name))
        if in_part or (top.is_map and key is None) or self.value(name, field, key) is None:
            parts = {*self.mark(name, field, key).supplied, part}
            self.update_mark(name, (field, key), supplied=tuple(sorted(parts)))

    def note_time(self, entity: EntityType, top: Field, key: str | None, member: str) -> None:
        """Stamp a cell that a rule wants fresh. Every lookup stamps, so none passes for another."""
        stamp, sources = self.supplier, self._policy.timed.get((entity.name, top.name))
        if sources and (stamp.source in sources or self._as_of is not None):
            earlier = getattr(self.mark(entity.name, top.json_name, key), member)
            if earlier.source != stamp.source or earlier.time_us < stamp.time_us:
                self.update_mark(entity.name, (top.json_name, key), **{member: stamp})

    def next_version(self, name: str) -> int:
        return self._base.meta(name).version + 1

    def is_since(self, name: str, version: int) -> bool:
        """Whether what this edit writes is no older than a version of an entity."""
        return self._as_of is None or version <= self._as_of.get(name, 0)

    def check(self) -> None:
        """Raise `WriteError` unless what was written obeys the size limit and its field rules."""
        policy, limit = self._policy, limits.ENTITY_BYTES
        for name, written in self._written.items():
            entity, meta = policy.entities[name], self.meta(name)
            if meta.size_bytes > limit and not entity.shared_by:
                if meta.size_bytes > self._base.meta(name).size_bytes:
                    raise WriteError(_TOO_LARGE.format(name, limit))
            elif meta.size_bytes > limit:
                # A shared entity is read cell by cell, so only a cell has a limit.
                for change in self.changes:
                    if change.entity == name and cell_bytes(change.key, change.new) > limit:
                        raise WriteError(_TOO_LARGE.format(f"{name}.{change.field}", limit))
            rules = policy.types.rules
            if problem := rules.broken_write(entity.shape, name, self, written, policy.has_secrets):
                raise WriteError(problem)

    def _counted(self, name: str) -> dict[str, int]:
        """The sizes of a shared entity's maps, which format 1 did not count."""
        stored, entity, counts = self.stored[name], self._policy.entities.get(name), {}
        known = entity.shape.by_json_name if entity else {}
        for field, value in () if stored.loaded else sorted(stored.fields.items()):
            # A field that this policy lacks may be a map too.
            if isinstance(value, dict) and (field not in known or known[field].is_map):
                counts[field] = len(value)
        return counts

    def _write(self, entity: EntityType, path: Path, value: Json, cause: str, shifts: bool) -> None:
        """Write a value at a path, as changes to the cells that it covers."""
        name, field, top = entity.name, path[0], entity.shape.by_json_name[path[0]]
        cells: dict[str | None, Json]
        if not isinstance(top.shape, MapShape):
            inner = path[1:]
            cells = {
                None: replaced(top.shape, self.value(name, field), inner, value) if inner else value
            }
        elif path[1:]:
            current = self.value(name, field, path[1])
            cells = {path[1]: replaced(top.shape.element, current, path[2:], value)}
        else:
            old_keys = self.value(name, field) or ()
            cells = {key: (value or {}).get(key) for key in sorted({*old_keys, *(value or ())})}
        for key, new in cells.items():
            self._put(entity, top, key, new, cause, shifts)
        keys = self._written.setdefault(name, {}).setdefault(field, set())
        # Clearing a whole field breaks no rule.
        if value is not None or path[1:]:
            keys.update(cells or (None,))
        rivals = top.rivals if value is not None else ()
        for rival in rivals:
            self._put(entity, entity.shape.by_json_name[rival], None, None, cause, shifts)
        meta = self.meta(name)
        if top.name in entity.once and value is not None and field not in meta.field_versions:
            self.update_meta(name, field_versions={**meta.field_versions, field: 1})
        if self._as_of is None:
            # Even a write that changes nothing is newer than the result of an open lookup.
            acted = dict.fromkeys((field, *rivals), meta.version + (name not in self.new_metas))
            deletes = top.is_map and (len(path) == 1 or value is None)
            deleted_from = meta.deleted_from | acted if deletes else meta.deleted_from
            self.update_meta(name, acted_on=meta.acted_on | acted, deleted_from=deleted_from)

    def _put(
        self, entity: EntityType, top: Field, key: str | None, new: Json, cause: str, shifts: bool
    ) -> None:
        """Write one cell, unless a lookup would replace a newer fact with an older one."""
        name, field, base = entity.name, top.json_name, self._base.meta(entity.name)
        zero = top.zero if key is None else None
        old, new = self.value(name, field, key), None if new == zero else new
        if old == new:
            return
        if self._as_of is not None and not shifts:
            # An absent entry is a fact too, if it was deleted after the lookup's result was made.
            newer = base.deleted_from if key is not None and old is None else base.acted_on
            if not all(self.is_since(name, newer.get(f, 0)) for f in (field, *top.rivals)):
                self.outdated[f"{name}.{field}"] = None
                return
        # One edit is one write, however many of the field's parts it fills in.
        if top.name in entity.once and field in base.field_versions:
            raise WriteError(f"`{name}.{field}` may be written only once")
        secrets = top.secrets if key is None or not top.secrets else within(top.secrets, key)
        self._change(name, field, key, old, new, cause, zero, secrets, top.secret)

    def put(self, name: str, field: str, key: str | None, new: Json, cause: str) -> None:
        """Write a cell of one of the engine's own entities, which have no type and no rules."""
        if (old := self.value(name, field, key)) != new:
            self._change(name, field, key, old, new, cause)

    def _change(
        self, name: str, field: str, key: str | None, old: Json, new: Json, cause: str, *shown: Any
    ) -> None:
        """Change a cell. `shown` has the members of a `Change` that say how readers see it."""
        self.cells.setdefault((name, field), {})[key] = new
        base = self._base.meta(name)
        meta, version = self.new_metas.get(name, base), base.field_versions.get(field, 0) + 1
        size_bytes = meta.size_bytes + cell_bytes(key, new) - cell_bytes(key, old)
        versions = {**meta.field_versions, field: version}
        self.update_meta(name, field_versions=versions, size_bytes=size_bytes)
        counts = self.metas[name].entry_counts
        if base.shared_key and key is not None:
            count = counts.get(field, 0) + (old is None) - (new is None)
            self.update_meta(name, entry_counts={**counts, field: count})
        elif field in counts:
            self.update_meta(name, entry_counts={f: n for f, n in counts.items() if f != field})
        self.changes.append(
            Change(name, field, version, cause, key, old, new, base.shared_key, *shown)
        )

    def _mark_replaced(self, entity: EntityType, path: Path) -> None:
        """Mark a replaced value: it is known from here on, and includes no earlier reservation."""
        name, (field, key) = entity.name, cell_of(entity.shape, path)
        if f"{name}.{field}" in self.outdated:
            return
        base, version = self._base.meta(name), self.next_version(name)
        is_newest = self.is_since(name, base.acted_on.get(field, 0))
        for mark in self.marks_over(name, field, key, entity.shape.by_json_name[field].is_map):
            recent = [gap for gap in mark.gaps if self.is_since(name, gap.version)]
            gaps = tuple(g for g in mark.gaps if not (g in recent and covers(path, g.path)))
            resets = tuple(r for r in mark.resets if not (is_newest and covers(path, r.path)))
            self.update_mark(name, (field, mark.key), gaps=gaps, resets=resets)
            # One whole entry is known again, in a map that is otherwise unknown.
            if gaps and mark.key is None and path[1:] == (key,) and len(recent) == len(gaps):
                self.update_mark(name, (field, key), written=version)
        if is_newest and (field in base.reservable or base.reserved):
            resets = (*self.mark(name, field, key).resets, Reset(path, version))
            self.update_mark(name, (field, key), resets=resets)
