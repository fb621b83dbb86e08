"""Spelling any name or text so that Protobuf, CEL and a policy accept it."""

import itertools
import re
import textwrap
from collections.abc import Collection, Iterator

from statelatch_sidecar.policy.shapes.catalogue import camel_case

# An expression cannot select a field that has one of these names.
_CEL_WORDS = ("in", "null", "true", "false")


def field_names(keys: Collection[str]) -> dict[str, str]:
    """The name of each key's field: the key itself, if a field may have that name.

    protoc refuses two fields with one camelCase form, and a policy ignores a `json_name` that is
    the field's camelCase form, so a new name avoids both.
    """
    names: dict[str, str] = {}
    taken = set()
    for key in keys:
        stem = key if re.fullmatch(r"\w+", key, re.ASCII) else "_".join(_words(key))
        if stem in _CEL_WORDS or not re.match("_*[A-Za-z]", stem):
            stem = f"field_{stem}".rstrip("_")
        names[key] = next(
            name
            for name in _numbered(stem)
            if camel_case(name) not in taken
            and (name == key or (name not in keys and camel_case(name) not in keys))
        )
        taken.add(camel_case(names[key]))
    return names


def can_be_json_name(key: str) -> bool:
    """Whether protoc accepts the key as a `json_name`. A key in brackets names an extension."""
    return bool(key) and (key[0], key[-1]) != ("[", "]")


def message_name(text: str, taken: Collection[str]) -> str:
    """An unused name in CamelCase, made of the words of the text."""
    stem = "".join(word[0].upper() + word[1:] for word in _words(text))
    return unused(stem if stem[:1].isalpha() else f"Tool{stem}", taken)


def unused(stem: str, taken: Collection[str]) -> str:
    """The stem, with a number after it if the stem is taken."""
    return next(name for name in _numbered(stem) if name not in taken)


def quoted(text: str) -> str:
    """A Protobuf string literal."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped) + '"'


def comment(text: str, start: str) -> list[str]:
    """The text as comment lines that begin with `start`, less what could end the comment."""
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in text.splitlines())
    wrapper = textwrap.TextWrapper(100 - len(start), break_long_words=False, break_on_hyphens=False)
    return [start + part for line in lines for part in wrapper.wrap(line)]


def _words(text: str) -> list[str]:
    return re.findall("[A-Za-z0-9]+", text)


def _numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}_{number}" for number in itertools.count(2))
