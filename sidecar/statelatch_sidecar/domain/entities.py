"""The entities of one session, with a command's writes laid over them."""

from statelatch_sidecar.domain.entity import Change, Entity, EntityMeta
from statelatch_sidecar.domain.marks import Mark
from statelatch_sidecar.domain.values import Json


class Entities:
    """Stored entities under a layer of writes, which reads see first. No write copies a map."""

    def __init__(self, stored: dict[str, Entity], over: "Entities | None" = None) -> None:
        """Start with no writes, or with a copy of the writes in `over`."""
        self.stored = stored
        self.metas: dict[str, EntityMeta] = dict(over.metas) if over else {}
        # By entity and field, then by key. A value of None is a deleted cell.
        self.cells: dict[tuple[str, str], dict[str | None, Json]] = {}
        self.marks: dict[tuple[str, str, str | None], Mark] = dict(over.marks) if over else {}
        # The entities that may have a mark. Reading any other needs no look at the marks.
        self.marked: set[str] = set(over.marked) if over else set()
        for place, cells in over.cells.items() if over else ():
            self.cells[place] = dict(cells)
        for name, entity in () if over and over.stored is stored else stored.items():
            if entity.meta.mark_count:
                self.marked.add(name)

    def meta(self, name: str) -> EntityMeta:
        stored = self.stored.get(name)
        return self.metas.get(name) or (stored.meta if stored else EntityMeta(name))

    def value(self, name: str, field: str, key: str | None = None) -> Json:
        """A field's value, or one entry of a map. None when it is absent."""
        written = self.cells.get((name, field))
        if written and key in written:
            return written[key]
        stored = self.stored.get(name)
        value = stored.cell(field, key) if stored else None
        if written and key is None:
            entries = (value or {}) | written
            return {key: entry for key, entry in entries.items() if entry is not None} or None
        return value

    def count(self, name: str, field: str) -> int:
        """How many entries a map had before the writes."""
        return self.stored[name].count(field) if name in self.stored else 0

    def mark(self, name: str, field: str, key: str | None) -> Mark:
        """A cell's mark, which is blank for most."""
        stored = self.stored.get(name)
        found = self.marks.get((name, field, key)) or (stored and stored.mark(field, key))
        return found or Mark(name, field, key, stored.meta.shared_key if stored else "")

    def marks_over(self, name: str, field: str | None, key: str | None, is_map: bool) -> list[Mark]:
        """The marks that bear on an entry, on a field or, with no field, on a whole entity."""
        if name not in self.marked:
            return []
        if field is not None and (key is not None or not is_map):
            return [self.mark(name, field, each) for each in dict.fromkeys((None, key))]
        stored = self.stored[name].marks_of(field) if name in self.stored else []
        marks = {(name, mark.field, mark.key): mark for mark in stored} | self.marks
        found = [m for m in marks.values() if m.entity == name and field in (None, m.field)]
        return sorted(found, key=lambda mark: (mark.field, mark.key is not None, mark.key))

    def is_supplied(self, name: str, field: str, key: str | None, is_map: bool) -> bool:
        """Whether a cell has been written, or left empty on purpose."""
        if key is None and field in self.meta(name).field_versions:
            return True
        if self.value(name, field, key) is not None:
            return True
        return any(mark.supplied for mark in self.marks_over(name, field, key, is_map))

    def versions(self) -> dict[str, int]:
        """The version of each entity whose facts a lookup's result could be older than."""
        metas = map(self.meta, sorted(self.stored.keys() | self.metas.keys()))
        return {meta.name: meta.version for meta in metas if meta.acted_on or meta.mark_count}

    def entity(self, name: str) -> Entity:
        """One entity with the writes applied."""
        stored = self.stored.get(name) or Entity(EntityMeta(name))
        stored.require_whole()
        changes = [
            Change(name, field, 0, "", key, new=value)
            for (owner, field), cells in self.cells.items()
            for key, value in cells.items()
            if owner == name
        ]
        marks = [mark for mark in self.marks.values() if mark.entity == name]
        return stored.after(self.meta(name), changes, marks)
