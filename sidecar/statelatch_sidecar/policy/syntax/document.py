"""A YAML document as nodes that know their place.

Reading a node never raises. A wrong one notes its problem and reads as empty, so that one pass
finds everything that is wrong with a file.
"""

import math
import re
from collections.abc import Callable, Collection
from itertools import chain
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.tokens import TagToken

from statelatch_sidecar.domain.limits import JSON_DEPTH
from statelatch_sidecar.domain.times import duration_us
from statelatch_sidecar.policy.problems import PolicyError, Problem, listing, suggest

NAME_PATTERN = "[A-Za-z_][A-Za-z0-9_.-]{0,127}"

_TAG = "tag:yaml.org,2002:"
_BEYOND_YAML = re.compile(r"\\U(?!000|0010)|%YAML (?!1\.2\b)")
_QUOTE_HINT = (
    "put an expression in quotes when it starts with one of ! [ { * & ' \" or holds `: `, "
    "and inside {…} when it holds a bracket or a comma"
)
_REPEATED_NODES_LIMIT = 200_000
_HINTS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break space (U+00A0) here or on the line above with a plain one",
    "```": "remove the Markdown fence",
}


class Document:
    """A parsed YAML file, and the problems that reading its nodes has found."""

    def __init__(self, file: str, text: str, problems: list[Problem] | None = None) -> None:
        """Parse the text. Raise `PolicyError` if it is not YAML that can be read any further.

        The files of one policy share a list of `problems`.
        """
        self.file = file
        self.text = text
        self.problems = [] if problems is None else problems
        yaml = YAML(typ="safe", pure=True)
        # YAML lets an anchor be defined again, and an alias then means the latest.
        yaml.composer.warn_double_anchors = False
        try:
            root = yaml.compose(text)
            # An alias can stand for itself, or for so many others that reading would never end.
            if _size(root, {}) > len(text) + _REPEATED_NODES_LIMIT:
                problem = "an alias stands inside its own anchor, or the aliases repeat too much"
                raise PolicyError([self.problem(0, problem)])
            self.root = Node(self, root)
            # YAML reads a leading `!` as a tag, which would silently drop a negation.
            tokens = YAML(typ="safe", pure=True).scan(text) if "!" in text else ()
            tags = [token.start_mark for token in tokens if isinstance(token, TagToken)]
        except MarkedYAMLError as error:
            problem = f"not valid YAML: {error.problem}"
            index, line = error.problem_mark.index, error.problem_mark.line
            nearby = "".join(text.splitlines()[max(line - 1, 0) : line + 1])
            hint = next((hint for sign, hint in _HINTS.items() if sign in nearby), _QUOTE_HINT)
            raise PolicyError([self.problem(index, f"{problem}; {hint}")]) from None
        except ReaderError as error:
            problem = f"not valid YAML: it holds the control character U+{error.character:04X}"
            raise PolicyError([self.problem(error.position, problem)]) from None
        except RecursionError:
            raise PolicyError([self.problem(0, "the file nests too deeply")]) from None
        except (ValueError, OverflowError, AssertionError):
            # The library's own, at an escape past the last character or a version that it lacks.
            found = _BEYOND_YAML.search(text)
            problem = "not valid YAML: an escape or a `%YAML` version is out of range"
            raise PolicyError([self.problem(found.start() if found else 0, problem)]) from None
        if yaml.version not in (None, (1, 2)):
            # There `yes` is a boolean, which would be read here as false.
            raise PolicyError([self.problem(0, "only YAML 1.2 is read; remove the `%YAML` line")])
        self.tagged_lines = {tag.line for tag in tags}
        advice = "YAML reads a leading `!` as a tag; put the expression in quotes"
        self.problems += [self.problem(tag.index, advice) for tag in tags]

    def problem(self, index: int, message: str) -> Problem:
        """Return a problem at an index into the file's text."""
        line = self.text.count("\n", 0, index) + 1
        return Problem(self.file, line, index - self.text.rfind("\n", 0, index), message)


def _size(raw: Any, known: dict[int, float]) -> float:
    """Count the nodes in a tree, with each alias written out."""
    if not isinstance(raw, MappingNode | SequenceNode):
        return 1
    if id(raw) not in known:
        known[id(raw)] = math.inf
        members = chain(*raw.value) if isinstance(raw, MappingNode) else raw.value
        known[id(raw)] = 1 + sum(_size(member, known) for member in members)
    return known[id(raw)]


def _merged(under: "dict[str, Node]", over: "dict[str, Node]") -> "dict[str, Node]":
    """Merge two mappings as `<<` does, and note on each value which others it replaced."""
    for name in under.keys() & over.keys():
        over[name].replaced += [under[name], *under[name].replaced]
    return under | over


class Node:
    """A value in the document, or the absence of one. An absent node stands at its parent."""

    def __init__(self, document: Document, raw: Any, parent: "Node | None" = None) -> None:
        self.document = document
        self._raw = raw
        self._start: int = raw.start_mark.index if raw else parent._start if parent else 0
        # For a value in a mapping, the node of its key.
        self.key = self
        # Whether the node serves several actions. A problem then names the action it arose for.
        self.shared = False
        # The values that `<<` brought for its key, and that it outranks.
        self.replaced: list[Node] = []

    def __bool__(self) -> bool:
        """Whether the key is there, even with nothing after it."""
        return self._raw is not None

    @property
    def line(self) -> int:
        return self.problem("").line

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._raw, MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self._raw, SequenceNode)

    @property
    def is_folded(self) -> bool:
        """Whether the node is text of several lines, which YAML has joined."""
        written = self.document.text[self._start : self._raw.end_mark.index].strip()
        style: str | None = self._raw.style
        header_lines = 1 if style == ">" else 0
        return style != "|" and written.count("\n") > header_lines

    @property
    def _is_empty(self) -> bool:
        return self._raw is None or self._raw.tag == _TAG + "null"

    def problem(self, message: str, offset: int | None = None) -> Problem:
        """Return a problem at the node, or at an offset into this scalar's text."""
        index = self._start if offset is None else self._index_of(offset)
        return self.document.problem(index, message)

    def place(self, offset: int | None = None) -> str:
        """Return `file:line:column` of the node, or of an offset into this scalar's text."""
        return self.problem("", offset).place

    def fail(self, message: str, offset: int | None = None) -> None:
        """Note a problem, at an offset into this scalar's text if one is given."""
        self.document.problems.append(self.problem(message, offset))

    def mapping(self) -> "dict[str, Node]":
        """Read a mapping, with what `<<` brings. Each value's `key` is the node of its key."""
        if not self.is_mapping:
            if not self._is_empty:
                self.fail("expected a mapping of `key: value`")
            return {}
        members: dict[str, Node] = {}
        merges: list[Node] = []
        for raw_key, raw_value in self._raw.value:
            key, value = Node(self.document, raw_key), Node(self.document, raw_value)
            value.key = key
            if value._is_empty:
                value._start = key._start
            if raw_key.tag == _TAG + "merge":
                if merges:
                    key.fail("`<<` is given twice; write `<<: [*first, *second]`")
                merges += value.one_or_more()
            elif (text := key.text()) in members:
                key.fail(f"`{text}` is given twice; keep one")
            elif text:
                members[text] = value
        for other in merges:
            members = _merged(other.mapping(), members)
        return members

    def fields(
        self,
        required: str = "",
        optional: str = "",
        advise: Callable[[str, list[str]], str] = suggest,
    ) -> "dict[str, Node]":
        """Read a mapping that permits only the space-separated keys, and give a node for each."""
        known = required.split() + optional.split()
        members = self.mapping()
        for name, value in members.items():
            if name not in known:
                value.key.fail(f"unknown key `{name}`; {advise(name, known)}")
        for name in required.split():
            if name not in members and (self.is_mapping or self._is_empty):
                self.fail(f"`{name}` is missing")
        absent = Node(self.document, None, self)
        return {name: members.get(name, absent) for name in known}

    def refuse_dropped_rules(self) -> None:
        """Note a problem if this value replaces one from `<<`, and lacks some of its rules.

        A merge replaces a key's whole value, and so would allow what its author forbade.
        """
        inherited = {rule for other in self.replaced for rule in other._rule_names()}
        if self.replaced and (lost := sorted(inherited - self._rule_names())):
            problem = (
                f"`{self.key.text()}` replaces what `<<` brings, and would drop {listing(lost)}"
            )
            self.key.fail(f"{problem}; repeat each here, or do not merge")

    def _rule_names(self) -> set[str]:
        if self.is_mapping:
            return set(self.mapping())
        names = (i.mapping().get("name") if i.is_mapping else i for i in self.one_or_more())
        return {name.text() for name in names if name and not name._is_empty}

    def named(self) -> "dict[str, Node]":
        """Read a mapping whose keys are names that the author chose."""
        return {name: value for name, value in self.mapping().items() if value.key.name()}

    def items(self) -> "list[Node]":
        if self.is_list:
            return [Node(self.document, raw) for raw in self._raw.value]
        if not self._is_empty:
            self.fail("expected a list, as `[a, b]` or as lines that start with `- `")
        return []

    def one_or_more(self) -> "list[Node]":
        """Read a list, or its only item without the brackets."""
        return self.items() if self.is_list or not self else [self]

    @property
    def is_null(self) -> bool:
        """Whether it is written as `null`, and not just left blank."""
        return bool(self and self._is_empty and self._raw.value)

    def text(self) -> str:
        """Read a scalar as it is written, so that `true` and `1.0` can be expressions."""
        if not self:
            return ""
        if self._raw.start_mark.line in self.document.tagged_lines and not self._raw.value:
            return ""
        if not isinstance(self._raw, ScalarNode):
            self.fail(f"expected text; {_QUOTE_HINT}")
        elif not self._raw.value.strip():
            self.fail("expected text, but found nothing")
        elif re.search("[\0\ud800-\udfff]", self._raw.value):
            self.fail("text cannot hold a NUL or half a surrogate pair")
        else:
            return str(self._raw.value)
        return ""

    def name(self) -> str:
        text = self.text()
        if text and not re.fullmatch(NAME_PATTERN, text):
            self.fail(f"`{text}` cannot be a name; use ASCII letters, digits, `_`, `-` and `.`")
            return ""
        return text

    def one_of(self, known: Collection[str], what: str, default: str = "") -> str:
        """Read one of the known words. A message calls such a word a `what`."""
        text = self.text()
        if text and text not in known:
            self.fail(f"unknown {what} `{text}`; {suggest(text, known)}")
            return default
        return text or default

    def some_of(self, known: Collection[str], what: str) -> tuple[str, ...]:
        """Read a list of known words, without repeats."""
        names = (item.one_of(known, what) for item in self.items())
        return tuple(dict.fromkeys(filter(None, names)))

    def flag(self) -> bool:
        if self and self._raw.tag != _TAG + "bool":
            self.fail("expected `true` or `false`")
            return False
        return bool(self) and self.text().lower() == "true"

    def count(self, default: int, *, minimum: int = 0) -> int:
        text = self.text()
        if re.fullmatch("[0-9]{1,9}", text) and int(text) >= minimum:
            return int(text)
        if text:
            self.fail(f"expected a whole number, {minimum} or more")
        return default

    def fraction(self, default: float) -> float:
        value = self.value() if self else default
        if type(value) in (int, float) and 0 <= value <= 1:
            return float(value)
        self.fail("expected a number from 0 to 1")
        return default

    def duration_us(self, default: int) -> int:
        try:
            return duration_us(text) if (text := self.text().strip()) else default
        except ValueError as error:
            self.fail(str(error))
        return default

    def value(self, depth_left: int = JSON_DEPTH) -> Any:
        """Read the node as plain data. A date stays text."""
        if depth_left == 0:
            self.fail(f"the value nests deeper than {JSON_DEPTH} levels")
            return None
        if self.is_mapping:
            return {key: node.value(depth_left - 1) for key, node in self.mapping().items()}
        if self.is_list:
            return [node.value(depth_left - 1) for node in self.items()]
        if self._is_empty:
            return None
        if self._raw.tag.removeprefix(_TAG) in ("bool", "int", "float"):
            return self._scalar()
        return self.text() if self._raw.value.strip() else self._raw.value

    def _scalar(self) -> Any:
        # A tag can call any text a number, and is a problem already.
        if self._raw.start_mark.line in self.document.tagged_lines:
            return None
        try:
            return YAML(typ="safe", pure=True).load(self._raw.value)
        except ValueError:
            self.fail("this number cannot be read; if it is text, put it in quotes")
            return None

    def _index_of(self, offset: int) -> int:
        """Find a scalar's character in the file, through the scalar's quotes, folds and indents."""
        source, index = self.document.text, self._start
        if self._raw.style in ("|", ">"):
            index = source.find("\n", index)
        elif self._raw.style:
            index += 1
        found = index
        for character in "".join(self._raw.value[: offset + 1].split()):
            if (at := source.find(character, index, self._raw.end_mark.index)) >= 0:
                found, index = at, at + 1
        return found
