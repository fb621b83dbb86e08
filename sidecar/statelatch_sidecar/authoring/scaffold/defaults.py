"""The defaults that a tool's schema states, as the entries of an action's `defaults`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

# A recursive schema has defaults at every depth.
_DEEPEST = 5
_EXACT_INTEGERS = 2**53
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "bool": (bool,),
    "int64": (int,),
    "double": (int, float),
    "google.protobuf.Struct": (dict,),
    "google.protobuf.ListValue": (list,),
    "google.protobuf.Value": (str, bool, int, float, dict, list),
}


class ImportedField(NamedTuple):
    """A field that was written for one key of a schema."""

    key: str
    name: str
    # As in the .proto, such as `optional int64` or `map<string, Item>`.
    kind: str
    # The schema's `default`. It is empty if there is none.
    default: Any
    # Left out, it is an object that the tool makes from the defaults of its own fields.
    is_implied: bool

    @property
    def item_kind(self) -> str:
        return self.kind.split()[-1].removesuffix(">")


Messages = Mapping[str, Sequence[ImportedField]]


def stated_defaults(name: str, messages: Messages, depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each default in a message, except those that read as absent."""
    for field in messages.get(name, ()) if depth <= _DEEPEST else ():
        inner = list(stated_defaults(field.item_kind, messages, depth + 1))
        if field.default and _fits(field.default, field, messages):
            yield field.name, field.default
        elif inner and field.is_implied:
            yield field.name, {}
        yield from ((f"{field.name}.{path}", value) for path, value in inner)


def _fits(value: Any, field: ImportedField, messages: Messages) -> bool:
    """Return whether a value has a field's type. Schemas are free to state one that does not."""
    if field.kind.startswith("repeated "):
        items = value if isinstance(value, list) else [None]
    elif field.kind.startswith("map<"):
        items = list(value.values()) if isinstance(value, dict) else [None]
    else:
        items = [value]
    return all(_item_fits(item, field.item_kind, messages) for item in items)


def _item_fits(value: Any, kind: str, messages: Messages) -> bool:
    if kind not in messages:
        is_huge = isinstance(value, int) and abs(value) > _EXACT_INTEGERS
        return type(value) in _PYTHON_TYPES.get(kind, ()) and not is_huge
    fields = {field.key: field for field in messages[kind]}
    return isinstance(value, dict) and all(
        key in fields and (member is None or _fits(member, fields[key], messages))
        for key, member in value.items()
    )
