"""Steps, and the writes that they make."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.expressions import Expression, Frame, Site, VariableKind
from statelatch_sidecar.policy.expressions.templates import Template
from statelatch_sidecar.policy.model.entities import EntityType, FieldName, overlap
from statelatch_sidecar.policy.shapes import (
    Field,
    MapShape,
    Shape,
    ShapeError,
)


@dataclass(frozen=True)
class Target:
    """A place in an entity: fields, and the keys of maps."""

    text: str
    entity: EntityType
    parts: tuple[Field | Expression, ...]
    # The type of the value there, and whether a field on the way is `debug_redact`.
    shape: Shape
    secret: bool

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """The top-level fields that a write here changes. One member of a oneof clears the rest."""
        shape, first = self.entity.shape, self.parts[0] if self.parts else None
        if not isinstance(first, Field):
            return tuple(shape.fields.values())
        return (first, *(shape.by_json_name[rival] for rival in first.rivals))

    @cached_property
    def places(self) -> frozenset[FieldName]:
        """The names of `fields`."""
        return frozenset((self.entity.name, field.name) for field in self.fields)

    @cached_property
    def part(self) -> str:
        """The JSON name of the field inside a cell that is written. Empty for a whole cell."""
        match self.parts:
            case (Field(), Field() as inner, *_) | (Field(), Expression(), Field() as inner, *_):
                return inner.json_name
        return ""

    @property
    def keys(self) -> list[Expression]:
        return [part for part in self.parts if isinstance(part, Expression)]

    @cached_property
    def site(self) -> Site:
        """The read of the top-level field that it leads into."""
        return Site(self.entity.name, VariableKind.ENTITY, self.entity.shape, self.fields[0])

    @cached_property
    def _tables(self) -> list[MapShape]:
        """The type of the map for each of `keys`."""
        shape: Shape = self.entity.shape
        tables = []
        for part in self.parts:
            if isinstance(part, Field):
                shape = part.shape
            else:
                assert isinstance(shape, MapShape)
                tables.append(shape)
                shape = shape.element
        return tables

    def path(self, frame: Frame, length: int | None = None) -> tuple[str, ...]:
        """Return the JSON names and the keys that lead to the place, or the first `length`."""
        tables, path = iter(self._tables), []
        for part in self.parts[:length]:
            if isinstance(part, Field):
                path.append(part.json_name)
            else:
                path.append(next(tables).key_text(part.evaluate(frame)))
        return tuple(path)

    def fixed_path(self, frame: Frame) -> tuple[str, ...]:
        """Return the path up to its first key that cannot be computed yet, or may still change."""
        changing = (i for i, p in enumerate(self.parts) if isinstance(p, Expression) and p.volatile)
        for length in range(next(changing, len(self.parts)), 0, -1):
            with suppress(EvaluationError, ShapeError):
                return self.path(frame, length)
        return ()


@dataclass(frozen=True)
class Write:
    """One `set`, `delete` or `reserve`."""

    target: Target
    # None deletes.
    value: Expression | None

    @property
    def expressions(self) -> list[Expression]:
        """Its value, if it has one, and the keys of its target."""
        return [self.value, *self.target.keys] if self.value else self.target.keys

    @cached_property
    def is_relative(self) -> bool:
        """Whether the new value is computed from the field that it replaces."""
        return self.value is not None and bool(overlap(self.value.reads, self.target.places))

    @cached_property
    def may_shift(self) -> bool:
        """Whether it is a relative write of a number, and so may be one like `spent + 5`."""
        return self.is_relative and self.target.shape.cel_type.name in ("int", "uint", "double")

    @cached_property
    def shifts_by_let(self) -> bool:
        """Whether it may shift a number that it reads through a let, which a grant fixes."""
        lets = self.value.lets.values() if self.value and self.may_shift else ()
        return any(overlap(let.reads, self.target.places) for let in lets)

    def json(self, frame: Frame) -> Json:
        """Return the new value as it is stored."""
        value = self.value.evaluate(frame) if self.value else None
        return None if value is None else self.target.shape.json(value)


@dataclass(frozen=True)
class Loop:
    """A `for_each`: the name of the element, and the list or map."""

    name: str
    over: Expression


@dataclass(frozen=True)
class Step:
    """One item of `on_success`, `on_failure` or an event's `steps`."""

    # Where the policy has it, as in `create_order.on_success[0]`.
    cause: str
    for_each: Loop | None
    when: Expression | None
    writes: tuple[Write, ...]
    goto: str
    hold: Template | None
    alert: Template | None

    @property
    def owner(self) -> str:
        """The name of its action or event."""
        return self.cause.rpartition(".")[0]

    @property
    def conditions(self) -> list[Expression]:
        """The expressions that decide whether it applies, and how often."""
        return [part for part in (self.when, self.for_each.over if self.for_each else None) if part]

    @property
    def expressions(self) -> Iterator[Expression]:
        yield from self.conditions
        for template in (self.hold, self.alert):
            yield from template.expressions if template else ()
        for write in self.writes:
            yield from write.expressions
