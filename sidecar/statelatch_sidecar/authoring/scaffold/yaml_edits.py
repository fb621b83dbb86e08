"""Changing a YAML file in place, so that every other character stays, comments included."""

import json
import re
import textwrap
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode

from statelatch_sidecar.authoring.scaffold.names import quoted
from statelatch_sidecar.authoring.yaml_text import yaml_text
from statelatch_sidecar.domain.values import Json

Place = tuple[str, ...]

_PLAIN = re.compile(r"[A-Za-z_][\w.-]*( [\w.-]+)*", re.ASCII)


class SharedValue(Exception):
    """The place is reached through an anchor, so a change there would show elsewhere too."""


class YamlFile:
    """The text of a file whose top level is a mapping. Each place is a path of keys."""

    def __init__(self, text: str) -> None:
        self._take(text if text.endswith("\n") else f"{text}\n")

    def get(self, *place: str) -> Json:
        """Return the value at a place, or None if there is none."""
        value = self._values
        for key in place:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def set(self, place: Place, value: Json) -> None:
        """Replace a value, or add it after the last of its mapping. Raises `SharedValue`."""
        parent = self._node(place[:-1])
        if entry := _entry(parent, place[-1]):
            old = _unshared(entry[1])
            self._splice(old.start_mark.index, self._end(old), _inline(value))
        elif parent.flow_style:
            self._add_to_flow(parent, f"{_inline(place[-1])}: {_inline(value)}")
        else:
            self._add_to_block(parent, yaml_text({place[-1]: value}), _column(parent))

    def set_after(self, key: str, value: Json, earlier: str) -> None:
        """Add a top-level key behind another."""
        root = self._node(())
        if root.flow_style or not (entry := _entry(root, earlier)):
            self.set((key,), value)
        else:
            at = self._line_end(self._end(entry[1]))
            self._splice(at, at, textwrap.indent(yaml_text({key: value}), " " * _column(root)))

    def append(self, place: Place, value: str) -> None:
        """Add to the end of a list, which is made if need be. Raises `SharedValue`."""
        if not self.get(*place):
            self.set(place, [value])
        elif (items := self._node(place)).flow_style:
            self._add_to_flow(items, _inline(value))
        else:
            first = items.value[0].start_mark
            dash = self.text.rindex("-", 0, first.index)
            column = dash - self.text.rfind("\n", 0, dash) - 1
            self._add_to_block(items, f"- {_inline(value)}\n", column)

    def _node(self, place: Place) -> Any:
        node = self._root
        for key in place:
            if (entry := _entry(node, key)) is None:
                raise SharedValue
            node = _unshared(entry[1])
        return node

    def _add_to_flow(self, node: Any, text: str) -> None:
        if node.value:
            last = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
            at = _unshared(last).end_mark.index
            self._splice(at, at, f", {text}")
        else:
            self._splice(node.end_mark.index - 1, node.end_mark.index - 1, text)

    def _add_to_block(self, node: Any, lines: str, column: int) -> None:
        at = self._line_end(self._end(node))
        self._splice(at, at, textwrap.indent(lines, " " * column))

    def _end(self, node: Any) -> int:
        """Return where a value's own text ends. A block's mark is at whatever follows it."""
        end: int = node.end_mark.index
        if isinstance(node, ScalarNode) or node.flow_style:
            return len(self.text[:end].rstrip())
        lines = self.text[:end].rstrip().split("\n")
        last = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
        # Comments lie between, unless the block ends in text whose lines only look like them.
        floor = self._end(last)
        while lines[-1].lstrip()[:1] in ("#", "") and len("\n".join(lines)) > floor:
            lines.pop()
        return floor if not last.anchor else len("\n".join(lines))

    def _line_end(self, index: int) -> int:
        return self.text.index("\n", index) + 1

    def _splice(self, start: int, end: int, text: str) -> None:
        self._take(self.text[:start] + text + self.text[end:])

    def _take(self, text: str) -> None:
        yaml = YAML(typ="safe", pure=True)
        self.text, self._root, self._values = text, yaml.compose(text), yaml.load(text)


def _entry(mapping: Any, key: str) -> tuple[Any, Any] | None:
    entries = mapping.value if isinstance(mapping, MappingNode) else ()
    return next((entry for entry in entries if entry[0].value == key), None)


def _unshared(node: Any) -> Any:
    if node.anchor:
        raise SharedValue
    return node


def _column(mapping: Any) -> int:
    column: int = mapping.value[0][0].start_mark.column
    return column


def _inline(value: Json) -> str:
    """Return a value on one line, in a form that is valid inside brackets too."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_inline(key)}: {_inline(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = _PLAIN.fullmatch(value) and value.lower() not in ("true", "false", "null")
    return value if is_plain else quoted(value)
