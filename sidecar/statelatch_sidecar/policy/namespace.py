"""The names that expressions may use, and compiling an expression against them."""

import re
from collections.abc import Collection, Mapping
from functools import cache

from cel_expr_python import cel
from google.protobuf import any_pb2

from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.catalogue import Catalogue
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.document import Node
from statelatch_sidecar.policy.expressions import (
    Expression,
    Origin,
    Variable,
    checking_environment,
    running_environment,
)
from statelatch_sidecar.policy.functions import FUNCTIONS
from statelatch_sidecar.policy.problems import closest, suggest
from statelatch_sidecar.policy.proto import syntax_tree_pb2
from statelatch_sidecar.policy.rewriting import Rewriter, free_names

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
_TAKEN_BY_CEL = """true false null in as break const continue else for function if import let loop
    package namespace return var void while bool bytes double dyn int list map string type uint
    cel lists math optional strings"""
_RESERVED = {*_WHERE_KNOWN, "session", *_TAKEN_BY_CEL.split()}
_CEL_ERROR = re.compile(r"ERROR: <input>:(-?\d+):(-?\d+): (.*)")
_STRING_OR_COMMENT = re.compile(
    r"""[rR]("{3}|'{3}|"|').*?\1|("{3}|'{3}|"|')(?:\\.|[^\\])*?\2|//""", re.S
)
_COMMON_FUNCTIONS = "size contains startsWith endsWith matches lowerAscii exists filter orValue"


class Compiler:
    """What all of a policy's expressions share."""

    def __init__(self, types: Catalogue) -> None:
        self.types = types
        self.running = running_environment(types.protos.pool)
        # Building an environment costs a hundred times as much as compiling in it.
        self.checking = cache(self._checking)
        self.checked_lets: set[Node] = set()
        # A policy-wide rule is compiled for each action, and its problems are told once.
        self.reported: set[tuple[Node, int]] = set()

    def _checking(self, variables: tuple[tuple[str, CelType], ...]) -> cel.Env:
        return checking_environment(self.types.protos.pool, dict(variables))


class Namespace:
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
        self._lets = dict(lets)
        self._compiling: list[str] = []

    def nested(self, owner: str, secret: Collection[str] = (), **inputs: CelType) -> "Namespace":
        """The namespace of one action or event."""
        nested = Namespace(self.compiler, self.variables, self._lets, owner)
        for name, kind in inputs.items():
            nested.variables[name] = Variable(name, Origin.INPUT, kind, name in secret)
        return nested

    def is_free(self, key: Node) -> bool:
        """Whether a new variable may take this key as its name."""
        name = key.text()
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            key.fail(f"expressions cannot use the name `{name}`; use letters, digits and `_`")
        elif name in _RESERVED:
            key.fail(f"`{name}` already has a meaning in expressions; choose another name")
        elif name in self.variables or name in self._lets:
            key.fail(f"`{name}` is already a constant, an entity or a let; choose another name")
        else:
            return True
        return False

    def declared(self, node: Node) -> dict[str, Node]:
        """The members of a mapping whose keys are free to name variables."""
        return {name: member for name, member in node.mapping().items() if self.is_free(member.key)}

    def add_lets(self, node: Node) -> dict[str, Node]:
        lets = self.declared(node)
        self._lets.update(lets)
        return lets

    def let(self, name: str) -> Variable:
        """A let is compiled when it is first used, so lets may be written in any order."""
        node = self._lets[name]
        if name in self._compiling:
            cycle = " → ".join([*self._compiling[self._compiling.index(name) :], name])
            self._fail(node, f"the let `{name}` depends on itself: {cycle}", 0)
            return Variable(name, Origin.LET, cel_types.DYN)
        if name not in self.variables:
            self._compiling.append(name)
            let = self.expression(node, _WHERE_KNOWN, elements={})
            self._compiling.pop()
            self.compiler.checked_lets.add(node)
            self.variables[name] = Variable(name, Origin.LET, let.type, let.secret, let)
        return self.variables[name]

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
        frame: str = "%s",
    ) -> Expression:
        """Compile a span of a node's text, in a frame. What is wrong is noted on the node."""
        text = frame % node.text()[span]
        broken = Expression(text, cel_types.DYN)
        if not node.text():
            return broken
        if node.is_folded and (comment := _comment_in(node.text()[span])):
            problem = "YAML joins these lines, so this comment would hide all that follows it"
            self._fail(node, f"{problem}; write the block with `|`", span.start + comment.start())
            return broken
        try:
            parsed = self.compiler.checking(()).compile(text, disable_check=True)
            root = syntax_tree_pb2.Parsed.FromString(_content(parsed).value).root
            used = self._resolve(dict(free_names(root)), elements or {})
            signature = tuple(sorted((name, variable.type) for name, variable in used.items()))
            packed = _content(self.compiler.checking(signature).compile(text))
        except RuntimeError as error:
            for message, offset in self._explain(str(error), text, elements or {}):
                self._fail(node, message, span.start + offset)
            return broken

        tree = syntax_tree_pb2.Checked.FromString(packed.value)
        rewriter = Rewriter(tree, used, self.compiler.types)
        kind = rewriter.type_of(tree.root)
        secret = rewriter.visit(tree.root, {})
        if "optional_type" in kind.names():
            rewriter.problems.append(("this is an optional; end it with `.orValue(…)`", 0))
            kind = cel_types.DYN
        packed.value = tree.SerializeToString()

        lets = {name: variable.let for name, variable in used.items() if variable.let}
        expression = Expression(
            text=" ".join(text.split()),
            type=kind,
            program=self.compiler.running.deserialize(packed.SerializeToString()),
            sites=tuple(rewriter.sites),
            secret=secret,
            conceals=rewriter.conceals or any(let.conceals for let in lets.values()),
            inputs=frozenset(name for name, v in used.items() if v.origin is Origin.INPUT).union(
                *(let.inputs for let in lets.values())
            ),
            reads=frozenset(
                (site.variable.name, site.field)
                for site in rewriter.sites
                if site.variable.origin in (Origin.ENTITY, Origin.SESSION)
            ).union(*(let.reads for let in lets.values())),
            lets=lets | {name: inner for let in lets.values() for name, inner in let.lets.items()},
        )
        for name in sorted(expression.inputs - {*inputs, *(elements or ())}):
            rewriter.problems.append((_not_here(name), max(text.find(name), 0)))
        for message, offset in rewriter.problems:
            self._fail(node, message, span.start + offset)
        return expression

    def _resolve(
        self, names: Collection[str], elements: Mapping[str, Variable]
    ) -> dict[str, Variable]:
        used = {name: self.let(name) for name in names if name in self._lets}
        known = {**self.variables, **elements}
        return {name: known[name] for name in names if name in known} | used

    def _explain(self, report: str, text: str, elements: Collection[str]) -> list[tuple[str, int]]:
        """CEL's errors in the policy's own words, each with its offset."""
        lines = text.split("\n")
        explained = []
        for line, column, message in _CEL_ERROR.findall(report) or [("1", "1", report)]:
            before = sum(len(earlier) + 1 for earlier in lines[: max(int(line) - 1, 0)])
            offset = before + max(int(column) - 1, 0)
            if match := re.match(r"undefined field '(\w+)' not found in struct '(.+?)'", message):
                shape = self.compiler.types.find(match[2])
                hint = suggest(match[1], shape.fields if shape else ())
                message, offset = f"unknown field `{match[1]}` in {match[2]}; {hint}", offset + 1
            elif match := re.match(r"undeclared reference to '([\w.]+)'", message):
                message = self._unknown_name(match[1], text[offset : offset + 1] == "(", elements)
                # CEL points at the last dot of a dotted name.
                offset -= max(match[1].rfind("."), 0)
            elif match := re.match(
                r"found no matching overload for '(.+)' applied to '(.*)'", message
            ):
                message = f"`{match[1].strip('_@')}` cannot be applied to {match[2]}"
                if "int" in match[2] and "double" in match[2]:
                    message += "; convert one side with double(…) or int(…), or write 1.0 for 1"
            elif message.startswith("Syntax error"):
                return [
                    (f"not a valid expression: {message.removeprefix('Syntax error: ')}", offset)
                ]
            explained.append((message, offset))
        return explained

    def _unknown_name(self, name: str, is_call: bool, elements: Collection[str]) -> str:
        if is_call:
            match = closest(name, [f.name for f in FUNCTIONS] + _COMMON_FUNCTIONS.split())
            return f"unknown function `{name}`" + (f"; did you mean `{match}`?" if match else "")
        first = name.lstrip(".").split(".")[0]
        if first in _WHERE_KNOWN:
            return _not_here(first)
        known = dict.fromkeys([*elements, *self.variables, *self._lets])
        return f"unknown name `{first}`; {suggest(first, known)}"

    def _fail(self, node: Node, message: str, offset: int) -> None:
        if (node, offset) not in self.compiler.reported:
            self.compiler.reported.add((node, offset))
            node.fail(f"{message} (in `{self.owner}`)" if node.shared else message, offset)


def _comment_in(text: str) -> re.Match[str] | None:
    return next((found for found in _STRING_OR_COMMENT.finditer(text) if found[0] == "//"), None)


def _not_here(name: str) -> str:
    return f"`{name}` is not known here, only {_WHERE_KNOWN[name]}"


def _content(expression: cel.Expression) -> any_pb2.Any:
    return any_pb2.Any.FromString(expression.serialize())
