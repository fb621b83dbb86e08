"""The names that expressions may use, and compiling an expression against them."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial

from cel_expr_python.cel import Env

from statelatch_sidecar.policy import cel, cel_types
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.expressions.analysis import NULL_NAME, Analysis, Vocabularies
from statelatch_sidecar.policy.expressions.checker_errors import explain_report
from statelatch_sidecar.policy.expressions.compiled import Expression, Variable, VariableKind
from statelatch_sidecar.policy.expressions.display import Displays, Unit
from statelatch_sidecar.policy.expressions.expansion import (
    Expansion,
    ExpansionError,
    Function,
    Parsed,
    Place,
    SourceText,
    comment_in,
)
from statelatch_sidecar.policy.problems import closest, suggest
from statelatch_sidecar.policy.shapes.catalogue import Catalogue
from statelatch_sidecar.policy.syntax.document import Node

# Each input, and where an expression may use it.
_WHERE_KNOWN = {
    "params": "in an action's rules and steps, but not in `choices`",
    "proposal": "in an action's rules and steps, but not in `choices`",
    "result": "in `postconditions` and `on_success`",
    "result_text": "in `failed_when`, `postconditions` and `on_success`",
    "stale": "in `postconditions` and `on_success`",
    "error": "in `on_failure`",
    "data": "in an event's steps",
    "now": "once a session is open",
}
_CEL_WORDS = """true false null in as break const continue else for function if import let loop
    package namespace return var void while bool bytes double dyn int list map string type uint
    cel lists math optional strings"""
TAKEN_BY_CEL = frozenset(_CEL_WORDS.split())
RESERVED = {*_WHERE_KNOWN, "session", *TAKEN_BY_CEL}
_COMMON_FUNCTIONS = "size contains startsWith endsWith matches lowerAscii exists filter orValue"


class Compiler:
    """What all of a policy's namespaces share: its types and functions, and notes on their use."""

    def __init__(self, types: Catalogue, vocabularies: Vocabularies, displays: Displays) -> None:
        self.types, self.vocabularies, self.displays = types, vocabularies, displays
        # By action or event and name, the type of each let that has been compiled.
        self.let_types: dict[tuple[str, str], CelType] = {}
        # Building an environment costs a hundred times as much as compiling in it.
        self.checking = cache(self._checking)
        self.checked_lets: set[Node] = set()
        self.functions: Mapping[str, Function] = {}
        self.called: set[str] = set()
        # The actions whose `session.successes` any expression reads. None stands for all.
        self.counted: set[str | None] = set()
        # A policy-wide rule is compiled for each action, and its problems are told once.
        self.reported: set[Place] = set()

    def _checking(self, variables: tuple[tuple[str, CelType], ...]) -> Env:
        return cel.checking_environment(self.types.protos.pool, dict(variables))


class Namespace:
    """The variables and lets that one part of a policy can use."""

    def __init__(
        self,
        compiler: Compiler,
        variables: Mapping[str, Variable],
        lets: Mapping[str, Node],
        owner: str = "",
    ) -> None:
        self.compiler = compiler
        self.variables = dict(variables)
        self.owner = owner
        # Whether a typed value may be null, as it may under `nulls: keep`.
        self.has_nulls = False
        self._lets = dict(lets)
        self._compiling: list[str] = []

    def nested(self, owner: str, secret: Collection[str] = (), **inputs: CelType) -> "Namespace":
        """Return the namespace of an action or an event. `secret` names its secret inputs."""
        nested = Namespace(self.compiler, self.variables, self._lets, owner)
        for name, kind in inputs.items():
            nested.variables[name] = Variable(name, VariableKind.INPUT, kind, name in secret)
        return nested

    def is_free(self, key: Node) -> bool:
        """Whether a new variable may take this key as its name."""
        name = key.text()
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            key.fail(f"expressions cannot use the name `{name}`; use letters, digits and `_`")
        elif name in RESERVED:
            key.fail(f"`{name}` already has a meaning in expressions; choose another name")
        elif name in self.variables or name in self._lets:
            key.fail(f"`{name}` is already a constant, an entity or a let; choose another name")
        else:
            return True
        return False

    def declared(self, node: Node) -> dict[str, Node]:
        """Return the members of a mapping whose keys are free to name variables."""
        return {name: member for name, member in node.mapping().items() if self.is_free(member.key)}

    def add_lets(self, node: Node) -> dict[str, Node]:
        lets = self.declared(node)
        self._lets.update(lets)
        return lets

    def let(self, name: str) -> Variable:
        """Return a let. It is compiled at its first use, so lets may be written in any order."""
        node = self._lets[name]
        if name in self._compiling:
            cycle = " → ".join([*self._compiling[self._compiling.index(name) :], name])
            self._fail(node, f"the let `{name}` depends on itself: {cycle}", 0)
            return Variable(name, VariableKind.LET, cel_types.DYN)
        if name not in self.variables:
            self._compiling.append(name)
            let = self.expression(node, _WHERE_KNOWN, elements={})
            self._compiling.pop()
            self.compiler.checked_lets.add(node)
            self.compiler.let_types[self.owner, name] = let.type
            self.variables[name] = Variable(name, VariableKind.LET, let.type, let.secret, let)
        return self.variables[name]

    def unit_of(self, expression: Expression) -> Unit | None:
        tree, displays = expression.tree, self.compiler.displays
        return displays.unit_of(tree, self.variables, self.owner) if tree else None

    def condition(
        self, node: Node, inputs: Collection[str], elements: Mapping[str, Variable] | None = None
    ) -> Expression:
        expression = self.expression(node, inputs, elements)
        if expression.type not in (cel_types.BOOL, cel_types.DYN):
            self._fail(node, f"expected true or false, but this is {expression.type}", 0)
        return expression

    def expression(
        self,
        node: Node,
        inputs: Collection[str],
        elements: Mapping[str, Variable] | None = None,
        span: slice = slice(0, None),
        wrapper: str = "%s",
    ) -> Expression:
        """Compile a node's text. What is wrong is noted on the node.

        `inputs` are the inputs that it may use, and `elements` are more variables, such as that of
        a `for_each`. Only `span` of the text is taken, and is put at the `%s` of `wrapper`.
        """
        written, elements = wrapper % node.text()[span], elements or {}
        broken = Expression(written, cel_types.DYN)
        source = self.parse(node, span, wrapper)
        text = source and self._expand(source, elements)
        if not (source and text):
            return broken
        try:
            is_as_written = text.text == source.text
            parsed = (
                source.tree if is_as_written else cel.parse(self.compiler.checking(()), text.text)
            )
            used = self._resolve(cel.free_names(parsed), elements)
            tree = self._check(text.text, parsed, used)
        except RuntimeError as error:
            for message, offset in self._explain(error, text.text, elements):
                self._fail_at(text.place(offset), message)
            return broken

        analysis = Analysis(tree, used, self.compiler.types)
        analysis.check_words(self.compiler.vocabularies)
        expression = analysis.expression(written, text.text)
        self.compiler.counted |= expression.counts
        if cel_types.OPTIONAL in tree.type.names():
            analysis.problems.append(("this is an optional; end it with `.orValue(…)`", 0))
        for name in sorted(expression.inputs - {*inputs, *elements}):
            analysis.problems.append((_not_here(name), max(text.text.find(name), 0)))
        for message, offset in analysis.problems:
            self._fail_at(text.place(offset), message)
        return expression

    def parse(self, node: Node, span: slice = slice(0, None), wrapper: str = "%s") -> Parsed | None:
        """Parse a node's text as `expression` takes it, or note why it cannot be parsed."""
        if not node.text():
            return None
        if node.is_folded and (comment := comment_in(node.text()[span])) is not None:
            problem = "YAML joins these lines, so this comment would hide all that follows it"
            self._fail(node, f"{problem}; write the block with `|`", span.start + comment)
            return None
        text = wrapper % node.text()[span]
        try:
            return Parsed(node, span.start, text, cel.parse(self.compiler.checking(()), text))
        except RuntimeError as error:
            for message, offset in self._explain(error, text, ()):
                self._fail(node, message, span.start + offset)
            return None

    def _expand(self, source: Parsed, elements: Collection[str]) -> SourceText | None:
        try:
            expansion = Expansion(source, self.compiler.functions)
        except ExpansionError as error:
            self._fail_at(error.place, str(error))
            return None
        self.compiler.called |= expansion.called
        for name in expansion.outer_names.keys() & elements:
            problem = f"a function cannot see `{name}`; pass it as an argument"
            self._fail_at(expansion.outer_names[name], problem)
        return expansion.result

    def _check(self, text: str, parsed: cel.Expr, used: Mapping[str, Variable]) -> cel.Expr:
        """Return the typed tree of an expression. Raises `RuntimeError`."""
        types = {name: variable.type for name, variable in used.items()}
        for null in _compared_nulls(parsed) if self.has_nulls else ():
            text = text[: null.offset] + NULL_NAME + text[null.offset + len(NULL_NAME) :]
            types[NULL_NAME] = cel_types.DYN
        return cel.check(self.compiler.checking(tuple(sorted(types.items()))), text)

    def _resolve(
        self, names: Collection[str], elements: Mapping[str, Variable]
    ) -> dict[str, Variable]:
        used = {name: self.let(name) for name in names if name in self._lets}
        known = {**self.variables, **elements}
        return {name: known[name] for name in names if name in known} | used

    def _explain(
        self, error: Exception, text: str, elements: Collection[str]
    ) -> list[tuple[str, int]]:
        unknown_name = partial(self._unknown_name, elements)
        return explain_report(str(error), text, self.compiler.types, unknown_name)

    def _unknown_name(self, elements: Collection[str], name: str, is_call: bool) -> str:
        own = self.compiler.functions
        if is_call and name in own:
            return f"`{name}` is not a method; write `{own[name].signature}`"
        if is_call:
            match = closest(name, [*own, *cel.ADDED_FUNCTIONS, *_COMMON_FUNCTIONS.split()])
            return f"unknown function `{name}`" + (f"; did you mean `{match}`?" if match else "")
        first = name.lstrip(".").split(".")[0]
        if first in _WHERE_KNOWN:
            return _not_here(first)
        for holder in ("params", "result", "data"):
            variable = self.variables.get(holder)
            shape = variable and self.compiler.types.find(variable.type.name)
            if shape and first in shape.fields:
                return f"unknown name `{first}`; did you mean `{holder}.{first}`?"
        known = dict.fromkeys([*elements, *self.variables, *self._lets])
        return f"unknown name `{first}`; {suggest(first, known)}"

    def _fail(self, node: Node, message: str, offset: int) -> None:
        self._fail_at(Place(node, offset), message)

    def _fail_at(self, place: Place, message: str) -> None:
        """Note a problem, unless its place already has one."""
        if place in self.compiler.reported:
            return
        self.compiler.reported.add(place)
        call = place.call
        notes = [f"called at {call.node.place(call.offset)}"] if call else []
        notes += [f"in `{self.owner}`"] if (call or place).node.shared else []
        place.node.fail(f"{message} ({', '.join(notes)})" if notes else message, place.offset)


def _not_here(name: str) -> str:
    return f"`{name}` is not known here, only {_WHERE_KNOWN[name]}"


def _compared_nulls(tree: cel.Expr) -> Iterator[cel.Literal]:
    for node in tree.walk():
        if isinstance(node, cel.Call) and node.function in ("_==_", "_!=_"):
            yield from (a for a in node.args if isinstance(a, cel.Literal) and a.value is None)
