"""The shapes of JSON that no type describes."""

import math
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy import cel, cel_types
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.shapes.base import Shape, ShapeError
from statelatch_sidecar.policy.shapes.validation import Validation

_FREE_FORMS: dict[str, tuple[type, str, CelType]] = {
    "Value": (object, "JSON", cel_types.DYN),
    "Struct": (dict, "an object", cel_types.map_of(cel_types.STRING, cel_types.DYN)),
    "ListValue": (list, "a list", cel_types.list_of(cel_types.DYN)),
}


class Untyped(Shape):
    """The type `json`."""

    cel_type = cel_types.DYN
    expected = "JSON"
    nullable = True

    def read(self, value: Any, path: str, validation: Validation) -> Json:
        return validation.untyped(value, path)

    def json(self, value: Any) -> Json:
        match value:
            case None | bool() | str():
                return value
            case int():
                return int(value)
            case float() if math.isfinite(value):
                return value
            case list():
                return [Untyped.json(self, element) for element in value]
            case dict() if all(isinstance(key, str) for key in value):
                return {key: Untyped.json(self, member) for key, member in value.items()}
            case cel.Timestamp() | cel.Duration():
                return str(value)
            # In untyped JSON, nothing would mark a message's secret fields.
            case cel.MessageValue(Shape() as shape, members) if not shape.secrets:
                return shape.stored(members)
        raise ShapeError("JSON")

    def accepts(self, given: CelType) -> bool:
        return True


UNTYPED = Untyped()


class FreeForm(Untyped):
    """A field of type `google.protobuf.Value`, `Struct` or `ListValue`: JSON inside a message."""

    def __init__(self, descriptor: Descriptor) -> None:
        self._message_class: Any = GetMessageClass(descriptor)
        self.container, self.expected, self.cel_type = _FREE_FORMS[descriptor.name]
        self.nullable = self.container is object

    def read(self, value: Any, path: str, validation: Validation) -> Json:
        if not isinstance(value, self.container):
            return validation.wrong(path, self.expected, value)
        value = super().read(value, path, validation)
        validation.fits_message &= _fits_doubles(value)
        return value

    @property
    def unset(self) -> cel.Value:
        return None if self.nullable else self.container()

    def native(self, value: Json) -> Any:
        return json_format.ParseDict(value, self._message_class())

    def json(self, value: Any) -> Json:
        if isinstance(value, Message):
            value = json_format.MessageToDict(value)
        value = super().json(value)
        if not isinstance(value, self.container):
            raise ShapeError(self.expected)
        return value

    def accepts(self, given: CelType) -> bool:
        return self.nullable or given.name in (self.cel_type.name, "dyn")


def _fits_doubles(value: Json) -> bool:
    """Whether a `Struct`, which has no integers, would hold every number in it exactly."""
    if isinstance(value, dict | list):
        return all(map(_fits_doubles, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int) or abs(value) <= 1 << 53
