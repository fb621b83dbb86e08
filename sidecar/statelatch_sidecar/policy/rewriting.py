"""Walking CEL's syntax tree: finding its names, and rewriting them as `expressions` describes."""

from collections.abc import Iterator, Mapping

from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.catalogue import Catalogue
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.expressions import (
    BOUND,
    READ,
    SORTED_KEYS,
    SORTED_UINT_KEYS,
    Origin,
    Site,
    Variable,
)
from statelatch_sidecar.policy.functions import LITERAL_CHECKS
from statelatch_sidecar.policy.problems import suggest
from statelatch_sidecar.policy.proto.syntax_tree_pb2 import Checked, Node
from statelatch_sidecar.policy.shapes import Field, MapShape, MessageShape

# The names that macros bind, and whether the value of each is secret.
Locals = Mapping[str, bool]


def free_names(node: Node, bound: frozenset[str] = frozenset()) -> Iterator[tuple[str, int]]:
    """Each name that no macro binds, with its node's id."""
    if node.HasField("name") and node.name.name not in bound:
        yield node.name.name, node.id
    elif node.HasField("loop"):
        loop = node.loop
        for child in (loop.range, loop.start):
            yield from free_names(child, bound)
        for child in (loop.condition, loop.step, loop.result):
            yield from free_names(child, bound | {loop.variable, loop.accumulator})
    else:
        for child in _children(node):
            yield from free_names(child, bound)


class Rewriter:
    """Rewrites one checked tree in place. Each visit returns whether its node is secret."""

    def __init__(self, tree: Checked, variables: Mapping[str, Variable], types: Catalogue) -> None:
        self.sites: list[Site] = []
        # A message, and the offset that it is about.
        self.problems: list[tuple[str, int]] = []
        self.conceals = False
        self._tree = tree
        self._variables = variables
        self._types = types
        self._next_id = 1_000_000

    def type_of(self, node: Node) -> CelType:
        return cel_types.from_tree(self._tree.types.get(node.id))

    def visit(self, node: Node, local: Locals) -> bool:
        kind = self.type_of(node)
        selection = _selection(node)
        if selection and self._is_secret(*selection):
            self._visit(node, local)
            return not node.select.test_only
        # Making a secret `dyn` would hide its fields from this walk, and from the masks.
        hidden = kind.names() & {"dyn"} and any(
            self._types.holds_secrets(self.type_of(child)) for child in _children(node)
        )
        secret = self._visit(node, local) or bool(hidden)
        # A test on a secret is what a guard is for, and tells no more than its verdict.
        return secret and (kind != cel_types.BOOL or not node.HasField("call"))

    def _visit(self, node: Node, local: Locals) -> bool:
        if (entry := _entry(node)) and (
            secret := self._entry_read(node, *entry, local)
        ) is not None:
            return secret
        if (selection := _selection(node)) and (variable := self._variable(selection[0], local)):
            return self._member_read(node, variable, *selection)
        if variable := self._variable(node, local):
            if variable.name not in BOUND:
                self._read(node, Site(variable))
            return variable.secret
        match node.WhichOneof("kind"):
            case "name":
                return local.get(node.name.name, False)
            case "literal" if "\0" in node.literal.text:
                self._fail(node, "a string cannot hold a NUL")
            case "loop":
                return self._loop(node, local)
            case "call":
                self._call(node)
            case "struct" if shape := self._types.find(node.struct.message_name):
                return self._message(node, shape, local)
        return self._visit_all(_children(node), local)

    def _visit_all(self, nodes: list[Node], local: Locals) -> bool:
        secret = [self.visit(node, local) for node in nodes]
        return any(secret)

    def _entry_read(self, node: Node, table: Node, key: Node, local: Locals) -> bool | None:
        """Narrow `entity.field[key]` to that entry. None when the node is something else."""
        variable = table.HasField("select") and self._variable(table.select.operand, local)
        if not variable or variable.origin not in (Origin.ENTITY, Origin.SESSION):
            return None
        field = self._field(table.select.operand, table.select.field)
        if field is None or not isinstance(field.shape, MapShape):
            return None
        if field.name == "successes" and key.literal.HasField("text"):
            self._check_key(node, variable, key.literal.text)
        secret_key = self.visit(key, local)
        self._read(table.select.operand, Site(variable, field.name, secret_key), key)
        return secret_key or field.secret

    def _member_read(self, node: Node, variable: Variable, operand: Node, name: str) -> bool:
        if variable.origin in (Origin.ENTITY, Origin.SESSION):
            self._read(operand, Site(variable, name))
            return False
        if node.HasField("select") and not node.select.test_only:
            self._check_key(node, variable, name)
        return self.visit(operand, {})

    def _message(self, node: Node, shape: MessageShape, local: Locals) -> bool:
        """A secret that goes into a secret field stays masked there."""
        exposed = False
        for entry in node.struct.entries:
            secret, marked = self.visit(entry.value, local), shape.fields[entry.field].secret
            exposed |= secret and not marked
            self.conceals |= marked and not secret
        return exposed

    def _loop(self, node: Node, local: Locals) -> bool:
        loop = node.loop
        kind = self.type_of(loop.range)
        secret_range, secret_start = self.visit(loop.range, local), self.visit(loop.start, local)
        if kind.name != "list":
            keys = SORTED_UINT_KEYS if kind.element == cel_types.UINT else SORTED_KEYS
            self._become_call(loop.range, keys, loop.range)
        inner = {**local, loop.variable: secret_range, loop.accumulator: secret_start}
        return self._visit_all([loop.condition, loop.step, loop.result], inner)

    def _call(self, node: Node) -> None:
        call = node.call
        check = LITERAL_CHECKS.get(call.function)
        if check and call.args and call.args[-1].literal.HasField("text"):
            try:
                check(call.args[-1].literal.text)
            except ValueError as error:
                self._fail(call.args[-1], str(error))
        if call.function == "sum":
            doubles = self.type_of(node) == cel_types.DOUBLE
            call.function = "sum_doubles" if doubles else "sum_ints"
        elif call.function == "parse_time":
            call.function = "parse_iso_time" if len(call.args) == 2 else "parse_patterned_time"

    def _variable(self, node: Node, local: Locals) -> Variable | None:
        name = node.name.name
        return None if name in local else self._variables.get(name)

    def _field(self, operand: Node, name: str) -> Field | None:
        kind = self.type_of(operand)
        shape = self._types.find(
            kind.parameters[0].name if kind.name == "optional_type" else kind.name
        )
        return shape.fields.get(name) if shape else None

    def _is_secret(self, operand: Node, name: str) -> bool:
        field = self._field(operand, name)
        return field is not None and field.secret

    def _check_key(self, node: Node, variable: Variable, key: str) -> None:
        if variable.keys is not None and key not in variable.keys:
            self._fail(node, f"unknown key `{key}`; {suggest(key, variable.keys)}")

    def _read(self, node: Node, site: Site, *key: Node) -> None:
        index = Node(id=self._new_id())
        index.literal.number = len(self.sites)
        self.sites.append(site)
        self._become_call(node, READ, index, *key)

    def _become_call(self, node: Node, function: str, *args: Node) -> None:
        call = Node(id=self._new_id())
        call.call.function = function
        call.call.args.extend(args)
        for arg in call.call.args:
            arg.id = arg.id or self._new_id()
        node.CopyFrom(call)

    def _new_id(self) -> int:
        self._next_id += 1
        return self._next_id

    def _fail(self, node: Node, message: str) -> None:
        self.problems.append((message, self._tree.source.offsets.get(node.id, 0)))


def _selection(node: Node) -> tuple[Node, str] | None:
    """The two sides of `a.b`, `has(a.b)` or `a.?b`."""
    if node.HasField("select"):
        return node.select.operand, node.select.field
    if node.call.function == "_?._":
        return node.call.args[0], node.call.args[1].literal.text
    return None


def _entry(node: Node) -> tuple[Node, Node] | None:
    """The table and the key of `a[k]`, `a[?k]`, `k in a` or `a.k`."""
    if node.call.function in ("_[_]", "_[?_]"):
        return node.call.args[0], node.call.args[1]
    if node.call.function == "@in":
        return node.call.args[1], node.call.args[0]
    if selection := _selection(node):
        key = Node()
        key.literal.text = selection[1]
        return selection[0], key
    return None


def _children(node: Node) -> list[Node]:
    match node.WhichOneof("kind"):
        case "select":
            return [node.select.operand]
        case "call":
            return [node.call.target] * node.call.HasField("target") + list(node.call.args)
        case "list":
            return list(node.list.elements)
        case "struct":
            entries = node.struct.entries
            return [e.key for e in entries if e.HasField("key")] + [e.value for e in entries]
    return []
