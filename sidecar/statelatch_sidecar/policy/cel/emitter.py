"""Assembling a Python function from templates.

A template is a few lines of Python that this package wrote. It is parsed once, and each use copies
its syntax tree with the holes filled. Whatever comes from a policy, be it a value or a name, is
passed to the function as a global under a generated name, and so is never code.
"""

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count
from textwrap import dedent
from typing import Any


@dataclass(frozen=True)
class Slot:
    """A variable of the generated function."""

    name: str
    # The type that its value is certain to have, if there is one.
    known_type: type | None = None


class Block(list[ast.stmt]):
    """Generated statements."""


class Emitter:
    """One function under construction. Each hole of a template is a name, filled by one of:

    - a `Slot`, wherever a variable or a function's name can stand;
    - a `Block`, where the name is a statement of its own;
    - a list of slots, where the name is starred;
    - any other object, which becomes a constant.
    """

    def __init__(self, **shared: object) -> None:
        """Every template may use the names in `shared`."""
        self._globals: dict[str, Any] = shared
        self._block = Block()
        self._numbers = count()

    def variable(self, known_type: type | None = None) -> Slot:
        return Slot(f"v{next(self._numbers)}", known_type)

    def constant(self, value: object) -> Slot:
        slot = Slot(f"k{next(self._numbers)}", type(value))
        self._globals[slot.name] = value
        return slot

    def is_constant(self, slot: Slot) -> bool:
        return slot.name in self._globals

    def value_of(self, constant: Slot) -> Any:
        return self._globals[constant.name]

    def emit(self, template: str, /, **holes: object) -> None:
        """Add a template's statements to the current block."""
        for name, hole in holes.items():
            if not isinstance(hole, Slot | list):
                holes[name] = self.constant(hole)
        self._block += _filled(_parsed(template), holes)

    def compute(self, template: str, known_type: type | None = None, /, **holes: object) -> Slot:
        """Emit a template that assigns to `out`, and return the new variable that `out` is."""
        out = self.variable(known_type)
        self.emit(template, out=out, **holes)
        return out

    @contextmanager
    def block(self) -> Iterator[Block]:
        """Collect what is emitted meanwhile, to fill a hole with."""
        outer, self._block = self._block, Block()
        yield self._block
        self._block = outer

    def function(self, name: str) -> Callable[..., Any]:
        """Compile all that was emitted, and return the function of this name that it defines."""
        exec(compile(ast.Module(self._block, []), "<policy expression>", "exec"), self._globals)
        function: Callable[..., Any] = self._globals[name]
        return function


@cache
def _parsed(template: str) -> list[ast.stmt]:
    return ast.parse(dedent(template)).body


def _filled(nodes: list[Any], holes: Mapping[str, Any]) -> list[Any]:
    """Copy a list of sibling nodes, in which one hole may stand for several."""
    copies: list[ast.AST] = []
    for node in nodes:
        match node:
            case ast.Expr(ast.Name(name)):
                copies += holes[name] or [ast.copy_location(ast.Pass(), node)]
            case ast.Starred(ast.Name(name)):
                copies += [ast.copy_location(ast.Name(s.name, node.ctx), node) for s in holes[name]]
            case _:
                copies.append(_copy(node, holes))
    return copies


def _copy(node: ast.AST, holes: Mapping[str, Any]) -> ast.AST:
    members = vars(node).copy()
    for field in node._fields:
        member = members[field]
        if type(member) is list:
            members[field] = member if field == "names" else _filled(member, holes)
        elif isinstance(member, ast.expr):
            members[field] = _copy(member, holes)
        elif field in ("id", "name") and member in holes:
            members[field] = holes[member].name
    return type(node)(**members)
