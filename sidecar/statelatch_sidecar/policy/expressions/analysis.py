"""What a checked expression reads, whether its value is secret, and which names in it are wrong."""

from collections.abc import Collection, Iterator, Mapping
from operator import methodcaller

from statelatch_sidecar.policy import cel, cel_types
from statelatch_sidecar.policy.expressions.compiled import (
    Expression,
    Site,
    Variable,
    VariableKind,
    variable_at,
)
from statelatch_sidecar.policy.problems import suggest
from statelatch_sidecar.policy.shapes import Field, MapShape, MessageShape
from statelatch_sidecar.policy.shapes.catalogue import Catalogue

# The names that macros bind, and whether the value of each is secret.
Locals = Mapping[str, bool]
# By the path of a field such as `session.state`: what its values are called, and all of them.
Vocabularies = Mapping[str, tuple[str, Collection[str]]]

# Stands for `null` in a comparison, where the checker would refuse it beside a typed value. It is
# as long as `null`, so offsets hold, and no policy can declare it.
NULL_NAME = "_nil"
# A grant keeps the value of a let that uses no other inputs. An event's steps all see one `data`.
_SETTLED_INPUTS = frozenset({"params", "proposal", "now", "data"})
# The fields of `session` that never change.
IDENTITY_FIELDS = frozenset({"id", "subject", "attributes"})


class Analysis:
    """One walk over a checked tree. Each visit returns whether its node's value is secret."""

    def __init__(self, tree: cel.Expr, variables: Mapping[str, Variable], types: Catalogue) -> None:
        # By node, what the compiler puts in its place.
        self._replacements: dict[int, cel.Constant | cel.Read] = {}
        self._sites: list[Site] = []
        # A message, and the offset that it is about.
        self.problems = list(cel.literal_problems(tree))
        self._conceals = False
        # Each literal key that a map of an entity or of the session is read with, by `path[]`.
        self._keys: list[tuple[str, cel.Literal]] = []
        # The actions whose counts it reads. None stands for any.
        self._counts: set[str | None] = set()
        self._tree, self._variables, self._types = tree, variables, types
        self._secret = self._visit(tree, {})

    def expression(self, text: str = "", expanded: str = "") -> Expression:
        """Compile the tree. `expanded` is its text with the policy's functions written out."""
        tree, used = self._tree, self._variables
        nulls = (n.id for n in tree.walk() if isinstance(n, cel.Ident) and n.name == NULL_NAME)
        replacements = self._replacements | dict.fromkeys(nulls, cel.Constant(None))
        lets = {name: variable.let for name, variable in used.items() if variable.let}
        inputs = frozenset(name for name in used if used[name].kind is VariableKind.INPUT)
        sites = [site for site in self._sites if site.kind.is_stored]
        reads = frozenset((site.name, site.field_name) for site in sites)
        volatile = (
            "now" in inputs
            or any(name != "session" or field not in IDENTITY_FIELDS for name, field in reads)
            or any(let.volatile and let.inputs - _SETTLED_INPUTS for let in lets.values())
        )
        return Expression(
            text=" ".join(text.split()),
            expanded=" ".join(expanded.split()),
            type=cel_types.DYN if cel_types.OPTIONAL in tree.type.names() else tree.type,
            run=cel.compile_tree(tree, replacements, self._types.find),
            site=self._site_of(tree),
            tree=tree,
            variables=used,
            secret=self._secret,
            conceals=self._conceals or any(let.conceals for let in lets.values()),
            volatile=volatile,
            inputs=inputs.union(*(let.inputs for let in lets.values())),
            reads=reads.union(*(let.reads for let in lets.values())),
            counts=frozenset(self._counts).union(*(let.counts for let in lets.values())),
            words=tuple(word for word, _ in self._words(tree)),
            lets=lets | {name: inner for let in lets.values() for name, inner in let.lets.items()},
        )

    def check_words(self, vocabularies: Vocabularies) -> None:
        """Note each comparison of a field such as `session.state` with a word that it never is."""
        uses: list[tuple[str, cel.Expr]] = [*self._keys]
        for node in self._tree.walk():
            if isinstance(node, cel.Call) and node.function in ("_==_", "_!=_", "@in"):
                uses += [(self._path(side), other) for side, other in (node.args, node.args[::-1])]
        for path, node in uses:
            if vocabulary := vocabularies.get(path):
                what, known = vocabulary
                self.problems += [
                    (f"unknown {what} `{word}`; {suggest(word, known)}", offset)
                    for word, offset in self._words(node)
                    if word not in known
                ]

    def _site_of(self, node: cel.Expr) -> Site | None:
        """Return the stored field that a node names, directly or through a let."""
        if (variable := self._variable(node)) and variable.let:
            return variable.let.site
        if isinstance(node, cel.Select) and node.mode == "value":
            variable = self._variable(node.operand)
            if variable and variable.kind.is_stored:
                return self._site(variable, node.field)
        return None

    def _path(self, node: cel.Expr) -> str:
        """Return `variable.field` for a node that selects a field of a variable, or else ""."""
        if site := self._site_of(node):
            return site.path
        if isinstance(node, cel.Select) and (variable := self._variable(node.operand)):
            return f"{variable.name}.{node.field}"
        return ""

    def _words(self, node: cel.Expr) -> Iterator[tuple[str, int]]:
        """Yield the strings of a literal, a constant or a let: itself, its elements or its keys."""
        if isinstance(node, cel.CreateList | cel.CreateMap):
            for member in node.elements if isinstance(node, cel.CreateList) else node.keys:
                yield from self._words(member)
        if (variable := self._variable(node)) and variable.let:
            yield from ((word, node.offset) for word in variable.let.words)
        value = self._known_value(node)
        values = value if isinstance(value, list | dict) else [value]
        yield from ((word, node.offset) for word in values if isinstance(word, str))

    def _known_value(self, node: cel.Expr) -> cel.Value:
        if isinstance(node, cel.Select) and isinstance(
            table := self._known_value(node.operand), dict
        ):
            return table.get(node.field)
        variable = self._variable(node)
        return node.value if isinstance(node, cel.Literal) else variable and variable.value

    def _visit(self, node: cel.Expr, local: Locals) -> bool:
        secret = self._visit_parts(node, local)
        if isinstance(node, cel.Select):
            field = self._field(node.operand, node.field)
            if field and field.secret:
                return node.mode != "has"
        # Making a secret `dyn` would hide its fields from this walk, and from the masks.
        if "dyn" in node.type.names() and not isinstance(node, cel.Comprehension | cel.Bind):
            secret |= any(self._types.holds_secrets(child.type) for child in node.children)
        # A test on a secret is what a guard is for, and tells no more than its verdict.
        return secret and not (node.type == cel_types.BOOL and isinstance(node, cel.Call))

    def _visit_parts(self, node: cel.Expr, local: Locals) -> bool:
        tests_key = (isinstance(node, cel.Select) and node.mode == "has") or (
            isinstance(node, cel.Call) and node.function == "@in"
        )
        if tests_key and (entry := _entry(node)) and self._path(entry[0]) == "session.labels":
            self.problems.append(("every label is a key; write `session.labels.NAME`", node.offset))
        if (entry := _entry(node)) and (secret := self._entry_read(*entry, local)) is not None:
            return secret
        match node:
            case cel.Select(operand, name, mode) if variable := self._variable(operand):
                if variable.kind.is_stored:
                    self._read(operand, self._site(variable, name))
                    return False
                if mode == "value":
                    self._check_key(node, variable, name)
            case cel.Ident(name, True):
                return local[name]
            case cel.Ident() if variable := self._variable(node):
                if variable.let:
                    call = methodcaller("let", variable.name, variable.let)
                    self._replacements[node.id] = cel.Read(call)
                elif variable.kind is not VariableKind.INPUT:
                    self._read(node, self._site(variable, None))
                return variable.secret
            case cel.Literal(str(text)) if "\0" in text:
                self.problems.append(("a string cannot hold a NUL", node.offset))
            case cel.Comprehension(macro, name, elements, test, element):
                inner = {**local, name: self._visit(elements, local)}
                parts = [self._visit(part, inner) for part in (test, element) if part]
                return macro == "map" and any(parts)
            case cel.Bind(name, value, body):
                return self._visit(body, {**local, name: self._visit(value, local)})
            case cel.CreateMessage() if shape := self._types.find(node.name):
                return self._message(node, shape, local)
        secrets = [self._visit(child, local) for child in node.children]
        return any(secrets)

    def _entry_read(self, table: cel.Expr, key: cel.Expr, local: Locals) -> bool | None:
        """Have `entity.field[key]` read only that entry, and return whether the entry is secret.

        Return None if the table is no map of an entity or of the session.
        """
        if not (isinstance(table, cel.Select) and table.mode == "value"):
            return None
        variable, field = self._variable(table.operand), self._field(table.operand, table.field)
        if not (variable and variable.kind.is_stored):
            return None
        if field is None or not isinstance(field.shape, MapShape):
            return None
        if field.name == "successes" and isinstance(key, cel.Literal):
            self._check_key(key, variable, key.value)
        secret_key = self._visit(key, local)
        self._read(table.operand, self._site(variable, field.name, secret_key=secret_key), key)
        return secret_key or field.secret

    def _message(self, node: cel.CreateMessage, shape: MessageShape, local: Locals) -> bool:
        """Visit a message literal. Return whether it puts a secret in a field that is not one."""
        exposed = False
        for name, value in zip(node.fields, node.values, strict=True):
            secret, marked = self._visit(value, local), shape.fields[name].secret
            exposed |= secret and not marked
            self._conceals |= marked and not secret
        return exposed

    def _variable(self, node: cel.Expr) -> Variable | None:
        return variable_at(node, self._variables)

    def _field(self, operand: cel.Expr, name: str) -> Field | None:
        shape = self._types.find(operand.type.unwrapped.name)
        return shape.fields.get(name) if shape else None

    def _site(self, variable: Variable, name: str | None, *, secret_key: bool = False) -> Site:
        shape = self._types.find(variable.type.name)
        field = shape.fields.get(name) if shape and name else None
        return Site(variable.name, variable.kind, shape, field, secret_key)

    def _check_key(self, node: cel.Expr, variable: Variable, key: str) -> None:
        if variable.keys is not None and key not in variable.keys:
            message = f"unknown key `{key}`; {suggest(key, variable.keys)}"
            self.problems.append((message, node.offset))

    def _read(self, node: cel.Expr, site: Site, key: cel.Expr | None = None) -> None:
        self._sites.append(site)
        if isinstance(key, cel.Literal):
            self._keys.append((f"{site.path}[]", key))
        if site.kind is VariableKind.SESSION and site.field_name in (None, "successes"):
            self._counts.add(key.value if isinstance(key, cel.Literal) else None)
        self._replacements[node.id] = (
            cel.Read(lambda frame, value: frame.read(site, value), [key])
            if key
            else cel.Read(methodcaller("read", site))
        )


def _entry(node: cel.Expr) -> tuple[cel.Expr, cel.Expr] | None:
    """Return the table and the key of `a[k]`, `a[?k]`, `k in a` or `a.k`."""
    match node:
        case cel.Call("_[_]" | "_[?_]", (table, key)) | cel.Call("@in", (key, table)):
            return table, key
        case cel.Select(table, name):
            return table, cel.Literal(name, id=-1, type=cel_types.STRING, offset=node.offset)
    return None
