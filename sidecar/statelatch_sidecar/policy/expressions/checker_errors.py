"""The type checker's errors, reworded for a policy's author."""

import re
from collections.abc import Callable

from statelatch_sidecar.policy.problems import suggest
from statelatch_sidecar.policy.shapes.catalogue import Catalogue

_ERROR = re.compile(r"ERROR: <input>:(-?\d+):(-?\d+): (.*)")
_UNKNOWN_FIELD = re.compile(r"undefined field '(\w+)' not found in struct '(.+?)'")
_UNKNOWN_NAME = re.compile(r"undeclared reference to '([\w.]+)'")
_NO_OVERLOAD = re.compile(r"found no matching overload for '(.+)' applied to '(.*)'")
_OPERATORS = {"and": "&&", "or": "||", "not": "!"}
# Such a word where the parser stopped, or just before that place.
_OPERATOR_WORD = re.compile(r"(?<![\w.'\"])(?:and|or|not)(?=\s.{0,4}$)")


def explain_report(
    report: str, text: str, types: Catalogue, unknown_name: Callable[[str, bool], str]
) -> list[tuple[str, int]]:
    """Return a message, and its offset in the text, for each error in the checker's report.

    `unknown_name` gives the message for a name, and is told whether the name is being called.
    """
    lines = text.split("\n")
    explained = []
    for line, column, message in _ERROR.findall(report) or [("1", "1", report)]:
        before = sum(len(earlier) + 1 for earlier in lines[: max(int(line) - 1, 0)])
        offset = before + max(int(column) - 1, 0)
        if match := _UNKNOWN_FIELD.match(message):
            shape = types.find(match[2])
            hint = suggest(match[1], shape.fields if shape else ())
            message, offset = f"unknown field `{match[1]}` in {match[2]}; {hint}", offset + 1
        elif match := _UNKNOWN_NAME.match(message):
            message = unknown_name(match[1], text[offset : offset + 1] == "(")
            # CEL points at the last dot of a dotted name.
            offset -= max(match[1].rfind("."), 0)
        elif match := _NO_OVERLOAD.match(message):
            message = f"`{match[1].strip('_@')}` cannot be applied to {match[2]}"
            if "int" in match[2] and "double" in match[2]:
                message += "; convert one side with double(…) or int(…), or write 1.0 for 1"
        elif message.startswith("Syntax error"):
            message = f"not a valid expression: {message.removeprefix('Syntax error: ')}"
            if word := _OPERATOR_WORD.search(text[: offset + len("and ")]):
                message += f"; write `{_OPERATORS[word[0]]}` for `{word[0]}`"
            return [(message, offset)]
        explained.append((message, offset))
    return explained
