"""An entity's type, and who may write its fields."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import TypeAlias

from statelatch_sidecar.policy.expressions import Expression
from statelatch_sidecar.policy.shapes import (
    MessageShape,
)

# What `writers` may hold besides actions and events, so no action or event can have such a name.
HOST = "host"
ADMIN = "admin"
ONCE = "once"
WRITER_WORDS = (HOST, ADMIN, ONCE)

# An entity, and one of its top-level fields by the name that expressions use.
FieldName: TypeAlias = tuple[str, str]


def overlap(reads: Set[tuple[str, str | None]], fields: Set[FieldName]) -> frozenset[FieldName]:
    """Return the fields that the reads cover, by name or by reading their whole entity."""
    return frozenset(name for name in fields if name in reads or (name[0], None) in reads)


@dataclass(frozen=True)
class EntityType:
    """An entity's message, how it is shared, and who may write its fields."""

    name: str
    shape: MessageShape
    shared_by: Expression | None
    # By field. A field that is not here may be written by any step, and by `admin`.
    writers: Mapping[str, tuple[str, ...]]
    # The fields that may be written only once.
    once: frozenset[str]

    def permits(self, writer: str, field_name: str) -> bool:
        writers = self.writers.get(field_name)
        return writer != HOST if writers is None else writer in writers
