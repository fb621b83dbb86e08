"""Paths into a stored value: the JSON names of fields, and the keys of maps."""

from collections.abc import Iterator
from functools import reduce

from statelatch_sidecar.domain.marks import WHOLE, Cell
from statelatch_sidecar.domain.values import Json, Path, exact_sum
from statelatch_sidecar.policy.shapes.base import Shape
from statelatch_sidecar.policy.shapes.containers import MapShape
from statelatch_sidecar.policy.shapes.messages import MessageShape


def _member_shape(shape: Shape, name: str) -> Shape:
    if isinstance(shape, MessageShape):
        return shape.by_json_name[name].shape
    assert isinstance(shape, MapShape)
    return shape.element


def cell_of(entity: MessageShape, path: Path) -> Cell:
    """Return the cell that a path leads into."""
    return path[0], path[1] if path[1:] and entity.by_json_name[path[0]].is_map else None


def part_of(entity: MessageShape, path: Path) -> str:
    """Return the field inside a cell that a path leads into, or `WHOLE` if it ends at the cell."""
    inner = path[1 if cell_of(entity, path)[1] is None else 2 :]
    return inner[0] if inner else WHOLE


def number_at(value: Json, path: Path) -> Json:
    for name in path:
        value = (value or {}).get(name)
    return value or 0


def shifted(entity: MessageShape, path: Path, cell: Json, amount: float) -> Json:
    """Return the number at a path plus an amount. `cell` is the value of the path's cell."""
    shape = reduce(_member_shape, path[1:], entity.by_json_name[path[0]].shape)
    inner = path[2 if entity.by_json_name[path[0]].is_map else 1 :]
    return shape.json(exact_sum(shape.json(number_at(cell, inner)), amount))


def replaced(shape: Shape, current: Json, path: Path, value: Json) -> Json:
    """Return a copy of `current` with `value` at `path`. What is missing on the way is created."""
    if not path or (current is None and value is None):
        return value
    name = path[0]
    members = dict(current or {})
    members[name] = replaced(_member_shape(shape, name), members.get(name), path[1:], value)
    if members[name] is None:
        del members[name]
    if not isinstance(shape, MessageShape):
        return members
    for rival in shape.by_json_name[name].rivals if name in members else ():
        members.pop(rival, None)
    return shape.with_zeros(members)


def displaced(shape: Shape, path: Path) -> Iterator[Path]:
    """Yield the members of oneofs, at any depth, that a write at the path clears."""
    for depth, name in enumerate(path):
        if isinstance(shape, MessageShape):
            yield from ((*path[:depth], rival) for rival in shape.by_json_name[name].rivals)
        shape = _member_shape(shape, name)
