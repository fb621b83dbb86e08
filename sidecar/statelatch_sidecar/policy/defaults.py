"""A tool's defaults: the values that rules read for the params that a call leaves out.

An absent field would read as zero, while the tool runs with its default. The grant is not changed.
"""

from collections.abc import Iterable
from typing import NamedTuple

from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy.shapes import Field, ListShape, MapShape, Shape


class Default(NamedTuple):
    """One param's default. Its path goes through every element of a list or a map."""

    path: tuple[Field, ...]
    value: Json


def with_defaults(params: Json, defaults: Iterable[Default]) -> tuple[Json, dict[str, Json]]:
    """Return checked params as their tool would complete them, and by path the defaults used."""
    used = {}
    for default in defaults:
        if (filled := _filled(params, default)) != params:
            params, used[".".join(field.name for field in default.path)] = filled, default.value
    return params, used


def _filled(members: Json, default: Default) -> Json:
    """Return a message with the default set, if it lacks that value."""
    if not isinstance(members, dict):
        return members
    field, *rest = default.path
    name = field.json_name
    if not rest:
        is_given = name in members or field.clash_in(members)
        return members if is_given else members | {name: default.value}
    if members.get(name) is None:
        return members
    inner = Default(tuple(rest), default.value)
    return members | {name: _each_filled(members[name], field.shape, inner)}


def _each_filled(value: Json, shape: Shape, default: Default) -> Json:
    if isinstance(shape, ListShape):
        return [_filled(element, default) for element in value]
    if isinstance(shape, MapShape):
        return {key: _filled(element, default) for key, element in value.items()}
    return _filled(value, default)
