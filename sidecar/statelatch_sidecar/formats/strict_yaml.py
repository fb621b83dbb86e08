"""A tool's result in YAML, read as the JSON value that says the same, within JSON's limits.

libyaml only splits the text into events. The values are built here, so no tag constructs anything
and no alias expands without a bound. No error quotes the input, which may hold a secret.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from statelatch_sidecar.domain.limits import JSON_DEPTH, RESULT_BYTES
from statelatch_sidecar.formats.strict_json import (
    TOO_DEEP,
    JsonError,
    JsonSyntaxError,
    parse_json,
    safe_text,
)

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# Writers of YAML 1.1 leave the strings `089` and `12e4` unquoted, and write no number that way.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+][0-9]++)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF|nan|NaN|NAN)")

_PYTHON_WORDS = {"None": "null", "True": "true", "False": "false"}
_PYTHON_ESCAPE = r"\\(?:[\\'nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})"
# What `repr` writes differently from JSON: a string or a word. Each repeated group is atomic, as
# Python 3.11.2 otherwise keeps what the last, failed repetition of a possessive group has matched.
_PYTHON_TOKEN = re.compile(
    rf"""'(?>[^'\\\n]++|{_PYTHON_ESCAPE})*+'|"(?>[^"\\\n]++|{_PYTHON_ESCAPE})*+"|None|True|False"""
)
_PYTHON_TEXT = re.compile(rf"(?>{_PYTHON_TOKEN.pattern}|[-+.0-9e\[\]{{}}:,\s]++)++")


def parse_yaml(text: str) -> Any:
    """Parse one YAML document, JSON value, or Python dict or list as `repr` writes it.

    Values and errors are those of `parse_json` with `replace_unsafe`.
    """
    text = safe_text(text)
    with suppress(JsonSyntaxError):
        return parse_json(text, replace_unsafe=True)
    if _PYTHON_TEXT.fullmatch(text):
        with suppress(JsonSyntaxError):
            return parse_json(_PYTHON_TOKEN.sub(_python_as_json, text), replace_unsafe=True)
    # YAML ends a string at Python's \', so the rest of an outsider's string could add members.
    if text.lstrip().startswith(("{", "[", "(")) and "\\'" in text:
        raise JsonError("it is Python's text of something that JSON cannot hold")
    parser = yaml.CBaseLoader(text)
    try:
        return _Builder(parser.get_event).document()
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else "a control character"
        raise JsonSyntaxError(f"it is not whole YAML (at {place})") from None


def _python_as_json(token: re.Match[str]) -> str:
    if token[0] in _PYTHON_WORDS:
        return _PYTHON_WORDS[token[0]]
    return json.dumps(token[0][1:-1].encode("ascii", "backslashreplace").decode("unicode_escape"))


class _Anchor(NamedTuple):
    """A value that aliases can repeat, and what each repetition costs."""

    value: Any
    size: int
    height: int


class _Builder:
    """Builds the value of one document from a parser's events."""

    def __init__(self, next_event: Callable[[], Any]) -> None:
        self._next_event = next_event
        self._anchors: dict[str, _Anchor] = {}
        # The characters of the scalars so far, and one for each value, with aliases expanded.
        self._size = 0
        # The deepest level that the value being built has reached.
        self._deepest = 0

    def document(self) -> Any:
        self._next_event()  # The start of the stream.
        if type(self._next_event()) is yaml.StreamEndEvent:
            return None
        value = self._value(self._next_event(), 0)
        self._next_event()  # The end of the document.
        if type(self._next_event()) is not yaml.StreamEndEvent:
            raise JsonError("it holds more than one YAML document")
        return value

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._repeated(event.anchor, depth)
        if event.anchor is None:
            return self._written(event, depth)
        # An alias inside its own anchor's value must not find an earlier anchor of that name.
        self._anchors.pop(event.anchor, None)
        size, deepest, self._deepest = self._size, self._deepest, depth
        value = self._written(event, depth)
        self._anchors[event.anchor] = _Anchor(value, self._size - size, self._deepest - depth)
        self._reach(deepest)
        return value

    def _repeated(self, name: Any, depth: int) -> Any:
        if name not in self._anchors:
            raise JsonError("it holds an alias of nothing, or of a value that contains the alias")
        value, size, height = self._anchors[name]
        self._reach(depth + height)
        self._size += size
        if self._size > RESULT_BYTES:
            raise JsonError(f"its aliases expand to more than {RESULT_BYTES} characters")
        return value

    def _written(self, event: Any, depth: int) -> Any:
        if event.tag is not None:
            raise JsonError("it holds a YAML tag")
        self._size += 1
        if type(event) is yaml.ScalarEvent:
            self._size += len(event.value)
            return safe_text(event.value) if event.style else _unquoted(event.value)
        self._reach(depth + 1)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        elements = []
        while type(event := self._next_event()) is not yaml.SequenceEndEvent:
            elements.append(self._value(event, depth + 1))
        return elements

    def _mapping(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        while type(event := self._next_event()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise JsonError("it has a key that is a list, a mapping or an alias")
            if event.value == "<<" and not event.style:
                raise JsonError("it has a merge key, on which YAML's readers disagree")
            # A key is its text, as in JSON, whatever it would be as a value.
            event.style = "'"
            key = self._value(event, depth)
            if key in members:
                raise JsonError("it repeats a key in one mapping")
            members[key] = self._value(self._next_event(), depth)
        return members

    def _reach(self, depth: int) -> None:
        if depth > JSON_DEPTH:
            raise JsonError(TOO_DEEP)
        self._deepest = max(self._deepest, depth)


def _unquoted(text: str) -> Any:
    """A scalar without quotes. Only null, booleans and decimal numbers are other than text."""
    if _NUMBER.fullmatch(text):
        return parse_json(text)
    if _NOT_FINITE.fullmatch(text):
        raise JsonError("it holds a number that is not finite")
    return _WORDS.get(text, text)
