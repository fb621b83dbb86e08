"""The building blocks of `grammar`. Each serves both the loader and the JSON Schema."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from statelatch_sidecar.domain.times import duration_us
from statelatch_sidecar.policy.problems import suggest
from statelatch_sidecar.policy.syntax.document import NAME_PATTERN, Node

# The form of a value, as a JSON Schema (draft 7).
Form: TypeAlias = dict[str, Any]


class Key(NamedTuple):
    """A key that a section permits."""

    form: Form
    description: str
    # As a policy would write it. None where the loader gives an absent key its meaning.
    default: Any = None
    required: bool = False
    # Its value names rules. If it replaced one that `<<` brings, it must not drop any.
    holds_rules: bool = False

    @property
    def schema(self) -> Form:
        default = f"`{self.default}`" if isinstance(self.default, str) else self.default
        ending = "" if default is None else f" Default: {default}."
        return {"description": self.description + ending, **self.form}


class Section:
    """A mapping with fixed keys, in the order in which a message lists them."""

    def __init__(self, **keys: Key) -> None:
        """A key that is a Python keyword is written with `_` after it."""
        self.keys = {name.removesuffix("_"): key for name, key in keys.items()}
        self._required = [name for name, key in self.keys.items() if key.required]
        self._optional = [name for name, key in self.keys.items() if not key.required]

    @property
    def form(self) -> Form:
        kind = {"type": "object", "required": self._required}
        properties = {name: key.schema for name, key in self.keys.items()}
        closed = {"properties": properties, "additionalProperties": False}
        return (kind if self._required else MAPPING) | closed

    def read(self, node: Node) -> "Part":
        """Read a node as this section, and note each key that is unknown or missing."""
        nodes = node.fields(" ".join(self._required), " ".join(self._optional), _advice_on_key)
        for name, key in self.keys.items():
            if key.holds_rules:
                nodes[name].refuse_dropped_rules()
        return Part(nodes, self.keys)


def _advice_on_key(name: str, known: list[str]) -> str:
    # Authors look for masking among the policy's keys, but it is declared in the types.
    if re.search("secret|redact|mask", name) and name.removesuffix("s") not in known:
        return "to keep a field from the model, mark it `[debug_redact = true]` in its .proto"
    return suggest(name, known)


class Part(dict[str, Node]):
    """One section of a policy: a node for each key, which is false where the key is absent.

    The methods read a key's value within its declared bounds, and otherwise give its default.
    """

    def __init__(self, nodes: Mapping[str, Node], keys: Mapping[str, Key]) -> None:
        super().__init__(nodes)
        self._keys = keys

    def word(self, name: str, what: str) -> str:
        """Read one of a fixed set of words. A message calls such a word a `what`."""
        key = self._keys[name]
        return self[name].one_of(key.form["enum"], what, key.default or "")

    def count(self, name: str) -> int:
        key = self._keys[name]
        return self[name].count(key.default or 0, minimum=key.form["minimum"])

    def fraction(self, name: str) -> float:
        return self[name].fraction(self._keys[name].default)

    def duration_us(self, name: str) -> int:
        default = self._keys[name].default
        return self[name].duration_us(duration_us(default) if default else 0)


TEXT: Form = {"type": "string"}
FLAG: Form = {"type": "boolean"}
# YAML reads the expressions `true` and `0` as values, and the loader takes their text.
EXPRESSION: Form = {"type": ["string", "number", "boolean"]}
FRACTION: Form = {"type": "number", "minimum": 0, "maximum": 1}
NAME = TEXT | {"pattern": f"^{NAME_PATTERN}$"}
DURATION = TEXT | {"pattern": "^( *[0-9]{1,9} *(ms|s|m|h|d))+ *$"}
ONE_OR_MORE: Form = {"type": ["string", "array"], "items": TEXT}
MAPPING: Form = {"type": ["object", "null"]}


def list_of(element: Form) -> Form:
    return {"type": ["array", "null"], "items": element}


def map_of(value: Form) -> Form:
    return MAPPING | {"additionalProperties": value}


def named(value: Form) -> Form:
    """The form of a mapping whose keys are names that the author chose."""
    return map_of(value) | {"propertyNames": NAME}


def at_least(minimum: int) -> Form:
    return {"type": "integer", "minimum": minimum}


def one_of(*words: str) -> Form:
    return {"enum": list(words)}
