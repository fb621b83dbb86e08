"""Writing out the calls of a policy's own functions, before an expression is checked.

A call is replaced by the function's body. What follows sees plain CEL, and so types, secrets,
reads and misspelt names are found through a function as they are without one.

An argument that computes nothing, such as `"paid"` or `account.orders`, takes its parameter's
place. Any other is bound with `cel.bind`, and is evaluated at most once. A name keeps the meaning
that it has where it is written, whatever the macros around it call their variables.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from statelatch_sidecar.policy import cel
from statelatch_sidecar.policy.syntax.document import Node

DEPTH_LIMIT = 8
LENGTH_LIMIT = 20_000

_STRING_OR_COMMENT = re.compile(
    r"""[rR]("{3}|'{3}|"|').*?\1|("{3}|'{3}|"|')(?:\\.|[^\\])*?\2|(?P<comment>//[^\n]*)""", re.S
)
_MAY_BE_VARIABLE = re.compile(r"""(?<![\w."'])\w+""")
_COMPUTING = (cel.Call, cel.Comprehension, cel.Bind)


class Place(NamedTuple):
    """Where a character of an expression is written."""

    node: Node
    offset: int
    # In a function's body, the outermost call that led there.
    call: "Place | None" = None


class ExpansionError(Exception):
    """A call that cannot be written out."""

    def __init__(self, message: str, place: Place) -> None:
        super().__init__(message)
        self.place = place


@dataclass(frozen=True)
class SourceText:
    """An expression or a part of one, with the place of each character."""

    text: str = ""
    places: tuple[Place, ...] = ()

    def __add__(self, other: "SourceText") -> "SourceText":
        return SourceText(self.text + other.text, self.places + other.places)

    def place(self, offset: int) -> Place:
        return self.places[max(min(offset, len(self.places) - 1), 0)]


class CallSite(NamedTuple):
    """A call in an expression's text. It ends at the bracket after its last argument."""

    name: str
    arguments: list[tuple[slice, cel.Expr]]
    end: int


class Parsed:
    """An expression as it is written, and the offsets of the names and the calls in it."""

    def __init__(self, node: Node, start: int, text: str, tree: cel.Expr) -> None:
        """`text` begins at the offset `start` of the node's text."""
        self.node, self.start, self.tree = node, start, tree
        self.text = _STRING_OR_COMMENT.sub(
            lambda m: " " * len(m[0]) if m["comment"] else m[0], text
        )
        # The same with nothing inside its strings, so that each bracket and comma is syntax.
        self._code = _STRING_OR_COMMENT.sub(lambda m: '"' * len(m[0]), self.text)
        self.names: dict[int, str] = {}
        self.calls: dict[int, CallSite] = {}
        # The variables that its macros declare.
        self.bound: set[str] = set()
        for part in tree.walk():
            match part:
                case cel.Ident(name, False) if self._code.startswith(name, part.offset):
                    self.names[part.offset] = name
                case cel.Comprehension(variable=name) | cel.Bind(variable=name):
                    self.bound.add(name)
                case cel.Call(name) if name.isidentifier():
                    self._add_call(part)

    def is_one_term(self, span: slice) -> bool:
        """Whether a span is a name, a path of fields or a literal, and so needs no brackets."""
        return re.fullmatch(r'[\w."]+', self._code[span]) is not None

    def _add_call(self, call: cel.Call) -> None:
        """Note a call such as `f(x)`. An operator or a method, as in `x.f()`, is left out."""
        head = self._code[: call.offset].rstrip()
        before = head.removesuffix(call.function)
        if before == head or before.rstrip().endswith(".") or self._code[call.offset] != "(":
            return
        spans = list(self._arguments(call.offset))
        arguments = list(zip(map(self._trimmed, spans), call.args, strict=False))
        self.calls[len(before)] = CallSite(call.function, arguments, spans[-1].stop + 1)

    def _arguments(self, bracket: int) -> Iterator[slice]:
        start, depth = bracket + 1, 0
        for index, character in enumerate(self._code[start:], start):
            if depth == 0 and character in ",)":
                yield slice(start, index)
                if character == ")":
                    return
                start = index + 1
            depth += (character in "([{") - (character in ")]}")

    def _trimmed(self, span: slice) -> slice:
        start = span.stop - len(self._code[span].lstrip())
        return slice(start, start + len(self._code[span].strip()))


class Function(NamedTuple):
    """One of a policy's `functions`. Its body is None if that has a problem."""

    name: str
    parameters: tuple[str, ...]
    node: Node
    body: Parsed | None

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(self.parameters)})"


@dataclass(frozen=True)
class _Context:
    """An expression or a function's body, as it is being written out for one call."""

    source: Parsed
    arguments: Mapping[str, SourceText] = field(default_factory=dict)
    # The variables of the macros around the call, which the body must not see.
    hidden: frozenset[str] = frozenset()
    call: Place | None = None
    depth: int = 0

    def place(self, offset: int) -> Place:
        return Place(self.source.node, self.source.start + offset, self.call)

    def copied(self, start: int, stop: int) -> SourceText:
        return SourceText(self.source.text[start:stop], tuple(map(self.place, range(start, stop))))

    def added(self, text: str, offset: int) -> SourceText:
        return SourceText(text, (self.place(offset),) * len(text))


class Expansion:
    """One expression with its calls written out."""

    def __init__(self, source: Parsed, functions: Mapping[str, Function]) -> None:
        """Raises `ExpansionError`."""
        self._functions, self._numbers = functions, count()
        self.called: set[str] = set()
        # The names that the bodies take from the policy, each with its first use.
        self.outer_names: dict[str, Place] = {}
        self.result = self._span(_Context(source), slice(0, len(source.text)))

    def _span(self, context: _Context, span: slice) -> SourceText:
        source, result, done = context.source, SourceText(), span.start
        for offset in sorted(source.names | source.calls):
            if not done <= offset < span.stop:
                continue
            if offset in source.names:
                part, end = self._name(context, offset), offset + len(source.names[offset])
            elif source.calls[offset].name in self._functions:
                part, end = self._call(context, offset), source.calls[offset].end
            else:
                continue
            result, done = result + context.copied(done, offset) + part, end
            if self.called and len(result.text) > LENGTH_LIMIT:
                problem = f"with its functions written out, this passes {LENGTH_LIMIT:,} characters"
                place = context.call or context.place(offset)
                raise ExpansionError(f"{problem}; move a part of it to a let", place)
        return result + context.copied(done, span.stop)

    def _name(self, context: _Context, offset: int) -> SourceText:
        name = context.source.names[offset]
        if name in context.arguments:
            return context.arguments[name]
        if context.call:
            self.outer_names.setdefault(name, context.place(offset))
        # In CEL, a leading dot looks past the variables of macros.
        dot = context.added("." if name in context.hidden else "", offset)
        return dot + context.copied(offset, offset + len(name))

    def _call(self, context: _Context, offset: int) -> SourceText:
        site, place = context.source.calls[offset], context.place(offset)
        function = self._functions[site.name]
        self.called.add(function.name)
        if (body := function.body) is None:
            raise ExpansionError(f"the function `{function.name}` has a problem of its own", place)
        if len(site.arguments) != len(function.parameters):
            raise ExpansionError(f"wrong number of arguments for `{function.signature}`", place)
        if context.depth == DEPTH_LIMIT:
            problem = f"functions may call each other {DEPTH_LIMIT} deep"
            raise ExpansionError(problem, context.call or place)

        def added(text: str) -> SourceText:
            return context.added(text, offset)

        arguments: dict[str, SourceText] = {}
        opening, closing = SourceText(), ""
        for parameter, (span, tree) in zip(function.parameters, site.arguments, strict=True):
            value = self._span(context, span)
            computes = any(isinstance(part, _COMPUTING) for part in tree.walk())
            if computes or body.bound.intersection(_MAY_BE_VARIABLE.findall(value.text)):
                variable = f"_argument{next(self._numbers)}"
                opening += added(f"cel.bind({variable}, ") + value + added(", ")
                closing += ")"
                value = context.added(variable, span.start)
            elif not context.source.is_one_term(span):
                value = added("(") + value + added(")")
            arguments[parameter] = value
        hidden = context.hidden | context.source.bound
        inner = _Context(body, arguments, hidden, context.call or place, context.depth + 1)
        written = self._span(inner, slice(0, len(body.text)))
        return (opening if closing else added("(")) + written + added(closing or ")")


def comment_in(text: str) -> int | None:
    """Return the offset of an expression's first `//` comment, or None."""
    return next((m.start() for m in _STRING_OR_COMMENT.finditer(text) if m["comment"]), None)
