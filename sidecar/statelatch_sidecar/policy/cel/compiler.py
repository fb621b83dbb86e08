"""Compiling a typed tree to one Python function.

Each node becomes a few statements that leave its value in a variable of its own. An error is an
exception, which `&&`, `||`, `all` and `exists` hold back until no operand has decided the result.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, Protocol

from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.cel import tree
from statelatch_sidecar.policy.cel.emitter import Block, Emitter, Slot
from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.functions import access, equality, literals, lookup
from statelatch_sidecar.policy.cel.inline import inline_form
from statelatch_sidecar.policy.cel.tree import Expr
from statelatch_sidecar.policy.cel.values import (
    NO_VALUE,
    MessageType,
    MessageValue,
    OptionalValue,
    UInt,
    Value,
    type_name,
)

ITERATION_LIMIT = 10_000
# Python allows 20 nested `try` and `for` statements in a function, and one level takes up to two.
_NESTING_LIMIT = 7
# For each function that looks a key up, the positions of the map and of the key.
_LOOKUPS = {"_[_]": (0, 1), "_[?_]": (0, 1), "@in": (1, 0)}
_EXAMPLE_KEYS = {
    cel_types.STRING: "",
    cel_types.INT: 0,
    cel_types.UINT: UInt(0),
    cel_types.BOOL: False,
}


class Frame(Protocol):
    """The one argument of a compiled expression."""

    @property
    def inputs(self) -> Mapping[str, Value]:
        """The values of the free names that no `Constant` or `Read` stands for."""


class Constant(NamedTuple):
    """Stands for a node whose value is known at load."""

    value: Value


class Read(NamedTuple):
    """Stands for a node whose value is `function(frame, *values of args)`."""

    function: Callable[..., Value]
    args: Sequence[Expr] = ()


def compile_tree(
    root: Expr,
    reads: Mapping[int, Constant | Read],
    find_message: Callable[[str], MessageType | None],
) -> Callable[[Frame], Value]:
    """Compile an expression. `reads` replaces nodes, by their ids.

    The function returns a value or raises `EvaluationError`. Any other exception comes from a
    `Read`, and no operator absorbs it.
    """
    return _Compiler(reads, find_message).function(root)


class _IterationLimitError(Exception):
    """Ends the whole evaluation. It is no `EvaluationError` until then, so `||` lets it by."""


def _not_bool(value: Value) -> EvaluationError:
    return EvaluationError(f"expected true or false, but this is {type_name(value)}")


def _key_type(table: Expr) -> cel_types.CelType:
    """The static type of a map's keys, even inside `dyn()` or an optional. Otherwise `dyn`."""
    if isinstance(table, tree.Call) and table.function == "dyn":
        return _key_type(table.args[0])
    static = table.type.unwrapped
    return static.parameters[0] if static.name == "map" else cel_types.DYN


class _Compiler:
    """Emits the statements of each node, and returns the slot that then holds the node's value."""

    def __init__(
        self,
        reads: Mapping[int, Constant | Read],
        find_message: Callable[[str], MessageType | None],
    ) -> None:
        self._reads = reads
        self._find_message = find_message
        self._code = Emitter(
            EvaluationError=EvaluationError,
            IterationLimitError=_IterationLimitError,
            MessageValue=MessageValue,
            NO_VALUE=NO_VALUE,
            OptionalValue=OptionalValue,
            not_bool=_not_bool,
        )
        # For each bound name, what emits a use of it.
        self._bound: dict[str, Callable[[], Slot]] = {}
        self._nesting = 0

    def function(self, root: Expr) -> Callable[[Frame], Value]:
        body, result = self._block(root)
        self._code.emit(
            """
            def expression(frame):
                iterations = 0
                try:
                    body
                except IterationLimitError:
                    raise EvaluationError(too_many) from None
                return result
            """,
            body=body,
            result=result,
            too_many=f"an expression may iterate {ITERATION_LIMIT:,} times",
        )
        return self._code.function("expression")

    def _value(self, node: Expr) -> Slot:
        if self._nesting > _NESTING_LIMIT:
            return self._code.compute("out = inner()", inner=self._inner_function(node))
        match self._reads.get(node.id, node):
            case Constant(value) | tree.Literal(value):
                return self._code.constant(value)
            case Read(function, args):
                slots = list(map(self._value, args))
                return self._code.compute("out = read(frame, *args)", read=function, args=slots)
            case tree.Ident(name, bound):
                return self._bound[name]() if bound else self._input(name)
            case tree.Select() as select:
                return self._select(select)
            case tree.Call() as call:
                return self._call(call)
            case tree.Comprehension() as comprehension:
                return self._comprehension(comprehension)
            case tree.Bind() as bind:
                return self._bind(bind)
        return self._create(node)

    def _block(self, node: Expr) -> tuple[Block, Slot]:
        """Return the statements and the slot of a node, for use under a condition."""
        with self._code.block() as block:
            return block, self._value(node)

    def _inner_function(self, node: Expr) -> Slot:
        """Define a function without parameters that evaluates a node."""
        outer, self._nesting = self._nesting, 0
        body, result = self._block(node)
        self._nesting = outer
        template = """
            def out():
                nonlocal iterations
                body
                return result
            """
        return self._code.compute(template, body=body, result=result)

    def _input(self, name: str) -> Slot:
        template = """
            try:
                out = frame.inputs[name]
            except KeyError:
                raise EvaluationError(missing) from None
            """
        return self._code.compute(template, name=name, missing=f"there is no {name}")

    def _select(self, node: tree.Select) -> Slot:
        operand, message = self._value(node.operand), self._find_message(node.operand.type.name)
        field = message.cel_fields.get(node.field) if message else None
        holes = {"a": operand, "name": node.field, "general": access.SELECTIONS[node.mode]}
        inline, condition = "", "type(a) is dict and name in a"
        if field:
            holes |= {"message": message, "key": field.key}
            condition = "type(a) is MessageValue and a.type is message"

        if node.mode == "has" and not field:
            inline, condition = "name in a", "type(a) is dict"
        elif node.mode == "has" and field and field.has_presence:
            inline = "key in a.members"
        elif node.mode == "optional" and not field:
            inline = "(OptionalValue(True, a[name]) if name in a else NO_VALUE)"
            condition = "type(a) is dict"
        elif node.mode != "value":
            return self._code.compute("out = general(a, name)", **holes)
        elif not field:
            inline = "a[name]"
        elif field.decode:
            holes["decode"], inline = field.decode, "decode(out)"
            condition += " and (out := a.members.get(key)) is not None"
        else:
            holes["default"] = self._code.constant(field.default)
            inline = "a.members.get(key, default)"
        return self._code.compute(f"out = {inline} if {condition} else general(a, name)", **holes)

    def _call(self, node: tree.Call) -> Slot:
        match node.function:
            case "_&&_" | "_||_":
                return self._logical(node)
            case "_?_:_":
                return self._conditional(*node.args)
            case "or" | "orValue":
                return self._fallback(node)
            case "dyn":
                return self._value(node.args[0])
            case "sum" if node.type == cel_types.DOUBLE:
                # Only its static type tells what an empty list adds up to.
                return self._apply(lookup("@sum_doubles"), [self._value(node.args[0])])

        general, args = lookup(node.function), list(map(self._value, node.args))
        if node.function in _LOOKUPS:
            table, key = _LOOKUPS[node.function]
            self._check_key(node.args[table], args[key])
        form = inline_form(node.function, [arg.type for arg in node.args])
        if form is None or all(map(self._code.is_constant, args)):
            return self._apply(general, args, foldable=node.function != "lists.range")
        holes: dict[str, object] = {"general": general, "args": args}
        tests = []
        for name, slot, taken in zip("ab", args, form.parameters, strict=False):
            holes |= {name: slot, f"{name}_type": taken}
            if slot.known_type is not taken:
                tests.append(f"type({name}) is {name}_type")
        condition = " and ".join(filter(None, [*tests, form.condition])) or "True"
        return self._code.compute(f"out = {form.value} if {condition} else general(*args)", **holes)

    def _check_key(self, table: Expr, key: Slot) -> None:
        """Hold a key to the kind that a map's static type declares, without reading the map."""
        example = _EXAMPLE_KEYS.get(_key_type(table))
        if example is not None and key.known_type is not type(example):
            self._code.emit(
                "if type(key) is not declared: require_kind(key, example)",
                key=key,
                declared=type(example),
                require_kind=equality.require_kind,
                example=example,
            )

    def _apply(
        self, function: Callable[..., Value], args: list[Slot], *, foldable: bool = True
    ) -> Slot:
        """Call a pure function. With constant arguments it is called now, unless that fails."""
        if foldable and all(map(self._code.is_constant, args)):
            with suppress(EvaluationError):
                return self._code.constant(function(*map(self._code.value_of, args)))
        return self._code.compute("out = function(*args)", function=function, args=args)

    def _create(self, node: Expr) -> Slot:
        args = list(map(self._value, node.children))
        match node:
            case tree.CreateList():
                return self._apply(partial(literals.create_list, node.optional), args)
            case tree.CreateMap():
                return self._apply(partial(literals.create_map, node.optional), args)
        assert isinstance(node, tree.CreateMessage)
        message = self._find_message(node.name)
        build = message.build if message else partial(literals.build_well_known, node.name)
        create = partial(literals.create_message, build, node.fields, node.optional)
        return self._apply(create, args)

    def _conditional(self, condition: Expr, if_true: Expr, if_false: Expr) -> Slot:
        test = self._value(condition)
        (then, first), (otherwise, second) = self._block(if_true), self._block(if_false)
        template = """
            if test is True:
                then
                out = first
            elif test is False:
                otherwise
                out = second
            else:
                raise not_bool(test)
            """
        return self._code.compute(
            template, test=test, then=then, first=first, otherwise=otherwise, second=second
        )

    def _fallback(self, node: tree.Call) -> Slot:
        """`a.or(b)` and `a.orValue(b)`, which evaluate `b` only if `a` has no value."""
        a, (otherwise, b) = self._value(node.args[0]), self._block(node.args[1])
        is_or = node.function == "or"
        template = f"""
            if type(a) is OptionalValue and a.has_value:
                out = {"a" if is_or else "a.value"}
            else:
                otherwise
                out = {"" if is_or else "b if type(a) is OptionalValue else "}general(a, b)
            """
        general = lookup(node.function)
        return self._code.compute(template, a=a, otherwise=otherwise, b=b, general=general)

    def _logical(self, node: tree.Call) -> Slot:
        with self._junction(decisive=node.function == "_||_") as (out, add_operand):
            for operand in self._operands(node, node.function):
                add_operand(operand)
        return out

    def _operands(self, node: Expr, operator: str) -> Iterator[Expr]:
        """The operands of a chain such as `a && b && c`."""
        if isinstance(node, tree.Call) and node.function == operator and node.id not in self._reads:
            for arg in node.args:
                yield from self._operands(arg, operator)
        else:
            yield node

    @contextmanager
    def _junction(self, *, decisive: bool) -> Iterator[tuple[Slot, Callable[[Expr], None]]]:
        """Combine operands: a `decisive` one settles the result, or else the first error does."""
        out, error = self._code.variable(bool), self._code.variable()

        def add_operand(node: Expr) -> None:
            with self._nested():
                body, value = self._block(node)
            template = f"""
                if out is {not decisive}:
                    try:
                        body
                        if value is {decisive}:
                            out = {decisive}
                        elif value is not {not decisive}:
                            raise not_bool(value)
                    except EvaluationError as raised:
                        if error is None:
                            error = raised
                """
            self._code.emit(template, out=out, error=error, body=body, value=value)

        self._code.emit(f"out = {not decisive}; error = None", out=out, error=error)
        yield out, add_operand
        unsettled = f"if error is not None and out is {not decisive}: raise error"
        self._code.emit(unsettled, out=out, error=error)

    def _comprehension(self, node: tree.Comprehension) -> Slot:
        code, elements = self._code, self._value(node.range)
        if node.macro in ("all", "exists"):
            assert node.test
            decisive = node.macro == "exists"
            with (
                self._junction(decisive=decisive) as (out, add_operand),
                self._loop(node.variable, elements),
            ):
                add_operand(node.test)
                code.emit(f"if out is {decisive}: break", out=out)
            return out

        kept = code.compute("out = []", list)
        with self._loop(node.variable, elements):
            if node.test:
                template = """
                    if test is False:
                        continue
                    if test is not True:
                        raise not_bool(test)
                    """
                code.emit(template, test=self._value(node.test))
            element = self._value(node.element) if node.element else None
            code.emit("kept.append(element)", kept=kept, element=element)
        return kept if node.macro == "map" else code.compute("out = len(a) == 1", bool, a=kept)

    @contextmanager
    def _loop(self, variable: str, elements: Slot) -> Iterator[None]:
        """Put what is emitted meanwhile in a loop that binds the variable to each element."""
        element = self._code.variable()
        with self._code.block() as body, self._nested(), self._binding(variable, lambda: element):
            yield
        template = f"""
            for element in a if type(a) is list else keys(a):
                iterations += 1
                if iterations > {ITERATION_LIMIT}:
                    raise IterationLimitError
                body
            """
        self._code.emit(template, element=element, a=elements, keys=access.keys, body=body)

    def _bind(self, node: tree.Bind) -> Slot:
        """Emit a `cel.bind`. Its value, or its error, is computed at first use and then kept."""
        inner, kept = self._inner_function(node.value), self._code.compute("out = []")
        template = """
            if not kept:
                try:
                    kept.append(inner())
                except EvaluationError as raised:
                    kept.append(raised)
            if isinstance(out := kept[0], EvaluationError):
                raise out
            """
        use = partial(self._code.compute, template, kept=kept, inner=inner)
        with self._binding(node.variable, use):
            return self._value(node.body)

    @contextmanager
    def _binding(self, name: str, use: Callable[[], Slot]) -> Iterator[None]:
        outer, self._bound = self._bound, {**self._bound, name: use}
        yield
        self._bound = outer

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._nesting += 1
        yield
        self._nesting -= 1
