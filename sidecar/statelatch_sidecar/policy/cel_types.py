"""The static type of an expression."""

from typing import NamedTuple

from statelatch_sidecar.policy.proto import syntax_tree_pb2


class CelType(NamedTuple):
    """A CEL type, such as `int` or `list<string>`."""

    name: str
    parameters: "tuple[CelType, ...]" = ()

    def __str__(self) -> str:
        """The type as CEL spells it."""
        inner = ", ".join(map(str, self.parameters))
        return f"{self.name}<{inner}>" if inner else self.name

    def names(self) -> set[str]:
        """Every type name in it, however deep."""
        return {self.name}.union(*(parameter.names() for parameter in self.parameters))

    @property
    def element(self) -> "CelType | None":
        """What iterating over it gives: a list's element or a map's key."""
        if self.name in ("list", "map"):
            return self.parameters[0]
        return DYN if self == DYN else None

    @property
    def unwrapped(self) -> "CelType":
        """The type inside an optional, or any other type as it is."""
        return self.parameters[0] if self.name == OPTIONAL else self


OPTIONAL = "optional_type"
DYN = CelType("dyn")
NULL = CelType("null_type")
BOOL, INT, UINT, DOUBLE, STRING, BYTES = _PRIMITIVES = tuple(
    CelType(name) for name in ("bool", "int", "uint", "double", "string", "bytes")
)
TIMESTAMP = CelType("timestamp")
DURATION = CelType("duration")


def list_of(element: CelType) -> CelType:
    return CelType("list", (element,))


def map_of(key: CelType, value: CelType) -> CelType:
    return CelType("map", (key, value))


def optional_of(value: CelType) -> CelType:
    return CelType(OPTIONAL, (value,))


def from_tree(tree: syntax_tree_pb2.Type | None) -> CelType:
    """Convert a type that cel-expr-python serializes."""
    if tree is None:
        return DYN
    match tree.WhichOneof("kind"):
        case "primitive":
            return _PRIMITIVES[tree.primitive - 1]
        case "wrapper":
            return _PRIMITIVES[tree.wrapper - 1]
        case "well_known":
            return (DYN, TIMESTAMP, DURATION)[tree.well_known - 1]
        case "list":
            return list_of(from_tree(tree.list.element))
        case "map":
            return map_of(from_tree(tree.map.key), from_tree(tree.map.value))
        case "message":
            return CelType(tree.message)
        case "abstract":
            return CelType(tree.abstract.name, tuple(map(from_tree, tree.abstract.parameters)))
        case "null":
            return NULL
    return DYN
