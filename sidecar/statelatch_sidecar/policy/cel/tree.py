"""The syntax tree of an expression, with a static type on each node."""

import typing
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.cel.declarations import ADDED_FUNCTIONS
from statelatch_sidecar.policy.cel.values import TypeValue, UInt, Value
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.proto import syntax_tree_pb2


@dataclass(frozen=True, eq=False, kw_only=True)
class Expr:
    """A node of the tree."""

    id: int
    type: CelType
    # Where it stands in the expression's text.
    offset: int

    @cached_property
    def children(self) -> list["Expr"]:
        members = (getattr(self, field.name) for field in fields(self))
        groups = (member if type(member) is tuple else (member,) for member in members)
        return [child for group in groups for child in group if isinstance(child, Expr)]

    def walk(self) -> Iterator["Expr"]:
        """This node and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    """A scalar, a constant of an enum, or the name of a type."""

    value: Value


@dataclass(frozen=True, eq=False)
class Ident(Expr):
    """The name of a variable. It is `bound` when a `Comprehension` or a `Bind` declares it."""

    name: str
    bound: bool


@dataclass(frozen=True, eq=False)
class Select(Expr):
    """`operand.field`, `has(operand.field)` or `operand.?field`."""

    operand: Expr
    field: str
    mode: typing.Literal["value", "has", "optional"]


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """A function, an operator such as `_+_`, or a method, whose target is the first argument."""

    function: str
    args: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class CreateList(Expr):
    """`[a, ?b]`. Here and below, `optional` has the positions that are written with `?`."""

    elements: tuple[Expr, ...]
    optional: frozenset[int]


@dataclass(frozen=True, eq=False)
class CreateMap(Expr):
    """`{a: b, ?c: d}`."""

    keys: tuple[Expr, ...]
    values: tuple[Expr, ...]
    optional: frozenset[int]


@dataclass(frozen=True, eq=False)
class CreateMessage(Expr):
    """`package.Message{a: b, ?c: d}`."""

    name: str
    fields: tuple[str, ...]
    values: tuple[Expr, ...]
    optional: frozenset[int]


@dataclass(frozen=True, eq=False)
class Comprehension(Expr):
    """`range.macro(variable, test, element)`. A `filter` is a `map` of the variable itself."""

    macro: typing.Literal["all", "exists", "exists_one", "map"]
    variable: str
    range: Expr
    test: Expr | None
    element: Expr | None


@dataclass(frozen=True, eq=False)
class Bind(Expr):
    """`cel.bind(variable, value, body)`, which `optMap` and `sortBy` also expand to."""

    variable: str
    value: Expr
    body: Expr


def free_names(tree: Expr) -> dict[str, Ident]:
    """The names that an expression takes from outside, each with its first use."""
    names: dict[str, Ident] = {}
    for node in tree.walk():
        if isinstance(node, Ident) and not node.bound:
            names.setdefault(node.name, node)
    return names


def from_checked(checked: syntax_tree_pb2.Checked) -> Expr:
    """Convert the tree that cel-expr-python serializes."""
    return _convert(checked.root, checked, frozenset())


def _convert(
    node: syntax_tree_pb2.Node, checked: syntax_tree_pb2.Checked, bound: frozenset[str]
) -> Expr:
    def convert(child: syntax_tree_pb2.Node, *declared: str) -> Expr:
        return _convert(child, checked, bound.union(declared))

    static = checked.types.get(node.id)
    common: dict[str, Any] = {
        "id": node.id,
        "type": cel_types.from_tree(static),
        "offset": checked.source.offsets.get(node.id, 0),
    }
    match node.WhichOneof("kind"):
        case "literal":
            return Literal(_literal(node.literal), **common)
        case "name" if node.name.name in bound:
            return Ident(node.name.name, True, **common)
        case "name":
            name, reference = node.name.name.removeprefix("."), checked.references.get(node.id)
            if reference and reference.HasField("value"):
                return Literal(_literal(reference.value), **common)
            if static and static.HasField("type"):
                return Literal(TypeValue(name), **common)
            return Ident(name, False, **common)
        case "select":
            operand, field = convert(node.select.operand), node.select.field
            return Select(operand, field, "has" if node.select.test_only else "value", **common)
        case "call" if node.call.function == "_?._":
            left, right = node.call.args
            return Select(convert(left), right.literal.text, "optional", **common)
        case "call" if (name := _dotted_name(node)) in ADDED_FUNCTIONS:
            # Before it is checked, `path.clean(x)` looks like a use of a variable named `path`.
            return Call(name, tuple(map(convert, node.call.args)), **common)
        case "call":
            args = [node.call.target] * node.call.HasField("target") + list(node.call.args)
            return Call(node.call.function, tuple(map(convert, args)), **common)
        case "list":
            optional = frozenset(node.list.optional_indices)
            return CreateList(tuple(map(convert, node.list.elements)), optional, **common)
        case "struct":
            entries, name = node.struct.entries, node.struct.message_name
            values = tuple(convert(entry.value) for entry in entries)
            optional = frozenset(i for i, entry in enumerate(entries) if entry.is_optional)
            if not name:
                return CreateMap(tuple(convert(e.key) for e in entries), values, optional, **common)
            return CreateMessage(name, tuple(e.field for e in entries), values, optional, **common)

    loop = node.loop
    if loop.variable == "#unused":
        body = convert(loop.result, loop.accumulator)
        return Bind(loop.accumulator, convert(loop.start), body, **common)
    macro, *parts = _macro(loop)
    test, element = (convert(part, loop.variable) if part else None for part in parts)
    return Comprehension(macro, loop.variable, convert(loop.range), test, element, **common)


def _dotted_name(node: syntax_tree_pb2.Node) -> str:
    return f"{node.call.target.name.name}.{node.call.function}"


def _macro(loop: syntax_tree_pb2.Loop) -> tuple[Any, ...]:
    """Tell from a loop's step which macro was expanded. Return its name, test and element."""
    step = loop.step.call
    match step.function:
        case "_&&_":  # result && test
            return "all", step.args[1], None
        case "_||_":  # result || test
            return "exists", step.args[1], None
        case "_+_":  # result + [element]
            return "map", None, step.args[1].list.elements[0]
    test, addend = step.args[0], step.args[1].call.args[1]
    if addend.HasField("list"):  # test ? result + [element] : result
        return "map", test, addend.list.elements[0]
    return "exists_one", test, None  # test ? result + 1 : result


def _literal(literal: syntax_tree_pb2.Literal) -> Value:
    match literal.WhichOneof("kind"):
        case "null" | None:
            return None
        case "unsigned":
            return UInt(literal.unsigned)
        case kind:
            return getattr(literal, kind)
