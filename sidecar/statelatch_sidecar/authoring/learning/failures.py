"""How the tools report a failure in an ordinary result."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

_WORDS = "error|exception|traceback|failed|failure|fatal|invalid|not found|unauthorized|forbidden"
# Such a word opens the text, and is followed by more than a prose sentence would be.
_OPENING = re.compile(rf"(?:{_WORDS})(?=[:!.(]|\Z| [^\n]{{0,200}}\Z| \()", re.IGNORECASE)
# Each pattern means the same in Python and in RE2.
_FLAGS = {
    "error": r'"error":\s*("[^"]|\{\s*"|true)',
    "errors": r'"errors":\s*\[\s*["{]',
    "isError": r'"isError":\s*true',
    "is_error": r'"is_error":\s*true',
    "ok": r'"ok":\s*false',
    "success": r'"success":\s*false',
    "status": r'"status":\s*"error"',
}
_SUSPECTS = (
    r'"(errors?|is_?[eE]rror)":\s*("[^"]|[{\[]\s*["{]|true|[1-9])',
    r'"(ok|success)":\s*false',
)
_PATTERNS = {key: re.compile(pattern) for key, pattern in _FLAGS.items()}


@dataclass(frozen=True)
class FailureSigns:
    """The signs of failure that the recordings show. They come from fixed lists, not the data."""

    openings: tuple[str, ...]
    flags: tuple[str, ...]
    # The patterns for error bodies, seen or not, that no good result matches.
    suspects: tuple[str, ...] = ()

    @classmethod
    def learn(cls, results: Sequence[str]) -> "FailureSigns":
        openings, outermost, inner = set(), Counter[str](), Counter[str]()
        for text in results:
            if opening := _OPENING.match(text):
                openings.add(opening[0])
            for key, pattern in _PATTERNS.items():
                if pattern.search(text):
                    (outermost if _is_error_body(text, key) else inner)[key] += 1
        flags = tuple(key for key in _FLAGS if outermost[key] and not inner[key])
        signs = cls(tuple(sorted(openings)), flags)
        good = [text for text in results if not signs.shows_in(text)]
        suspects = (p for p in _SUSPECTS if not any(map(re.compile(p).search, good)))
        return replace(signs, suspects=tuple(suspects))

    def shows_in(self, text: str) -> bool:
        return text.startswith(self.openings) or any(_PATTERNS[k].search(text) for k in self.flags)

    @property
    def expression(self) -> str:
        """The policy's `failed_when`. It is empty if no failure was seen."""
        tests = [f'result_text.startsWith("{opening}")' for opening in self.openings]
        tests += [f"result_text.matches(r'{_FLAGS[key]}')" for key in self.flags]
        return " || ".join(tests)

    @property
    def error_body(self) -> str:
        """A pattern for the error bodies that the recordings show, and for those they might.

        It is empty if good results look like them all.
        """
        is_whole = self.suspects == _SUSPECTS
        learned = (_FLAGS[key] for key in self.flags if key == "status" or not is_whole)
        return "|".join([*self.suspects, *learned])


def _is_error_body(text: str, key: str) -> bool:
    """Whether the flag stands in the outermost object, and is not a record's own `status`."""
    body: Any = None
    with suppress(ValueError, RecursionError):
        body = json.loads(text)
    if not isinstance(body, dict) or key not in body:
        return False
    if key == "status" and any(re.search(r"(^|_)id_?$|Id$", name) for name in body):
        return False
    return bool(_PATTERNS[key].search(json.dumps({key: body[key]})))
