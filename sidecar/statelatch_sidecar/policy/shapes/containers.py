"""The shapes of lists and maps."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from statelatch_sidecar.domain.values import EACH, Json, Path
from statelatch_sidecar.policy import cel, cel_types
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.shapes.base import Shape, ShapeError
from statelatch_sidecar.policy.shapes.untyped import Untyped
from statelatch_sidecar.policy.shapes.validation import Validation


class ListShape(Shape):
    """A repeated field, or a result that is a list."""

    expected = "a list"

    def __init__(self, element: Shape) -> None:
        self.element = element
        self.cel_type = cel_types.list_of(element.cel_type)
        self.zero = []
        self.is_cel, self.is_stored = element.is_cel, element.is_stored

    def read(self, value: Any, path: str, validation: Validation) -> Json:
        if not isinstance(value, list):
            return validation.wrong(path, self.expected, value)
        return [self.element.read(v, f"{path}[{i}]", validation) for i, v in enumerate(value)]

    def native(self, value: Json) -> Any:
        return [self.element.native(element) for element in value]

    def decode(self, value: Json) -> cel.Value:
        return list(map(self.element.decode, value))

    def stored(self, value: Json) -> Json:
        return list(map(self.element.stored, value))

    def json(self, value: Any) -> Json:
        if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__len__"):
            raise ShapeError(self.expected)
        return [self.element.json(element) for element in value]

    def accepts(self, given: CelType) -> bool:
        if given.name == "list":
            return self.element.accepts(given.parameters[0])
        return given == cel_types.DYN

    def find_secrets(self, outer: tuple[Shape, ...]) -> Iterable[Path]:
        return ((EACH, *path) for path in self.element.find_secrets(outer))


class MapShape(Shape):
    """A map field. JSON writes each key as a string."""

    expected = "an object"
    is_stored = False

    def __init__(self, key: Shape, element: Shape) -> None:
        self.key = key
        self.element = element
        self.cel_type = cel_types.map_of(key.cel_type, element.cel_type)
        self.zero = {}
        self.has_text_keys = key.cel_type == cel_types.STRING
        self.is_cel = self.has_text_keys and element.is_cel
        self._takes_null = isinstance(element, Untyped) and element.nullable

    def key_text(self, key: Any) -> str:
        """Return a key as JSON writes it. Raises `ShapeError`."""
        value = key if self.has_text_keys and type(key) is str else self.key.json(key)
        return value if isinstance(value, str) else str(value).lower()

    def native_key(self, text: str) -> Any:
        """Undo `key_text`. Text that spells no such key is returned as it is."""
        if self.has_text_keys:
            return text
        if re.fullmatch("0|-?[1-9][0-9]{0,19}", text):
            return int(text)
        return {"true": True, "false": False}.get(text, text)

    def read(self, value: Any, path: str, validation: Validation) -> Json:
        if not isinstance(value, dict):
            return validation.wrong(path, self.expected, value)
        entries = {}
        for key, member in value.items():
            place = f"{path}[{'…' if validation.guarded else validation.quote(key)}]"
            native = self.key.read(self.native_key(key), f"{place} (its key)", validation)
            # A lenient reading takes `007` for 7, which has one spelling from here on.
            key = key if native is None else self.key_text(native)
            if member is not None or self._takes_null:
                entries[key] = self.element.read(member, place, validation)
            elif validation.keeps_null(place):
                entries[key] = None
        return entries

    def native(self, value: Json) -> Any:
        return {
            self.native_key(key): self.element.native(member)
            for key, member in value.items()
            if member is not None or self._takes_null
        }

    def decode(self, value: Json) -> cel.Value:
        entries = {}
        for text, member in value.items():
            key = text if self.has_text_keys else self.key.decode(self.native_key(text))
            entries[key] = None if member is None else self.element.decode(member)
        return entries

    def stored(self, value: Json) -> Json:
        return {
            key: self.element.stored(value[key])
            for key in sorted(value)
            if value[key] is not None or isinstance(self.element, Untyped)
        }

    def json(self, value: Any) -> Json:
        if not isinstance(value, Mapping):
            raise ShapeError(self.expected)
        keys = sorted((self.key_text(key), key) for key in value)
        return {text: self.element.json(value[key]) for text, key in keys}

    def accepts(self, given: CelType) -> bool:
        if given.name == "map":
            key, element = given.parameters
            return self.key.accepts(key) and self.element.accepts(element)
        return given == cel_types.DYN

    def find_secrets(self, outer: tuple[Shape, ...]) -> Iterable[Path]:
        return ((EACH, *path) for path in self.element.find_secrets(outer))


def item_of(shape: Shape) -> Shape:
    """Return the shape of a list's element, or any other shape as it is."""
    return shape.element if isinstance(shape, ListShape) else shape


def leaf_of(shape: Shape) -> Shape:
    """Return the shape inside any lists and maps, or any other shape as it is."""
    return leaf_of(shape.element) if isinstance(shape, ListShape | MapShape) else shape
