"""Naming a place in an entity, and reading what is there."""

import re
from collections.abc import Iterable

from statelatch_sidecar.authoring.scenarios import nodes
from statelatch_sidecar.authoring.scenarios.model import Expected
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.engine import SessionView
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import suggest
from statelatch_sidecar.policy.shapes import ListShape, MapShape, MessageShape, Shape, Validation
from statelatch_sidecar.policy.syntax.document import Node

_PART = r"\.([^.\[\]]+)|\[([^\]]*)\]"


def expected_field(node: Node, policy: Policy) -> Expected | None:
    """Read one entry of `fields`, as in `seen.orders[A1].status: pending`."""
    text = node.key.text()
    if not re.fullmatch(f"({_PART})+", f".{text}"):
        node.key.fail("expected a path, such as `entity.field` or `entity.field[key].field`")
        return None
    name, *parts = (dotted or key.strip("\"'") for dotted, key in re.findall(_PART, f".{text}"))
    if name not in policy.entities:
        node.key.fail(f"unknown entity `{name}`; {suggest(name, policy.entities)}")
        return None
    shape: Shape = policy.entities[name].shape
    path = [name]
    for part in parts:
        if isinstance(shape, MessageShape) and part in shape.fields:
            path.append(shape.fields[part].json_name)
            shape = shape.fields[part].shape
        elif isinstance(shape, MapShape) or (isinstance(shape, ListShape) and part.isdecimal()):
            path.append(part)
            shape = shape.element
        else:
            hint = suggest(part, shape.fields) if isinstance(shape, MessageShape) else "remove it"
            node.key.fail(f"unknown field `{part}` in {shape.cel_type}; {hint}")
            return None
    return Expected(nodes.place(node), text, stored(node, shape), tuple(path))


def given_fields(node: Node, shape: MessageShape) -> dict[str, Json]:
    values = {}
    for member in node.mapping().values():
        if name := member.key.one_of(shape.by_json_name, "field"):
            field = shape.by_json_name[name]
            value = stored(member, field.shape)
            values[name] = None if value == field.zero else value
    return values


def stored(node: Node, shape: Shape) -> Json:
    """Return an author's value as an entity would hold it, zeros included."""
    if (value := node.value()) is None:
        return None
    validation = Validation("value", partial=True)
    members = shape.read(value, "", validation)
    for finding in validation.findings:
        node.fail(finding.message)
    return None if validation.findings else shape.stored(members)


def value_at(session: SessionView, path: Iterable[str]) -> Json:
    """Return the value at an `Expected.path`, or None if nothing is there."""
    name, *parts = path
    shape: Shape = session.policy.entities[name].shape
    value: Json = shape.stored(session.entity(name).fields)
    for part in parts:
        if isinstance(value, list):
            value = value[int(part)] if int(part) < len(value) else None
        elif value is not None:
            value = value.get(part)
    return value
