"""Writes to a session's entities, which apply together or not at all."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.entity import Change, Head, cell_bytes, get_cell, put_cell
from statelatch_sidecar.domain.values import Json, Path, within
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.policy.expressions import EvaluationError
from statelatch_sidecar.policy.functions import exact_sum
from statelatch_sidecar.policy.model import EntityType, Policy
from statelatch_sidecar.policy.shapes import Field, MapShape, MessageShape, Reading, Shape


class WriteError(Exception):
    """A write that an entity cannot take. The text says why, and quotes no value."""


@dataclass
class _Touched:
    """One entity, part of the way through an edit."""

    base: Head
    fields: dict[str, Json]
    versions: dict[str, int]
    reserved: dict[str, tuple[Path, ...]]
    size_bytes: int
    # By JSON name, the fields whose rules must be checked, and in a map the entries.
    to_check: dict[str, set[str]] = field(default_factory=dict)
    copied_maps: set[str] = field(default_factory=set)
    changed: bool = False
    # Even if nothing changed: the fields that were written, and the maps that were deleted from.
    written: set[str] = field(default_factory=set)
    deleted_from: set[str] = field(default_factory=set)

    def forget_reservations(self, path: Path) -> None:
        """Those at the path or below it were taken from a number that is gone."""
        for holder, paths in list(self.reserved.items()):
            self.reserved[holder] = tuple(other for other in paths if other[: len(path)] != path)
            if not self.reserved[holder]:
                del self.reserved[holder]


class Edit:
    def __init__(
        self, draft: Draft, policy: Policy, looked_up: Mapping[str, int] | None = None
    ) -> None:
        """For a lookup's steps, `looked_up` has versions that its result is no older than."""
        self.draft = draft
        self._looked_up = looked_up
        # The fields in which a lookup would have replaced a newer fact with an older one.
        self.outdated: dict[str, None] = {}
        # A grant settles under the policy that issued it, which need not be the draft's.
        self.policy = policy
        self.state = draft.status.state
        # Several states may have been merged into that one. A grant knows which was its own.
        self.granted_in = ""
        self._touched: dict[str, _Touched] = {}
        self._changes: list[Change] = []

    @property
    def own_state(self) -> str:
        """The state as the edit's policy calls it, which a later policy may have renamed."""
        if self.state in self.policy.states:
            return self.state
        moves = self.draft.policy.state_moves
        earlier = (
            name for name in (self.granted_in, *self.policy.states) if moves.get(name) == self.state
        )
        return next(earlier, self.state)

    def fields(self, name: str) -> dict[str, Json]:
        """An entity's value, with the writes so far."""
        touched = self._touched.get(name)
        return touched.fields if touched else self.draft.entity(name).fields

    def set(self, entity: EntityType, path: Path, value: Json, cause: str) -> None:
        """Write a value, or delete one with None. Reservations on it are no longer returned."""
        touched = self._touch(entity)
        # Returning a reservation is right only if the number that it was added to stays.
        names = path[:1] or entity.shape.by_json_name
        for name in (name for name in names if not self._is_overtaken(touched.base, name)):
            touched.forget_reservations(path or (name,))
        if path:
            self._write(entity, path, value, cause)
            return
        for name in entity.shape.by_json_name:
            self._write(entity, (name,), (value or {}).get(name), cause)

    def reserve(
        self, entity: EntityType, path: Path, amount: float, holder: str, cause: str
    ) -> None:
        self._add(entity, path, amount, cause)
        reserved = self._touch(entity).reserved
        reserved[holder] = (*reserved.get(holder, ()), path)

    def end_reservation(
        self, entity: EntityType, path: Path, returned: float, holder: str, cause: str
    ) -> None:
        reserved = self._touch(entity).reserved
        paths = list(reserved.pop(holder, ()))
        if path in paths:
            paths.remove(path)
            if returned:
                self._add(entity, path, -returned, cause)
        if paths:
            reserved[holder] = tuple(paths)

    def check(self) -> None:
        """Raise unless what was written obeys its field rules and the size limit."""
        for name, touched in self._touched.items():
            if touched.size_bytes > max(limits.ENTITY_BYTES, touched.base.size_bytes):
                raise WriteError(f"`{name}` would grow past {limits.ENTITY_BYTES} bytes")
            if touched.changed or touched.to_check:
                for path, problem in self._broken_rules(self.policy.entities[name], touched):
                    raise WriteError(f"`{path}` {problem}")

    def commit(self) -> None:
        heads = {}
        for name, touched in self._touched.items():
            base = touched.base
            acts = self._looked_up is None and bool(touched.written)
            version = base.version + (acts or touched.versions != base.field_versions)
            acted_on, deleted_from = base.acted_on, base.deleted_from
            if acts:
                acted_on = acted_on | dict.fromkeys(sorted(touched.written), version)
                deleted_from = deleted_from | dict.fromkeys(sorted(touched.deleted_from), version)
            head = Head(
                name=name,
                shared_key=base.shared_key,
                version=version,
                field_versions=touched.versions,
                size_bytes=touched.size_bytes,
                acted_on=acted_on,
                deleted_from=deleted_from,
                reserved=touched.reserved,
            )
            if head != base:
                heads[name] = head
        self.draft.write(heads, self._changes)
        self.draft.move(self.state)

    def _touch(self, entity: EntityType) -> _Touched:
        if entity.name not in self._touched:
            current = self.draft.entity(entity.name)
            head = current.head
            self._touched[entity.name] = _Touched(
                head,
                dict(current.fields),
                dict(head.field_versions),
                dict(head.reserved),
                head.size_bytes,
            )
        return self._touched[entity.name]

    def _is_overtaken(self, head: Head, name: str) -> bool:
        seen = self._looked_up
        return seen is not None and head.acted_on.get(name, 0) > seen.get(head.name, 0)

    def _would_undo(self, head: Head, top: Field, *, adds_entry: bool) -> bool:
        """An absent cell is a fact too, if it was cleared after the lookup's result was made."""
        if self._looked_up is None:
            return False
        if adds_entry:
            return head.deleted_from.get(top.json_name, 0) > self._looked_up.get(head.name, 0)
        return any(self._is_overtaken(head, name) for name in (top.json_name, *top.rivals))

    def _add(self, entity: EntityType, path: Path, amount: float, cause: str) -> None:
        value: Json = self.fields(entity.name)
        shape: Shape = entity.shape
        for name in path:
            value, shape = (value or {}).get(name), _member(shape, name)
        numbers = [shape.json(value or 0), amount]
        total = exact_sum(numbers) if float in map(type, numbers) else sum(numbers)
        self._write(entity, path, shape.json(total), cause)

    def _write(self, entity: EntityType, path: Path, value: Json, cause: str) -> None:
        top = entity.shape.by_json_name[path[0]]
        touched = self._touch(entity)
        touched.written.add(top.json_name)
        if isinstance(top.shape, MapShape) and (len(path) == 1 or value is None):
            touched.deleted_from.add(top.json_name)
        checked = value is not None or len(path) > 1
        keys = touched.to_check.setdefault(top.json_name, set()) if checked else set()
        for key, new in _cells(top, touched.fields, path[1:], value):
            keys.add(key or "")
            self._put(entity, top, key, new, cause)
        if value is not None:
            for displaced in _rivals(entity.shape, path):
                touched.forget_reservations(displaced)
            touched.written.update(top.rivals)
            for rival in top.rivals:
                self._put(entity, entity.shape.by_json_name[rival], None, None, cause)
            if top.name in entity.once:
                touched.versions.setdefault(top.json_name, 1)

    def _put(self, entity: EntityType, top: Field, key: str | None, new: Json, cause: str) -> None:
        touched, name = self._touch(entity), top.json_name
        zero = top.zero if key is None else None
        old, new = get_cell(touched.fields, name, key), None if new == zero else new
        if old == new:
            return
        if self._would_undo(touched.base, top, adds_entry=key is not None and old is None):
            self.outdated[f"{entity.name}.{name}"] = None
            return
        # One edit is one write, however many of the field's parts it fills in.
        if top.name in entity.once and name in touched.base.field_versions:
            raise WriteError(f"`{entity.name}.{name}` may be written only once")
        if key is not None and name not in touched.copied_maps:
            touched.fields[name] = dict(touched.fields.get(name, {}))
            touched.copied_maps.add(name)
        put_cell(touched.fields, name, key, new)
        touched.changed = True
        touched.size_bytes += cell_bytes(key, new) - cell_bytes(key, old)
        version = touched.versions[name] = touched.base.field_versions.get(name, 0) + 1
        self._changes.append(
            Change(
                entity=entity.name,
                field=name,
                version=version,
                cause=cause,
                key=key,
                old=old,
                new=new,
                shared_key=touched.base.shared_key,
                zero=zero,
                secrets=top.secrets if key is None else within(top.secrets, key),
                secret_key=top.secret,
            )
        )

    def _broken_rules(self, entity: EntityType, touched: _Touched) -> Iterator[tuple[str, str]]:
        """Check only what was written, unless a rule spans the whole map or the whole entity."""
        rules, shape = self.policy.types.rules, entity.shape
        value = touched.fields
        if rules.declared(shape.descriptor) is None:
            value = {name: value[name] for name in touched.to_check if name in value}
            for name, entries in value.items():
                top = shape.by_json_name[name]
                if isinstance(top.shape, MapShape) and rules.declared(top.descriptor) is None:
                    value[name] = {k: entries[k] for k in touched.to_check[name] if k in entries}
        reading = Reading("entity", guarded=self.policy.has_secrets)
        message = stored_message(shape, value)
        for top_name, _, path, _, problem in rules.broken(shape, message, reading, entity.name):
            top_field = shape.fields.get(top_name)
            if top_field is None or top_field.json_name in touched.to_check:
                yield path, problem


def stored_message(shape: MessageShape, members: dict[str, Json]) -> Any:
    """Stored fields as a message. They may have been written under a policy with other types."""
    try:
        return shape.native(members)
    except (TypeError, ValueError, KeyError, AttributeError):
        raise EvaluationError("a stored value does not fit its type") from None


def _cells(
    top: Field, fields: dict[str, Json], path: Path, value: Json
) -> list[tuple[str | None, Json]]:
    """The key and new value of each cell that a write below a top-level field replaces."""
    current = fields.get(top.json_name)
    if not isinstance(top.shape, MapShape):
        return [(None, _replaced(top.shape, current, path, value))]
    entries = current or {}
    if path:
        return [(path[0], _replaced(top.shape.element, entries.get(path[0]), path[1:], value))]
    return [(key, (value or {}).get(key)) for key in sorted({*entries, *(value or ())})]


def _replaced(shape: Shape, current: Json, path: Path, value: Json) -> Json:
    """A copy of `current` with `value` at `path`. What is missing on the way is created."""
    if not path or (current is None and value is None):
        return value
    name = path[0]
    members = dict(current or {})
    members[name] = _replaced(_member(shape, name), members.get(name), path[1:], value)
    members = {key: member for key, member in members.items() if member is not None}
    if not isinstance(shape, MessageShape):
        return members
    for rival in shape.by_json_name[name].rivals if name in members else ():
        members.pop(rival, None)
    return shape.with_zeros(members)


def _rivals(shape: Shape, path: Path) -> Iterator[Path]:
    """The members of oneofs, at any depth, that a write at the path clears."""
    for depth, name in enumerate(path):
        if isinstance(shape, MessageShape):
            yield from ((*path[:depth], rival) for rival in shape.by_json_name[name].rivals)
        shape = _member(shape, name)


def _member(shape: Shape, name: str) -> Shape:
    if isinstance(shape, MessageShape):
        return shape.by_json_name[name].shape
    assert isinstance(shape, MapShape)
    return shape.element
