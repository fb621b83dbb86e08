"""The Protobuf messages that stand for one JSON Schema.

Where no Protobuf type says what the schema says, a field gets a wider type, and a note says so.
"""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from statelatch_sidecar.authoring.scaffold import names
from statelatch_sidecar.authoring.scaffold.constraints import SCALARS, counts, group, scalar_rules
from statelatch_sidecar.authoring.scaffold.defaults import ImportedField
from statelatch_sidecar.authoring.scaffold.schemas import (
    ANNOTATIONS,
    OTHER_KEYS_KEYWORDS,
    Schema,
    UntypableError,
    allows_other_keys,
    declared_keys,
    flatten,
    in_words,
    subschemas,
)
from statelatch_sidecar.authoring.scaffold.secrets import holds_secret, is_secret
from statelatch_sidecar.policy.shapes.catalogue import camel_case

_VALUE, _STRUCT, _LIST = (f"google.protobuf.{name}" for name in ("Value", "Struct", "ListValue"))
# A field of a wrapper type is required, and takes null.
_WRAPPERS = {kind: f"google.protobuf.{kind.capitalize()}Value" for kind in SCALARS.values()}
_WHY_UNCHECKED = {"pattern": "RE2 cannot compile it", "format": "it only annotates a schema"}
_MAY_BE_ABSENT = "A required list, map or nullable object may be left out"
_MAY_BE_EMPTY = "An optional or nullable list or map may be empty"


class Note(NamedTuple):
    """A remark for the author of an imported policy, and the tool or field that it is about."""

    text: str
    place: str


class _FieldType(NamedTuple):
    """A field's type with its label, such as `optional string`, and its protovalidate rules."""

    name: str
    rules: str = ""
    # The value may hold a secret that no field inside the value is marked for.
    secret: bool = False


class MessageBuilder:
    """Writes the messages for a tool's params or result, and collects notes on them."""

    def __init__(self, root: Schema, taken: Collection[str], *, checked: bool = True) -> None:
        """Without `checked`, the messages refuse as little as they can, and only mark secrets."""
        self.texts: dict[str, str] = {}
        self.fields: dict[str, list[ImportedField]] = {}
        self.notes: list[Note] = []
        # The places of the objects, by whether they allow undeclared keys. None: they do not say.
        self.objects: dict[bool | None, list[str]] = {True: [], False: [], None: []}
        self._root, self._taken, self._checked = root, taken, checked
        self._by_content: dict[str, str] = {}

    def typed_message(self, given: Any, place: str) -> str:
        """Write an outermost message and return its name. Raises `UntypableError`."""
        schema = flatten(given, self._root)
        if schema.get("type", "object") != "object":
            raise UntypableError("is not an object")
        if "properties" not in schema and allows_other_keys(schema, self._root) is not False:
            raise UntypableError("has no `properties` of its own")
        name = self._message(schema, place)
        self._note_unchecked(schema, place)
        return name

    def open_message(self, given: Any, place: str) -> str:
        """Write an outermost message that takes any object, and return its name."""
        declarations = declared_keys(given, self._root)
        branch = {
            key: {"anyOf": schemas}
            for key, schemas in declarations.items()
            if names.can_be_json_name(key)
        }
        schema = {"anyOf": [{"properties": branch}], "additionalProperties": True}
        return self._message(schema, place)

    def _message(self, schema: Schema, place: str) -> str:
        declarations = declared_keys(schema, self._root)
        if not all(map(names.can_be_json_name, declarations)):
            raise UntypableError("has a key that no `json_name` can be")
        self.objects[allows_other_keys(schema, self._root)].append(place)
        properties, required = schema.pop("properties", {}), schema.pop("required", [])
        # A recursive schema comes back to the same content, and ends here.
        content = json.dumps([properties, required, declarations])
        if content in self._by_content:
            return self._by_content[content]
        name = names.message_name(place, {*self._taken, *self.texts})
        self._by_content[content], self.texts[name] = name, ""
        lines, self.fields[name] = [], []
        for number, (key, field) in enumerate(names.field_names(declarations).items(), 1):
            own, inner_place = properties.get(key, {}), f"{place}.{key}"
            kind, rules, secret = self._field(own, inner_place, required=key in required)
            self.fields[name].append(self._imported(key, field, kind, own, is_secret=secret))
            options = []
            # Left to itself, protoc would give `a_b` the JSON name of its neighbour `aB`.
            if field != key or camel_case(field) in declarations.keys() - {key}:
                options.append(f"json_name = {names.quoted(key)}")
            in_branches = [other for other in declarations[key] if other is not own]
            if secret or holds_secret({"anyOf": in_branches}, self._root):
                options.append("debug_redact = true")
                self.notes.append(Note("Masked as a secret, with `debug_redact`", inner_place))
            if rules and self._checked:
                options.append(f"(buf.validate.field) = {{{rules}}}")
            brackets = f" [{', '.join(options)}]" if options else ""
            lines += names.comment(self._description(own), "  // ")
            # A model is shown the policy's schema, which has only this comment for free-form JSON.
            if any(free_form in kind for free_form in (_VALUE, _STRUCT, _LIST)):
                lines += names.comment(in_words(declarations[key], self._root), "  // ")
            lines.append(f"  {kind} {field} = {number}{brackets};")
        self.texts[name] = "\n".join([f"message {name} {{", *lines, "}"])
        return name

    def _imported(
        self, key: str, name: str, kind: str, schema: Any, *, is_secret: bool
    ) -> ImportedField:
        parts = list(subschemas(schema, self._root))
        default: Any = next((part["default"] for part in parts if "default" in part), {})
        is_nullable = any("null" in str(part.get("type")) for part in parts)
        is_implied = kind.startswith("optional ") and default == {} and not is_nullable
        # A secret's default is stated as asterisks, and a policy's text is never masked.
        return ImportedField(key, name, kind, None if is_secret else default, is_implied)

    def _field(self, given: Any, place: str, *, required: bool) -> _FieldType:
        required = required and self._checked
        schema = self._flattened(given, place)
        nullable = schema.get("nullable", False)
        if schema.get("type") != "array" and not _is_map(schema):
            single = self._single(given, schema, place)
            if required and (single.name == _VALUE or not nullable):
                return single
            if required and single.name in _WRAPPERS:
                return single._replace(name=_WRAPPERS[single.name])
            if required:
                self._note(_MAY_BE_ABSENT, place)
            return single._replace(name=f"optional {single.name}")
        never_empty = schema.get("minItems") or schema.get("minProperties")
        kind, rules, secret = (self._map if _is_map(schema) else self._list)(schema, place)
        self._note_unchecked(schema, place)
        # Protobuf reads a list or map that is absent, or null, as an empty one.
        if required and (nullable or not never_empty):
            self._note(_MAY_BE_ABSENT, place)
        if never_empty and rules and (nullable or not required):
            self._note(_MAY_BE_EMPTY, place)
            rules += ", ignore: IGNORE_IF_ZERO_VALUE"
        return _FieldType(kind, rules, secret or self._is_secret(given, schema))

    def _list(self, schema: Schema, place: str) -> _FieldType:
        is_tuple = "prefixItems" in schema or isinstance(schema.get("items"), list)
        element = self._element({} if is_tuple else schema.pop("items", {}), place)
        rules = list(counts(schema, minItems="min_items", maxItems="max_items"))
        if element.name in SCALARS.values() and schema.pop("uniqueItems", False):
            rules.append("unique: true")
        rules.append(group("items", [element.rules]))
        return _FieldType(f"repeated {element.name}", group("repeated", rules), element.secret)

    def _map(self, schema: Schema, place: str) -> _FieldType:
        element = self._element(schema.pop("additionalProperties"), place)
        rules = list(counts(schema, minProperties="min_pairs", maxProperties="max_pairs"))
        rules.append(group("values", [element.rules]))
        return _FieldType(f"map<string, {element.name}>", group("map", rules), element.secret)

    def _element(self, given: Any, place: str) -> _FieldType:
        schema = self._flattened(given, place)
        if schema.get("nullable"):
            return self._free_form(_VALUE, given, place, "is an element that may be null")
        return self._single(given, schema, place)

    def _single(self, given: Any, schema: Schema, place: str) -> _FieldType:
        """The type of a value that is no list or map field. `schema` is `given`, flattened."""
        kind, rules = schema.get("type"), ""
        if kind in SCALARS:
            name, rules = SCALARS[kind], scalar_rules(schema)
        elif kind == "array":
            return self._free_form(_LIST, given, place, "is a list directly inside a list or map")
        elif kind != "object":
            return _FieldType(_VALUE, secret=holds_secret(given, self._root))
        elif schema.get("properties") or allows_other_keys(schema, self._root) is False:
            try:
                name = self._message(schema, place)
            except UntypableError as error:
                return self._free_form(_STRUCT, given, place, str(error))
        else:
            return self._free_form(_STRUCT, given, place, "has no `properties` of its own")
        self._note_unchecked(schema, place)
        return _FieldType(name, rules, self._is_secret(given, schema))

    def _flattened(self, given: Any, place: str) -> Schema:
        """The flat schema, or the empty one for a value that is to be free-form."""
        if not (self._checked or holds_secret(given, self._root)):
            return {}
        try:
            schema = flatten(given, self._root)
            if schema.get("type", "null") == "null":
                raise UntypableError("has no type")
        except UntypableError as error:
            self._note_free_form(str(error), place)
            return {}
        return schema

    def _free_form(self, name: str, given: Any, place: str, clause: str) -> _FieldType:
        self._note_free_form(clause, place)
        return _FieldType(name, secret=holds_secret(given, self._root))

    def _is_secret(self, given: Any, rest: Schema) -> bool:
        """Whether a value is marked, or has a secret under the keywords that no type stands for."""
        return is_secret(given, self._root) or holds_secret(rest, self._root)

    def _description(self, given: Any) -> str:
        texts = (schema.get("description") for schema in subschemas(given, self._root))
        return next((text for text in texts if isinstance(text, str)), "")

    def _note_free_form(self, clause: str, place: str) -> None:
        self._note(f"Free-form JSON, whose content is not checked, as the value {clause}", place)

    def _note_unchecked(self, rest: Schema, place: str) -> None:
        for keyword, value in rest.items():
            is_carried = (
                keyword in (*ANNOTATIONS, "type")
                or (keyword in OTHER_KEYS_KEYWORDS and value in (True, {}))
                or (keyword, value) == ("format", "password")
            )
            if not (is_carried or keyword.startswith("x-") or value is False):
                why = _WHY_UNCHECKED.get(keyword, "it has no equal among the field rules")
                self._note(f"`{keyword}` is not checked, as {why}", place)

    def _note(self, text: str, place: str) -> None:
        if self._checked:
            self.notes.append(Note(text, place))


def _is_map(schema: Schema) -> bool:
    declares_keys = schema.get("properties") or "patternProperties" in schema
    values: Any = schema.get("additionalProperties")
    is_object = schema.get("type") == "object"
    return is_object and not declares_keys and isinstance(values, dict) and bool(values)
