"""The base class of all shapes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import Any

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.values import ALL_SECRET, Json, Path, Secrets
from statelatch_sidecar.policy import cel, cel_types
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.shapes.validation import Validation

# What decoding raises on a value that was stored under a policy with other types.
MISFITS = (TypeError, ValueError, KeyError, AttributeError)
MISFIT = "a stored value does not fit its type"


class ShapeError(Exception):
    """A computed value that its field cannot hold. The text is what the field expects."""


class Shape(ABC):
    """A Protobuf type."""

    cel_type: CelType
    # For errors: what a value must be, as in "a string".
    expected: str
    # The JSON of an unset field, where unset and zero cannot be told apart.
    zero: Json = None
    # Whether null is one of its values.
    nullable = False
    # Whether `decode`, and `stored`, give a value just as it is. Callers then skip the call.
    is_cel = is_stored = True

    @abstractmethod
    def read(self, value: Any, path: str, validation: Validation) -> Json:
        """Check input and return it as JSON. What does not fit is noted in `validation`."""

    def native(self, value: Json) -> Any:
        """Convert JSON to what a Protobuf message holds."""
        return value

    def decode(self, value: Json) -> cel.Value:
        """Convert JSON to what expressions compute with."""
        return value

    def stored(self, value: Json) -> Json:
        """Return JSON in the one spelling in which it is stored."""
        return value if self.is_stored else self.json(self.decode(value))

    @property
    def unset(self) -> cel.Value:
        """What a field of this type reads as in CEL when it has no value."""
        return None if self.zero is None else self.decode(self.zero)

    @abstractmethod
    def json(self, value: Any) -> Json:
        """Convert a native or a CEL value to its stored JSON. Raises `ShapeError`."""

    def accepts(self, given: CelType) -> bool:
        """Whether an expression of the given type may be written to a field of this type."""
        return given in (self.cel_type, cel_types.DYN)

    def find_secrets(self, outer: tuple["Shape", ...]) -> Iterable[Path]:
        """Yield the paths of the `debug_redact` fields. `outer` has the messages around it."""
        return ()

    @cached_property
    def secrets(self) -> Secrets:
        paths = tuple(islice(self.find_secrets(()), limits.SECRET_PATHS + 1))
        return paths if len(paths) <= limits.SECRET_PATHS else ALL_SECRET
