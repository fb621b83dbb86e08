"""The options and the findings of one check of a caller's input."""

import re
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Finding
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.formats.strict_json import JsonError, is_rounded, parse_json, plain

UnknownFields: TypeAlias = Literal["deny", "drop", "keep"]

_JSON_TYPES: dict[type, str] = {
    str: "a string",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    Decimal: "a number",
    list: "a list",
    dict: "an object",
    type(None): "null",
}
_UNQUOTED = {"a list": "the list itself, […]", "an object": "the object itself, {…}"}


class Validation:
    """One check of some input: how strict it is, and what it has found."""

    def __init__(
        self,
        what: str,
        *,
        lenient: bool = False,
        unknown_fields: UnknownFields = "deny",
        keep_nulls: bool = False,
        partial: bool = False,
        guarded: bool = False,
    ) -> None:
        # The input's name in findings, such as `params`.
        self.what = what
        # As for a result: other spellings are taken, and fields may be missing or unknown.
        self.lenient = lenient
        self.unknown_fields = "drop" if lenient else unknown_fields
        # A null in a typed field stays, and does not stand for an absent field.
        self.keep_nulls = keep_nulls
        # No field is required.
        self.partial = partial or lenient
        # The input may hold a secret anywhere, even in a key.
        self.guarded = guarded
        self.findings: list[Finding] = []
        # The paths of the unknown fields and the nulls that the result leaves out.
        self.removed: list[str] = []
        # False once the result holds something that a Protobuf message would lose.
        self.fits_message = True

    @property
    def removed_paths(self) -> tuple[str, ...]:
        """The first of the removed paths. A last entry counts any that are left out."""
        more = len(self.removed) - limits.FINDINGS
        return (*self.removed[: limits.FINDINGS], *([f"(and {more} more)"] if more > 0 else ()))

    def untyped(self, value: Any, path: str) -> Json:
        """Return input that no type describes. Unless lenient, refuse a number that would round."""
        if not self.lenient and is_rounded(value):
            problem = "must not hold a number with too many digits"
            self.fail(f"{self.what}.type", path, "a number", problem)
        return plain(value, round_huge=self.lenient)

    def fail(self, rule: str, path: str, expected: str, problem: str) -> None:
        if len(self.findings) < limits.FINDINGS:
            subject = f"`{path}`" if path else f"The {self.what}"
            self.findings.append(Finding(rule, f"{subject} {problem}.", path, expected))

    def wrong(self, path: str, expected: str, value: object) -> None:
        """Note a value of the wrong type."""
        found = _JSON_TYPES.get(type(value), "")
        same_kind = expected.replace("an integer", "a number").startswith(found)
        contrast = "" if same_kind else f", not {found}"
        problem = f"must be {expected}{contrast}"
        if not self.lenient and _holds_json(value, expected):
            problem += (
                f". It was sent as JSON text: send {_UNQUOTED[expected]}, with no quotes around it"
            )
        self.fail(f"{self.what}.type", path, expected, problem)

    def keeps_null(self, path: str) -> bool:
        """Note a null in a typed field, and return whether it stays."""
        if self.keep_nulls:
            self.fits_message = False
        else:
            self.removed.append(path)
        return self.keep_nulls

    def quote(self, key: str) -> str:
        """Return a caller's key if it is safe to repeat in a message, or else an ellipsis."""
        pattern = r"[A-Za-z_]{1,40}" if self.guarded else r"[\w#/.:@ -]{1,64}"
        return key if re.fullmatch(pattern, key) else "…"


def _holds_json(value: object, expected: str) -> bool:
    """Whether a value is the JSON text of the list or object that was expected in its place."""
    if not (isinstance(value, str) and expected in _UNQUOTED):
        return False
    try:
        return _JSON_TYPES.get(type(parse_json(value))) == expected
    except JsonError:
        return False
