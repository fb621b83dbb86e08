"""The messages of a `.proto` file as pieces of text, which can be changed one field at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_COMMENT = r"//[^\n]*|/\*.*?\*/"
_TOKEN = re.compile(rf"{_STRING}|{_COMMENT}|[\w.]+|\S", re.DOTALL)
_LEAD = re.compile(rf"(?:\s|{_COMMENT})*", re.DOTALL)
_REST_OF_LINE = re.compile(r"[ \t]*(?://[^\n]*)?\n?")


class Statement(NamedTuple):
    """A declaration, with the comments above it and the rest of its last line."""

    above: str
    code: str
    after: str

    @property
    def words(self) -> list[str]:
        return [each for each in _TOKEN.findall(self.code) if not each.startswith(("//", "/*"))]

    @property
    def field_name(self) -> str | None:
        """None for what is no field, such as an option or a `oneof`."""
        words = self.words
        is_field = words[-1:] == [";"] and "=" in words and words[0] != "option"
        return words[words.index("=") - 1] if is_field else None

    @property
    def type_name(self) -> str:
        """A field's type or, for a list or a map, that of its elements."""
        return next(word for word in self.words[self.words.index("=") - 2 :: -1] if word != ">")

    @property
    def number(self) -> str:
        return self.words[self.words.index("=") + 1]

    def with_type(self, name: str) -> "Statement":
        pattern = rf"\b{re.escape(self.type_name)}\b(?=\s*>?\s*{self.field_name}\s*=)"
        return self._replace(code=re.sub(pattern, name, self.code, count=1))

    def with_number(self, number: object) -> "Statement":
        return self._replace(code=re.sub(r"=\s*\w+", f"= {number}", self.code, count=1))

    def declares_the_same(self, other: "Statement") -> bool:
        return self.with_number(0).words == other.with_number(0).words


@dataclass
class Message:
    """A top-level message. `head` ends with its opening brace's line."""

    head: str
    body: list[Statement] = field(default_factory=list)
    tail: str = ""

    @property
    def fields(self) -> dict[str, Statement]:
        return {name: each for each in self.body if (name := each.field_name)}

    def free_number(self) -> int:
        taken = re.findall(r"(?:=|\breserved\b|\bto\b)\s*(\d{1,4})\s*[\[;]", self.text())
        return max(map(int, taken), default=0) + 1

    def text(self) -> str:
        return self.head + "".join(map("".join, self.body)) + self.tail


class ProtoText:
    """A file whose text is given back as it was, but for the messages that have been changed."""

    def __init__(self, text: str) -> None:
        statements, self._tail = _statements(text)
        self._parts: list[Statement | tuple[Statement, str]] = []
        self.messages: dict[str, Message] = {}
        for each in statements:
            if each.words[0] == "message":
                self.messages[each.words[1]] = _message(each.code)
                self._parts.append((each, each.words[1]))
            else:
                self._parts.append(each)

    @property
    def package(self) -> str:
        plain = (each.words for each in self._parts if isinstance(each, Statement))
        return next((words[1] for words in plain if words[0] == "package"), "")

    def add(self, name: str, message: Message) -> None:
        self.messages[name] = message
        self._parts.append((Statement("\n", "", "\n"), name))

    def require(self, file: str) -> None:
        """Import a file, unless it is imported already."""
        places = {
            at: each.words
            for at, each in enumerate(self._parts)
            if isinstance(each, Statement) and each.words[0] in ("syntax", "package", "import")
        }
        if not any(words[-2][1:-1] == file for words in places.values()):
            gap = "" if places[max(places)][0] == "import" else "\n"
            self._parts.insert(max(places) + 1, Statement(gap, f'import "{file}";', "\n"))

    def text(self) -> str:
        return "".join(piece for part in self._parts for piece in self._written(part)) + self._tail

    def _written(self, part: Statement | tuple[Statement, str]) -> Statement:
        if isinstance(part, Statement):
            return part
        statement, name = part
        return statement._replace(code=self.messages[name].text())


def _message(code: str) -> Message:
    brace = next(token for token in _TOKEN.finditer(code) if token[0] == "{")
    start = _end_of(_REST_OF_LINE, code, brace.end())
    body, tail = _statements(code[start:-1])
    return Message(code[:start], body, tail + "}")


def _statements(text: str) -> tuple[list[Statement], str]:
    """Split text that protoc accepts into its outermost statements, and what follows the last."""
    statements, start = [], 0
    for end in _ends(text):
        code, rest = _end_of(_LEAD, text, start), _end_of(_REST_OF_LINE, text, end)
        statements.append(Statement(text[start:code], text[code:end], text[end:rest]))
        start = rest
    return statements, text[start:]


def _ends(text: str) -> Iterator[int]:
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0 and token[0] in (";", "}"):
            yield token.end()


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    assert found
    return found.end()
