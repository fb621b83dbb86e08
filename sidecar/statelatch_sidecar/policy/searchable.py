"""The `searchable` section: the fields by whose values a search finds records."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.values import Json, Secrets, masked
from statelatch_sidecar.policy.expressions.display import qualified_names
from statelatch_sidecar.policy.problems import suggest
from statelatch_sidecar.policy.shapes import (
    Field,
    ListShape,
    MapShape,
    MessageShape,
    Shape,
    leaf_of,
    messages_in,
)
from statelatch_sidecar.policy.syntax.document import Node

_TYPES = ("string", "int", "uint")

# The name of a field, as in `result.order_id`, and its value.
Match = tuple[str, str]


@dataclass(frozen=True)
class Searchable:
    """The fields whose values a search finds."""

    # By message and JSON name: True for a searchable field, and False for one that leads to such.
    fields: dict[Shape, dict[str, bool]]

    def values(self, name: str, shape: Shape, value: Json, secrets: Secrets) -> Iterator[Match]:
        """Yield the searchable values in a value, except those that its secrets mask."""
        if leaf_of(shape) in self.fields:
            yield from self._within(name, shape, masked(value, secrets, None), is_marked=False)

    def _within(self, name: str, shape: Shape, value: Json, *, is_marked: bool) -> Iterator[Match]:
        # The params of a denied proposal need not fit their type.
        if isinstance(shape, ListShape | MapShape) and isinstance(value, list | dict):
            for element in value.values() if isinstance(value, dict) else value:
                yield from self._within(name, shape.element, element, is_marked=is_marked)
        elif isinstance(shape, MessageShape) and isinstance(value, dict):
            for key, marked in self.fields[shape].items():
                inner = shape.by_json_name[key].shape
                yield from self._within(f"{name}.{key}", inner, value.get(key), is_marked=marked)
        elif is_marked and _can_be_sought(value):
            yield name, str(value)


def load_searchable(node: Node, roots: Iterable[Shape]) -> Searchable | None:
    """Read the section. `roots` are the types of params, results, events' data and entities."""
    if not node.items():
        return None
    messages = messages_in(*roots)
    named: dict[str, list[tuple[MessageShape, Field]]] = {}
    for message in messages:
        for name, field in message.fields.items():
            for key in qualified_names(message.full_name, name):
                named.setdefault(key, []).append((message, field))

    fields: dict[Shape, dict[str, bool]] = {}
    for item in node.items():
        if item.text() not in named:
            problem = f"no param, result, event or entity has a field `{item.text()}`"
            item.fail(f"{problem}; {suggest(item.text(), named)}")
        for message, field in named.get(item.text(), ()):
            if problem := _why_unsearchable(field):
                item.fail(f"`{message.full_name}.{field.name}` {problem}")
            else:
                fields.setdefault(message, {})[field.json_name] = True
    while leading := list(_leading(messages, fields)):
        for message, field in leading:
            fields.setdefault(message, {})[field.json_name] = False
    return Searchable(fields)


def _can_be_sought(value: Json) -> bool:
    """Whether a search could ask for a value. Zero and the empty text stand for none."""
    return type(value) in (str, int) and bool(value) and len(str(value).encode()) <= limits.ID_BYTES


def _why_unsearchable(field: Field) -> str:
    if field.secret:
        return "is `debug_redact`, and a secret cannot be searchable"
    if leaf_of(field.shape).cel_type.name not in _TYPES:
        return f"is {field.shape.cel_type}, and only text and whole numbers can be searchable"
    return ""


def _leading(
    messages: list[MessageShape], known: dict[Shape, dict[str, bool]]
) -> Iterator[tuple[MessageShape, Field]]:
    """Yield the fields that are not yet known, and that hold a message which is."""
    for message in messages:
        for name, field in message.by_json_name.items():
            if leaf_of(field.shape) in known and name not in known.get(message, ()):
                yield message, field
