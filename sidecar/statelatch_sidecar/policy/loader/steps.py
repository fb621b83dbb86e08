"""Loading steps, and the paths that they write."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.expressions import Expression, Variable, VariableKind
from statelatch_sidecar.policy.expressions.namespace import Namespace
from statelatch_sidecar.policy.expressions.templates import end_of_bracket, load_template
from statelatch_sidecar.policy.model import EntityType, Loop, Step, Target, Write
from statelatch_sidecar.policy.problems import listing, suggest
from statelatch_sidecar.policy.shapes import Field, MapShape, MessageShape, Shape
from statelatch_sidecar.policy.shapes.scalars import Integer, Number
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Node

Elements = Mapping[str, Variable]

_NAME = re.compile(r"\w+")
_FROM_SECRET = "comes from a secret"


def load_loop(
    node: Node, names: Namespace, inputs: Collection[str]
) -> tuple[Loop | None, Elements]:
    """Load a `for_each`. Also return the variable that it adds."""
    members = node.mapping()
    if node.is_mapping and len(members) != 1:
        node.fail("expected one name and a list, as in `for_each: {item: result.items}`")
    for name, over in members.items():
        expression = names.expression(over, inputs)
        if expression.type.element is None:
            over.fail(f"expected a list or a map, but this is {expression.type}")
        kind = expression.type.element or cel_types.DYN
        if names.is_free(over.key):
            element = Variable(name, VariableKind.INPUT, kind, expression.secret)
            return Loop(name, expression), {name: element}
    return None, {}


def secret_inputs(steps: Iterable[Step], reserve: Iterable[Write] = ()) -> frozenset[str]:
    """Return the inputs from which an unmarked value is written to a secret field."""
    found: set[str] = set()
    groups = [(step.writes, step.for_each) for step in steps] + [(tuple(reserve), None)]
    for writes, loop in groups:
        for write in writes:
            target, value = write.target, write.value
            unmarked = [key for key in target.keys if target.secret and not key.secret]
            if value and (value.conceals or _makes_secret(target, value)):
                unmarked.append(value)
            for expression in unmarked:
                found |= expression.inputs
                if loop and loop.name in expression.inputs:
                    found |= loop.over.inputs
    return frozenset(found & {"params", "result", "result_text", "error", "data"})


def _makes_secret(target: Target, value: Expression) -> bool:
    """Whether a value that is not marked secret may end up in a field that is."""
    untyped = "dyn" in value.type.names() and bool(target.shape.secrets)
    return not value.secret and (target.secret or untyped)


@dataclass(frozen=True)
class StepLoader:
    """Loads the steps of one action or event, and checks that it may write their fields."""

    names: Namespace
    # None for an entity whose type is wrong, which is reported once, where it is declared.
    entities: Mapping[str, EntityType | None]
    states: Collection[str]

    def steps(self, node: Node, inputs: Collection[str], *, may_move: bool) -> tuple[Step, ...]:
        prefix = f"{self.names.owner}.{node.key.text()}"
        return tuple(
            self._step(item, f"{prefix}[{index}]", inputs, may_move)
            for index, item in enumerate(node.items())
        )

    def reservations(self, node: Node, inputs: Collection[str]) -> tuple[Write, ...]:
        writes = []
        for amount in node.mapping().values():
            write = self._write(amount.key, amount, inputs, {})
            if write and not isinstance(write.target.shape, Integer | Number):
                amount.key.fail(
                    f"only a number can be reserved; this is {write.target.shape.cel_type}"
                )
            elif write and write.target.fields[0].name in write.target.entity.once:
                amount.key.fail("a field that is written `once` cannot be reserved")
            elif write:
                writes.append(write)
        return tuple(writes)

    def _step(self, node: Node, cause: str, inputs: Collection[str], may_move: bool) -> Step:
        part = grammar.STEP.read(node)
        if not any(part[key] for key in ("set", "delete", "goto", "hold", "alert")):
            node.fail("the step does nothing; give it `set`, `delete`, `goto`, `hold` or `alert`")
        if part["goto"] and not may_move:
            part["goto"].key.fail("a lookup cannot `goto`; remove this, or `lookup: true`")
        loop, elements = load_loop(part["for_each"], self.names, inputs)
        deleted = part["delete"].one_or_more()
        writes = [self._write(v.key, v, inputs, elements) for v in part["set"].mapping().values()]
        writes += [self._write(path, None, inputs, elements) for path in deleted]
        return Step(
            cause=cause,
            for_each=loop,
            when=self.names.condition(part["when"], inputs, elements) if part["when"] else None,
            writes=tuple(filter(None, writes)),
            goto=part["goto"].one_of(self.states, "state"),
            hold=load_template(part["hold"], self.names, inputs, elements),
            alert=load_template(part["alert"], self.names, inputs, elements),
        )

    def _write(
        self, path: Node, source: Node | None, inputs: Collection[str], elements: Elements
    ) -> Write | None:
        value = self.names.expression(source, inputs, elements) if source else None
        target = self._target(path, inputs, elements)
        if target is None:
            return None
        entity, writer = target.entity, self.names.owner
        for name in (field.name for field in target.fields):
            if not entity.permits(writer, name):
                allowed = (
                    f"only {listing(entity.writers[name])}" if entity.writers[name] else "nobody"
                )
                path.fail(
                    f"`{writer}` may not write {entity.name}.{name}, {allowed} may; "
                    "add it to the entity's `writers`, or remove this write"
                )
        if source and value:
            if value.type != cel_types.NULL and not target.shape.accepts(value.type):
                source.fail(f"{target.text} is {target.shape.cel_type}, but this is {value.type}")
            elif value.secret and not target.secret:
                source.fail(f"this value {_FROM_SECRET}; mark {target.text} `debug_redact` too")
        return Write(target, value)

    def _target(self, node: Node, inputs: Collection[str], elements: Elements) -> Target | None:
        """Parse a path such as `seen.orders[params.id].status`. Return None if it is wrong."""
        text = node.text()
        name = _NAME.match(text)
        if not name or name[0] not in self.entities:
            first = name[0] if name else text
            if text:
                node.fail(f"unknown entity `{first}`; {suggest(first, self.entities)}", 0)
            return None
        entity = self.entities[name[0]]
        if entity is None:
            return None

        shape: Shape = entity.shape
        parts: list[Field | Expression] = []
        secret, index = False, name.end()
        while index < len(text):
            name = _NAME.match(text, index + 1)
            if text[index] == "." and name and isinstance(shape, MessageShape):
                field = shape.fields.get(name[0])
                if field is None:
                    hint = suggest(name[0], shape.fields)
                    node.fail(f"unknown field `{name[0]}` in {shape.cel_type}; {hint}", index + 1)
                    return None
                parts.append(field)
                shape, secret, index = field.shape, secret or field.secret, name.end()
            elif (
                text[index] == "["
                and isinstance(shape, MapShape)
                and (end := end_of_bracket(text, index))
            ):
                key = self.names.expression(node, inputs, elements, slice(index + 1, end - 1))
                if not shape.key.accepts(key.type):
                    node.fail(f"the key must be {shape.key.cel_type}, not {key.type}", index + 1)
                elif key.secret and not secret:
                    node.fail(
                        f"this key {_FROM_SECRET}; mark the map `debug_redact` too", index + 1
                    )
                parts.append(key)
                shape, index = shape.element, end
            else:
                problem = f"{text[:index]} is {shape.cel_type}"
                node.fail(f"{problem}; use `.field` on a message and `[key]` on a map", index)
                return None
        return Target(text, entity, tuple(parts), shape, secret)
