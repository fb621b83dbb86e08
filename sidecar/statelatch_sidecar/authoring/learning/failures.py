"""How the tools report a failure in an ordinary result."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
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
# A flag counts only before any inner object, where it may be part of a good result.
_OUTERMOST = r"^\s*\{[^{]*"
_PATTERNS = {key: re.compile(_OUTERMOST + pattern) for key, pattern in _FLAGS.items()}


@dataclass(frozen=True)
class FailureSigns:
    """The signs of failure that the recordings show. They come from fixed lists, not the data."""

    openings: tuple[str, ...]
    flags: tuple[str, ...]

    @classmethod
    def learn(cls, results: Sequence[str]) -> "FailureSigns":
        openings, in_errors, in_records = set[str](), set[str](), set[str]()
        for text in results:
            if opening := _OPENING.match(text):
                openings.add(opening[0])
            for key, pattern in _PATTERNS.items():
                if pattern.match(text):
                    (in_errors if _is_error_body(text, key) else in_records).add(key)
        return cls(tuple(sorted(openings)), tuple(sorted(in_errors - in_records)))

    def shows_in(self, text: str) -> bool:
        return text.startswith(self.openings) or any(_PATTERNS[k].match(text) for k in self.flags)

    @property
    def expression(self) -> str:
        """The policy's `failed_when`. It is empty if no failure was seen."""
        tests = [f'result_text.startsWith("{opening}")' for opening in self.openings]
        tests += [f"result_text.matches(r'{_PATTERNS[key].pattern}')" for key in self.flags]
        return " || ".join(tests)


def flags_an_error(text: str) -> bool:
    """Whether the outermost object has a flag, wherever it stands. Such a call is no evidence."""
    return any(
        f'"{key}"' in text and _is_error_body(text, key) for key in _FLAGS.keys() - {"status"}
    )


def _is_error_body(text: str, key: str) -> bool:
    """Whether the flag stands in the outermost object, and is not a record's own `status`."""
    body: Any = None
    with suppress(ValueError, RecursionError):
        body = json.loads(text)
    if not isinstance(body, dict) or key not in body:
        return False
    if key == "status" and any(re.search(r"(^|_)id_?$|Id$", name) for name in body):
        return False
    return bool(_PATTERNS[key].match(json.dumps({key: body[key]})))
