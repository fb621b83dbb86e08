"""Keeping a rule from passing on a value before the lookup that its `from` names."""

from collections.abc import Set
from typing import Any

from statelatch_sidecar.domain.marks import WHOLE
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.engine.scope import Scope, Unknown
from statelatch_sidecar.policy.cel import MessageValue, Value
from statelatch_sidecar.policy.expressions import Site, VariableKind
from statelatch_sidecar.policy.model import Rule
from statelatch_sidecar.policy.shapes import Field, MapShape


class AwaitingScope(Scope):
    """A scope in which reading what a rule awaits raises `Unknown` until it is supplied."""

    def __init__(self, scope: Scope, rule: Rule) -> None:
        super().__init__(scope.session)
        self.inputs, self.retry_of, self._rule = dict(scope.inputs), scope.retry_of, rule

    def read(self, site: Site, key: Value = None) -> Value:
        message = super().read(site, key)
        if site.kind is not VariableKind.ENTITY:
            return message
        members = dict(message.members)
        for field in (site.field,) if site.field else message.type.fields.values():
            if (site.name, field.name) in self._rule.awaited:
                text = None
                if isinstance(field.shape, MapShape) and key is not None:
                    text = field.shape.key_text(key)
                members |= self._supplied(site.name, field, text, members.get(field.json_name))
        return MessageValue(message.type, members)

    def _supplied(self, name: str, field: Field, key: str | None, value: Json) -> dict[str, Json]:
        """Raise `Unknown` unless an awaited field is supplied and fresh.

        Return the field, with its unsupplied parts made unreadable, if the rule awaits parts.
        """
        entities, why = self.session.entities, f"`{name}.{field.name}` has not been looked up"
        if not entities.is_supplied(name, field.json_name, key, field.is_map):
            raise Unknown(why, ())
        parts = {part for owner, part in self._rule.awaited_parts if owner == (name, field.name)}
        if self._rule.within_us:
            for own_key, own in (value if field.is_map and value else {key: value}).items():
                is_empty = not any(map(own.get, parts)) if parts and own else own in (None, {})
                if not self._is_fresh(name, field, own_key, is_empty=is_empty):
                    raise Unknown(f"`{name}.{field.name}` was looked up too long ago", ())

        def cell(key: str | None, members: Json) -> Json:
            marks = entities.marks_over(name, field.json_name, key, field.is_map)
            supplied = {part for mark in marks for part in mark.supplied}
            return members if WHOLE in supplied else _Cell(members, parts - supplied, why)

        if not parts or (value is None and field.is_map):
            return {}
        if not field.is_map:
            return {field.json_name: cell(None, value or {})}
        return {field.json_name: {key: cell(key, entry) for key, entry in value.items()}}

    def _is_fresh(self, name: str, field: Field, key: str | None, *, is_empty: bool) -> bool:
        """Whether a cell was looked up in time. A lookup that found nothing renews no old value."""
        rule, entities = self._rule, self.session.entities
        marks = [entities.mark(name, field.json_name, each) for each in (key, None)]
        stamps = [max((mark.fresh for mark in marks), key=lambda stamp: stamp.time_us)]
        stamps += [mark.confirmed for mark in marks if is_empty]
        earliest_us = self.session.now_us - rule.within_us
        return any(s.source in rule.sources and s.time_us >= earliest_us for s in stamps)


class _Cell(dict[str, Json]):
    """A message's members, of which some are awaited. Those that are still zero cannot be read."""

    def __init__(self, members: Json, awaited: Set[str], why: str) -> None:
        super().__init__(members)
        self._unwritten, self._why = {name for name in awaited if not members.get(name)}, why

    def get(self, name: str, default: Json = None) -> Json:
        return super().get(name) if self.__contains__(name) else default

    def __contains__(self, name: Any) -> bool:
        if name in self._unwritten:
            raise Unknown(self._why, ())
        return super().__contains__(name)
