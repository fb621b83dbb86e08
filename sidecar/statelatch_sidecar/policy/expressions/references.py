"""The values that an expression names, each compiled on its own so that it can be shown.

A reference is a name with its fields and keys, such as `orders.seen[params.id].total`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from statelatch_sidecar.policy import cel, cel_types
from statelatch_sidecar.policy.expressions.analysis import NULL_NAME, Analysis
from statelatch_sidecar.policy.expressions.compiled import (
    Expression,
    Variable,
    variable_at,
)
from statelatch_sidecar.policy.shapes import ListShape, MapShape, Shape
from statelatch_sidecar.policy.shapes.catalogue import Catalogue

_INDEXES = ("_[_]", "_[?_]")


@dataclass(frozen=True)
class Reference:
    """A variable, and the path from it to one value."""

    variable: Variable
    # Each is a field's name, or the expression of a key.
    path: tuple[str | Expression, ...]
    value: Expression
    # The declared type of the value, where it is part of a message.
    shape: Shape | None


@dataclass
class References:
    """What one expression names, in the order in which it is written."""

    references: list[Reference] = field(default_factory=list)
    # The maps, as `entity.field`, that it reads by a macro's variable. Only a run tells the keys.
    looked_into: set[str] = field(default_factory=set)


def references_of(expression: Expression, types: Catalogue) -> References:
    walk = _Walk(expression, types)
    if expression.tree:
        walk.visit(expression.tree)
    return walk.found


class _Walk:
    """One walk over an expression's tree, which collects its references."""

    def __init__(self, expression: Expression, types: Catalogue) -> None:
        self.found = References()
        self._variables, self._types = expression.variables, types

    def visit(self, node: cel.Expr) -> None:
        node = self._as_lookup(node)
        chain = _chain(node)
        root = chain[0]
        keys = [link.args[1] for link in chain[1:] if isinstance(link, cel.Call)]
        variable = variable_at(root, self._variables)
        if variable and not any(map(_uses_outer_binding, keys)):
            if variable.let and len(chain) > 1:
                self.visit(root)
            path = tuple(map(self._step, chain[1:]))
            self.found.references.append(
                Reference(variable, path, self._compiled(node), self._shape(node))
            )
            parts = keys
        elif _is_index(node) and (table := self._stored_map(node.children[0])):
            self.found.looked_into.add(table)
            parts = node.children[1:]
        else:
            parts = node.children
        for part in parts:
            self.visit(part)

    def _as_lookup(self, node: cel.Expr) -> cel.Expr:
        """Turn a test of presence into the optional value that it asks about."""
        match node:
            case cel.Select(operand, _, "has"):
                shape = self._shape(node)
                [kind] = operand.type.parameters[1:] or [cel_types.DYN]
                optional = cel_types.optional_of(shape.cel_type if shape else kind)
                return replace(node, mode="optional", type=optional)
            case cel.Call("@in", (key, table)) if self._stored_map(table):
                optional = cel_types.optional_of(table.type.parameters[1])
                return replace(node, function="_[?_]", args=(table, key), type=optional)
        return node

    def _stored_map(self, node: cel.Expr) -> str:
        """Return `entity.field` if the node is a map of an entity or of the session, or else ""."""
        if isinstance(node, cel.Select) and node.type.name == "map":
            variable = variable_at(node.operand, self._variables)
            if variable and variable.kind.is_stored:
                return f"{variable.name}.{node.field}"
        return ""

    def _step(self, link: cel.Expr) -> str | Expression:
        return link.field if isinstance(link, cel.Select) else self._compiled(link.children[1])

    def _shape(self, node: cel.Expr) -> Shape | None:
        if not (isinstance(node, cel.Select) or _is_index(node)):
            return None
        holder = node.children[0]
        if isinstance(node, cel.Select) and (
            message := self._types.find(holder.type.unwrapped.name)
        ):
            return message.fields[node.field].shape
        container = self._shape(holder)
        return container.element if isinstance(container, ListShape | MapShape) else None

    def _compiled(self, node: cel.Expr) -> Expression:
        used = {name: self._variables[name] for name in cel.free_names(node) if name != NULL_NAME}
        return replace(Analysis(node, used, self._types).expression(), type=node.type.unwrapped)


def _is_index(node: cel.Expr) -> bool:
    return isinstance(node, cel.Call) and node.function in _INDEXES


def _chain(node: cel.Expr) -> list[cel.Expr]:
    """Return what a node selects or indexes from, innermost first, and then the node."""
    if isinstance(node, cel.Select) or _is_index(node):
        return [*_chain(node.children[0]), node]
    return [node]


def _uses_outer_binding(node: cel.Expr) -> bool:
    return next(_outer_bindings(node, frozenset()), None) is not None


def _outer_bindings(node: cel.Expr, inner: frozenset[str]) -> Iterator[str]:
    """Yield the names in a node that a macro around the node binds."""
    if isinstance(node, cel.Ident) and node.bound and node.name not in inner:
        yield node.name
    for child in node.children:
        yield from _outer_bindings(child, inner)
        # A macro's first child is its range or its value, and only the rest see its variable.
        if isinstance(node, cel.Comprehension | cel.Bind):
            inner |= {node.variable}
