"""A form for a value of some type, built from the type's JSON Schema, and read back exactly.

What the person leaves as it was shown keeps its value to the last digit and line break. The
sidecar checks the whole value, so this refuses only text that it cannot turn into one.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import quote

import msgspec

from statelatch_sidecar.console.sidecar_client import RequestRefused
from statelatch_sidecar.domain.values import REDACTED, Json
from statelatch_sidecar.policy.expressions.display import as_words, shift_point

Kind = Literal["text", "integer", "number", "boolean", "choice", "json", "group", "list"]
Schema = dict[str, Any]

# The value of what is left out.
ABSENT: Json = object()
# A longer list, or an object with more members, is edited as JSON.
_MOST_ROWS, _MOST_MEMBERS = 25, 100
_SPARE_ROWS = 5
# Enough for any double.
_EXPONENT_DIGITS = 3
# A comma is refused, since it parts the thousands for some people and the cents for others.
_NUMBER = re.compile(r"-?[0-9]{1,400}(\.[0-9]{1,400})?")
_KINDS: dict[str, Kind] = {"string": "text", "integer": "integer", "number": "number"}
_ANSWERS = {"Yes": True, "No": False}
_encode = msgspec.json.Encoder(decimal_format="number").encode


@dataclass(frozen=True)
class Input:
    """One control of a form, or a group or a list of them."""

    name: str
    label: str
    kind: Kind
    # What it starts with.
    value: Json = ABSENT
    required: bool = False
    # What is typed here is never shown again.
    secret: bool = False
    hint: str = ""
    unit: str = ""
    decimals: int = 0
    options: tuple[str, ...] = ()
    # A group's members, each with its key. A list's rows, of which the last are spare.
    parts: tuple["Input", ...] = ()
    key: str = ""

    @property
    def is_set(self) -> bool:
        return self.value is not ABSENT

    @property
    def text(self) -> str:
        """The starting value, as a browser sends it back."""
        if self.secret or not self.is_set or (self.value is None and self.kind != "json"):
            return ""
        match self.kind:
            case "group" | "list":
                return ""
            case "boolean":
                return "Yes" if self.value else "No"
            case "integer" | "number":
                return f"{shift_point(Decimal(self.value), -self.decimals):f}"
            case "json":
                return msgspec.json.format(json_of(self.value), indent=2)
        return re.sub("\r\n?", "\n", self.value)

    def walk(self) -> Iterator["Input"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def is_changed(self, form: Mapping[str, str]) -> bool:
        return any(
            form.get(each.name, each.text) != each.text or f"remove:{each.name}" in form
            for each in self.walk()
        )

    def read(self, form: Mapping[str, str]) -> Json:
        """Return the value that a sent form holds, or `ABSENT`. Raises `RequestRefused`."""
        if not self.is_changed(form) and (self.is_set or not self.required):
            return self.value
        if self.kind == "list":
            rows = (row.read(form) for row in self.parts if f"remove:{row.name}" not in form)
            return [row for row in rows if row is not ABSENT]
        if self.kind == "group":
            start = self.value if isinstance(self.value, dict) else {}
            members = start | {part.key: part.read(form) for part in self.parts}
            return {key: member for key, member in members.items() if member is not ABSENT}
        return self._parsed(form.get(self.name, ""))

    def _parsed(self, text: str) -> Json:
        if self.kind == "text":
            return text if text or self.required else ABSENT
        if not (text := text.strip()):
            if self.required:
                raise self._wrong("is needed")
            return ABSENT
        if self.kind == "json":
            try:
                return parsed(text)
            except (ValueError, RecursionError):
                raise self._wrong("must be JSON") from None
        if self.kind in ("boolean", "choice"):
            if text not in self.options:
                raise self._wrong(f"must be one of {', '.join(self.options)}")
            return _ANSWERS[text] if self.kind == "boolean" else text
        return self._number(text)

    def _number(self, text: str) -> int | Decimal:
        number = shift_point(Decimal(text), self.decimals) if _NUMBER.fullmatch(text) else None
        if number is not None and self.kind == "number":
            return Decimal(f"{number:f}")
        if number is not None and number == int(number):
            return int(number)
        if self.kind == "number":
            raise self._wrong("must be a number, such as 1250.5")
        if self.decimals:
            example = f"{1250:.{self.decimals}f}"
            raise self._wrong(f"must be a number with at most {self.decimals} decimals: {example}")
        raise self._wrong("must be a whole number")

    def _wrong(self, problem: str) -> RequestRefused:
        return RequestRefused(f"“{self.label}” {problem}")


def build(name: str, label: str, schema_json: str, value: Json = ABSENT) -> Input:
    """Return the form for a whole value. Each control's name starts with `name`."""
    schema = json.loads(schema_json) if schema_json else {"type": "string"}
    return _input(Input(name, label, "json", value, required=True), schema, _SPARE_ROWS)


def parsed(text: str) -> Json:
    """Parse JSON, and keep every digit of its numbers. Raises `ValueError`."""
    return msgspec.json.Decoder(float_hook=_decimal).decode(text)


def json_of(value: Json) -> str:
    return _encode(value).decode()


def secret_names(form: Input) -> str:
    """Return the names of the controls whose text no page may hold."""
    return " ".join(each.name for each in form.walk() if each.secret)


def _decimal(text: str) -> Decimal:
    # A form writes a number out in full, so its exponent is that many digits.
    if len(text.lower().partition("e")[2].lstrip("+-0")) > _EXPONENT_DIGITS:
        raise ValueError("a number is out of range")
    return Decimal(text)


def _input(base: Input, schema: Schema, spare_rows: int) -> Input:
    """Return the best control for a value. `base` is the fallback, which edits it as JSON."""
    value, schema = base.value, schema if "type" in schema else schema | _inferred(base.value)
    base = replace(
        base,
        secret=bool(schema.get("writeOnly")) or value == REDACTED,
        hint=_hint(schema),
        unit=schema.get("x-unit", ""),
        decimals=schema.get("x-decimals", 0),
    )
    kind = schema.get("type", "")
    if not (base.secret or value in (ABSENT, None) or _fits(value, kind)):
        return base
    if kind == "boolean":
        return replace(base, kind="boolean", options=tuple(_ANSWERS))
    is_enum = kind == "string" and "enum" in schema
    if is_enum and (base.secret or value in (ABSENT, *schema["enum"])):
        return replace(base, kind="choice", options=tuple(schema["enum"]))
    if kind in _KINDS:
        return replace(base, kind=_KINDS[kind])
    if base.secret:
        return base
    if kind == "array":
        return _list(base, schema.get("items", {}), spare_rows)
    return _group(base, schema, spare_rows) if kind == "object" else base


def _group(base: Input, schema: Schema, spare_rows: int) -> Input:
    members = base.value if isinstance(base.value, dict) else {}
    if len(members) > _MOST_MEMBERS or ("properties" not in schema and not members):
        return base
    declared, other = schema.get("properties", {}), schema.get("additionalProperties")
    parts = []
    for key in declared | members:
        inner = declared.get(key, other if isinstance(other, dict) else {})
        # An undeclared key is data, so it is shown as it is.
        label = inner.get("title", as_words(key)) if key in declared else key
        name, value = f"{base.name}/{quote(key, safe='')}", members.get(key, ABSENT)
        required = key in schema.get("required", ()) or key not in declared
        parts.append(
            _input(Input(name, label, "json", value, required, key=key), inner, spare_rows)
        )
    return replace(base, kind="group", parts=tuple(parts))


def _list(base: Input, element: Schema, spare_rows: int) -> Input:
    values = base.value if isinstance(base.value, list) else []
    if len(values) > _MOST_ROWS:
        return base
    rows = (
        Input(f"{base.name}/{i}", f"{base.label} {i + 1}", "json", value, value is not ABSENT)
        for i, value in enumerate([*values, *[ABSENT] * spare_rows])
    )
    # Spare rows within spare rows multiply.
    return replace(base, kind="list", parts=tuple(_input(row, element, 1) for row in rows))


def _inferred(value: Json) -> Schema:
    """Return a schema for an untyped value, from what it is now."""
    if isinstance(value, list):
        all_text = all(isinstance(element, str) for element in value)
        return {"type": "array", "items": {"type": "string"} if all_text else {}}
    kinds = ("boolean", "number", "string", "object")
    return next(({"type": kind} for kind in kinds if _fits(value, kind)), {})


def _fits(value: Json, kind: str) -> bool:
    types = {
        "boolean": (bool,),
        "integer": (int,),
        "number": (int, Decimal),
        "string": (str,),
        "array": (list,),
        "object": (dict,),
    }
    return type(value) in types.get(kind, ())


def _hint(schema: Schema) -> str:
    low, high = (
        f"{shift_point(Decimal(str(schema[key])), -schema.get('x-decimals', 0)):f}"
        if key in schema
        else ""
        for key in ("minimum", "maximum")
    )
    bounds = f"From {low} to {high}." if low and high else f"At most {high}." if high else ""
    return f"{schema.get('description', '')} {bounds}".strip()
