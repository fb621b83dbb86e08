"""A change to one cell (a top-level field, or one entry of a map), and the paths that name it."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from statelatch_sidecar.domain.formatting import literal
from statelatch_sidecar.domain.values import Json


class MemberChange(NamedTuple):
    """A change to one innermost member of a cell's value."""

    path: str
    old: Json
    new: Json


class CellChange(Struct, frozen=True, kw_only=True):
    """A cell's value before and after a write, where None is an absent value.

    `statelatch.v1.FieldChange` explains each member.
    """

    entity: str
    field: str
    key: str | None = None
    shared_key: str = ""
    old: Json = None
    new: Json = None
    version: int = 0
    cause: str = ""

    @property
    def path(self) -> str:
        return cell_path(f"{self.entity}.{self.field}", self.key)

    def belongs_to(self, name: str) -> bool:
        """Return whether `name` is the cell's `entity`, its `entity.field` or its whole path."""
        return name in (self.entity, f"{self.entity}.{self.field}", self.path)

    def members(self) -> list[MemberChange]:
        """Return each innermost member that differs.

        If only a masked part has changed, no member is seen to differ, so the whole cell is given.
        """
        whole = MemberChange(self.path, self.old, self.new)
        return list(differing(*whole)) or [whole]

    def as_json(self) -> dict[str, Json]:
        return {"path": self.path, **asdict(self)}


def cell_path(name: str, key: str | None) -> str:
    """Return the path of a field, or of one entry of a map: `a.b` or `a.b["key"]`."""
    return name if key is None else f"{name}[{literal(key)}]"


def member_path(path: str, key: str) -> str:
    """Return the path of an object's member: `a.b`, or `a["b c"]` if the key is no identifier."""
    return f"{path}.{key}" if key.isidentifier() else cell_path(path, key)


def differing(path: str, old: Json, new: Json) -> Iterator[MemberChange]:
    """Yield each innermost member of a value that differs."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from differing(member_path(path, key), old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list):
        for index, (before, after) in enumerate(zip_longest(old, new)):
            yield from differing(f"{path}[{index}]", before, after)
    elif old != new:
        yield MemberChange(path, old, new)
