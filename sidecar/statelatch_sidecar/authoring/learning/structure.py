"""The structure that JSON values share, and paths into it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeAlias

from statelatch_sidecar.authoring.learning.vocabulary import Vocabulary
from statelatch_sidecar.authoring.learning.words import element_noun, variable
from statelatch_sidecar.authoring.scaffold.names import field_names

# The steps of a path that are no field's name: a list's elements, a map's values and its keys.
EACH, VALUES, KEYS = "[]", "{values}", "{keys}"
Path: TypeAlias = tuple[str, ...]

# A map's keys differ from one value to the next: each value has at most this share of them.
_SHARE_OF_KEYS_IN_A_MAP = 0.25
_INT64_LIMIT = 2**63


class Kind(Enum):
    """The type of a JSON value. An object whose keys are data is a map."""

    STRING = auto()
    INTEGER = auto()
    NUMBER = auto()
    BOOLEAN = auto()
    LIST = auto()
    OBJECT = auto()
    MAP = auto()
    # Values of several kinds, integers of over 64 bits, or none but null.
    ANY = auto()


SCALARS = (Kind.STRING, Kind.INTEGER, Kind.NUMBER, Kind.BOOLEAN)
_KINDS = {str: Kind.STRING, int: Kind.INTEGER, float: Kind.NUMBER, Decimal: Kind.NUMBER}
_KINDS |= {bool: Kind.BOOLEAN, list: Kind.LIST, dict: Kind.OBJECT}


@dataclass(eq=False)
class Structure:
    """The type that all the JSON values in one place had in common."""

    kind: Kind
    # How many of the values were not null.
    count: int
    # By field name, or under EACH or VALUES.
    parts: dict[str, "Structure"] = field(default_factory=dict)
    # The keys that every object had, if only with null. They tell one kind of object from another.
    signature: frozenset[str] = frozenset()
    # The fields whose names have only known words. Another is written only if a rule reads it.
    known_fields: tuple[str, ...] = ()

    @cached_property
    def names(self) -> dict[str, str]:
        """For an object, the Protobuf name of each field."""
        return field_names(self.parts)

    @property
    def constant_fields(self) -> list[str]:
        """The fields that every value had."""
        return [key for key, part in self.parts.items() if part.count == self.count]

    def at(self, path: Path) -> "Structure | None":
        if not path:
            return self
        if path[0] == KEYS and self.kind is Kind.MAP:
            return Structure(Kind.STRING, self.count)
        part = self.parts.get(path[0])
        return part and part.at(path[1:])

    def leaves(self, path: Path = ()) -> Iterator[tuple[Path, Kind]]:
        """Each scalar and map key that a Protobuf type can reach."""
        if self.kind in SCALARS:
            yield path, self.kind
        if self.kind is Kind.MAP:
            yield (*path, KEYS), Kind.STRING
        for step, part in self.parts.items():
            # A result may be a list of lists, but no field may, and no result is a typed map.
            is_nested = self.kind is not Kind.OBJECT and part.kind in (Kind.LIST, Kind.MAP)
            is_outer_list = part.kind is Kind.LIST and {*path, step} == {EACH}
            if (is_outer_list or not is_nested) and (path or step != VALUES):
                yield from part.leaves((*path, step))


def infer(values: Sequence[Any], vocabulary: Vocabulary) -> Structure:
    """The structure that the values share."""
    present = [value for value in values if value is not None]
    kinds = _kinds(present)
    if Kind.INTEGER in kinds and any(type(v) is int and abs(v) >= _INT64_LIMIT for v in present):
        kinds = set()
    elif kinds == {Kind.INTEGER, Kind.NUMBER}:
        kinds = {Kind.NUMBER}
    found = Structure(kinds.pop() if len(kinds) == 1 else Kind.ANY, len(present))
    if found.kind is Kind.LIST:
        found.parts[EACH] = infer([element for value in present for element in value], vocabulary)
    elif found.kind is Kind.OBJECT and (members := members_of(present)):
        is_map = _is_map(members, len(present), vocabulary)
        if not is_map and (fields := vocabulary.fields(members, len(present))):
            found.parts = {key: infer(members[key], vocabulary) for key in fields}
            found.signature = frozenset(k for k in members if len(members[k]) == len(present))
            found.known_fields = tuple(filter(vocabulary.knows, fields))
        else:
            found.kind = Kind.MAP
            found.parts[VALUES] = infer([m for each in members.values() for m in each], vocabulary)
    return found


def members_of(objects: Iterable[dict[str, Any]]) -> dict[str, list[Any]]:
    """By key, its values in the objects that have the key."""
    members: dict[str, list[Any]] = {}
    for each in objects:
        for key, member in each.items():
            members.setdefault(key, []).append(member)
    return members


def _kinds(values: Iterable[Any]) -> set[Kind]:
    return {_KINDS[kind] for kind in set(map(type, values))}


def _is_map(members: dict[str, list[Any]], objects: int, vocabulary: Vocabulary) -> bool:
    """Whether the keys of some objects are data, and not the names of fields."""
    if 2 * sum(map(vocabulary.is_data, members)) > len(members):
        return True
    values = [value for each in members.values() for value in each if value is not None]
    if len(_kinds(values)) > 1:
        return False
    if len(members) > 1 and values and isinstance(values[0], dict):
        return len({frozenset(value) for value in values}) < len(members)
    if all(len(each) < objects for each in members.values()):
        return True
    return len(values) <= _SHARE_OF_KEYS_IN_A_MAP * objects * len(members)


def reach(value: Any, path: Path) -> list[Any]:
    """All that stands at the path, less nulls."""
    found = [value]
    for step in path:
        if step == EACH:
            found = [element for each in found if isinstance(each, list) for element in each]
        elif step == KEYS:
            found = [key for each in found if isinstance(each, dict) for key in each]
        elif step == VALUES:
            found = [v for each in found if isinstance(each, dict) for v in each.values()]
        else:
            found = [each.get(step) for each in found if isinstance(each, dict)]
    return [each for each in found if each is not None]


def id_text(value: Any) -> str | None:
    """An id as a map's key has it. None for a value that can be no id."""
    if isinstance(value, str):
        return value
    is_number = type(value) in (int, float, Decimal) and abs(value) < _INT64_LIMIT
    return str(int(value)) if is_number and value == int(value) else None


def is_plural(path: Path) -> bool:
    return not {EACH, VALUES, KEYS}.isdisjoint(path)


def last_name(path: Path) -> str:
    """The last field on the path, if it has any."""
    return next((step for step in reversed(path) if not is_plural((step,))), "")


def expression(root: str, structure: Structure, path: Path, cast: str = "{}") -> str:
    """CEL for what stands at a path: a list if the path is plural. `cast` wraps each value."""
    if not path:
        return cast.format(root)
    step, rest = path[0], path[1:]
    if structure.kind is Kind.OBJECT:
        return expression(f"{root}.{structure.names[step]}", structure.parts[step], rest, cast)
    if step == KEYS:
        return f"{root}.map(key, key)"
    noun = element_noun(root.rpartition(".")[2]) or "entry"
    name = variable(noun if step == EACH else "key", root.split(".")[:1])
    element = name if step == EACH else f"{root}[{name}]"
    inner = expression(element, structure.parts[step], rest, cast)
    if inner == name:
        return root
    return f"{root}.map({name}, {inner})" + (".flatten()" if is_plural(rest) else "")
