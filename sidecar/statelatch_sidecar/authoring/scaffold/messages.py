"""The Protobuf messages for one tool's params."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from statelatch_sidecar.authoring.scaffold import names
from statelatch_sidecar.authoring.scaffold.rules import SCALARS, counts, group, scalar_rules
from statelatch_sidecar.authoring.scaffold.schemas import ANNOTATIONS, Schema, Untypable, flatten
from statelatch_sidecar.policy.catalogue import camel_case

_WHY_UNCHECKED = {"pattern": "RE2 cannot compile it", "format": "it only annotates a schema"}
_MAY_BE_ABSENT = "A required list or map may be left out, which Protobuf reads as empty"


@dataclass(frozen=True)
class Note:
    """Where a policy differs from its tool list."""

    text: str
    place: str


class Untyped(Exception):
    """One value has no type, so the tool's params as a whole have none."""

    def __init__(self, place: str, clause: object) -> None:
        self.note = Note(f"Left as `params: json`, with nothing checked: a value {clause}", place)


class Messages:
    """Raises `Untyped`."""

    def __init__(self, tool: str, root: Schema, taken: Collection[str]) -> None:
        self.texts: dict[str, str] = {}
        self.notes: list[Note] = []
        # Whether the schema lets undeclared keys pass somewhere, by saying nothing of them.
        self.open = False
        self._root = root
        self._taken = taken
        self._by_content: dict[str, str] = {}
        with _at(tool):
            schema = flatten(root, root)
            if schema.get("type", "object") != "object":
                raise Untypable("is not an object")
            self.name = self._message(schema, tool)
            self._note_rest(schema, tool)

    def _message(self, schema: Schema, place: str) -> str:
        properties, required = schema.pop("properties", {}), schema.pop("required", [])
        others = schema.pop("additionalProperties", None)
        if others not in (None, False) or "patternProperties" in schema:
            raise Untypable("invites keys that it does not declare")
        if not all(isinstance(key, str) and key in properties for key in required):
            raise Untypable("requires a key that it does not declare")
        if any(not key or (key[0], key[-1]) == ("[", "]") for key in properties):
            raise Untypable("has a key that no `json_name` can be")
        self.open |= others is None
        # A recursive schema comes back to the same content, and ends here.
        content = json.dumps([properties, required])
        if content in self._by_content:
            return self._by_content[content]
        name = names.message_name(place, {*self._taken, *self.texts})
        self._by_content[content], self.texts[name] = name, ""
        lines = []
        for number, (key, field) in enumerate(names.field_names(properties).items(), 1):
            with _at(f"{place}.{key}"):
                member = flatten(properties[key], self._root)
                kind, rules = self._field(member, f"{place}.{key}", required=key in required)
            options = [f"(buf.validate.field) = {{{rules}}}"] if rules else []
            # Left to itself, protoc would give `a_b` the JSON name of its neighbour `aB`.
            if field != key or camel_case(field) in properties.keys() - {key}:
                options.insert(0, f"json_name = {names.quoted(key)}")
            brackets = f" [{', '.join(options)}]" if options else ""
            lines += names.comment(member.get("description", ""), "  // ")
            lines.append(f"  {kind} {field} = {number}{brackets};")
        self.texts[name] = "\n".join([f"message {name} {{", *lines, "}"])
        return name

    def _field(self, schema: Schema, place: str, *, required: bool) -> tuple[str, str]:
        """A field's type with its label, and its rules."""
        required = required and not schema.get("nullable")
        never_empty = schema.get("minItems") or schema.get("minProperties")
        if schema.get("type") == "array":
            if "prefixItems" in schema or isinstance(schema.get("items"), list):
                raise Untypable("is a tuple")
            items = flatten(schema.pop("items", None), self._root)
            if items.get("nullable"):
                raise Untypable("is a list that may hold null")
            element, each = self._single(items, place)
            own = list(counts(schema, minItems="min_items", maxItems="max_items"))
            if element in SCALARS.values() and schema.pop("uniqueItems", False):
                own.append("unique: true")
            kind, rules = f"repeated {element}", group("repeated", [*own, group("items", [each])])
        elif _is_map(schema):
            values = flatten(schema.pop("additionalProperties"), self._root)
            element, each = self._single(values, place)
            own = list(counts(schema, minProperties="min_pairs", maxProperties="max_pairs"))
            kind, rules = f"map<string, {element}>", group("map", [*own, group("values", [each])])
        else:
            kind, rules = self._single(schema, place)
            return kind if required else f"optional {kind}", rules
        self._note_rest(schema, place)
        if required and not never_empty:
            self.notes.append(Note(_MAY_BE_ABSENT, place))
        if never_empty and rules and not required:
            self.notes.append(Note("An optional list or map may be empty, as if left out", place))
            rules += ", ignore: IGNORE_IF_ZERO_VALUE"
        return kind, rules

    def _single(self, schema: Schema, place: str) -> tuple[str, str]:
        kind = schema.get("type")
        if kind in SCALARS:
            typed = SCALARS[kind], scalar_rules(schema)
        elif kind == "array" or _is_map(schema):
            raise Untypable("is a list or map directly inside another")
        elif kind != "object":
            raise Untypable("has no type")
        elif schema.get("properties") or schema.get("additionalProperties") is False:
            typed = self._message(schema, place), ""
        else:
            raise Untypable("is an object of any content")
        self._note_rest(schema, place)
        return typed

    def _note_rest(self, schema: Schema, place: str) -> None:
        for keyword, value in schema.items():
            if keyword in (*ANNOTATIONS, "type") or keyword.startswith("x-") or value is False:
                continue
            why = _WHY_UNCHECKED.get(keyword, "it has no equal among the field rules")
            self.notes.append(Note(f"`{keyword}` is not checked, as {why}", place))


def _is_map(schema: Schema) -> bool:
    declares_keys = schema.get("properties") or "patternProperties" in schema
    values: Any = schema.get("additionalProperties")
    is_object = schema.get("type") == "object"
    return is_object and not declares_keys and isinstance(values, dict) and bool(values)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except Untypable as error:
        raise Untyped(place, error) from None
    except RecursionError:
        raise Untyped(place, "nests too deeply") from None
