"""Masking by name, for the parts of a tool's output that no type declares.

A field that one type marks `debug_redact` may come back from any tool. So an undeclared field of
that name is a secret too, at any depth, whatever its case, hyphens and underscores.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from statelatch_sidecar.domain.values import ALL_SECRET, REDACTED, Json, Secrets, json_text
from statelatch_sidecar.formats.strict_json import JsonError, exact_text, parse_json
from statelatch_sidecar.policy.inputs import parse_result
from statelatch_sidecar.policy.mcp_lookups import LISTINGS
from statelatch_sidecar.policy.model import Action, Policy
from statelatch_sidecar.policy.shapes import ListShape, MapShape, MessageShape, Shape

_STRING = r""""(?>[^"\\]|\\.)*+"|'(?>[^'\\]|\\.)*+'"""
# As Python prints a `Decimal` or a date.
_CONSTRUCTED = rf"[\w.]++\((?>{_STRING}|[^()'\"])*+\)"
# One word that opens no bracket or quote. It ends before a URL's next param, or closing signs.
_BARE = r"""(?![\[{(<'"]|[\w.]++\()(?>(?!&\w++=|[,)\]]{1,8}(?:\s|$))\S)++"""
# A whole value after a key, and after `=`. Where any other ends is not known, so it takes the rest.
_VALUE = rf"(?:{_STRING}|{_CONSTRUCTED}|[\w.+-]++(?=\s*+[,}}])|.*)"
_ASSIGNED = rf"(?:{_STRING}|{_CONSTRUCTED}(?![^\s,)\]])|{_BARE}|.*)"


class _Patterns(NamedTuple):
    """The regular expressions for one policy's secret names."""

    name: re.Pattern[str]
    # A name as a whole word, or an escape that may spell a part of one.
    mention: re.Pattern[str]
    # A name as a quoted key, and its value, as in JSON that is cut short or set in other text. Or a
    # name before `=` and its value, as in Python's text of an object.
    member: re.Pattern[str]


def text_masked_by_name(policy: Policy, action: Action | None, text: str) -> str:
    """Return a tool's output with its secret fields masked. Output with none stays as it is."""
    patterns = _patterns(policy.types.secret_field_names)
    # A listing's keys, such as `name`, are the protocol's, and match a secret's only by chance.
    is_listing = action and action.name in LISTINGS
    if is_listing or not (patterns and patterns.mention.search(text)):
        return text
    try:
        value = parse_result(action, text) if action else parse_json(text)
    except JsonError:
        is_yaml = action and action.result_format == "yaml"
        # YAML's keys have no quotes to find them by.
        return REDACTED if is_yaml else _masked(text, None, patterns)
    shown = _masked(value, action.result if action else None, patterns)
    return text if shown == value else exact_text(shown)


def secrets_by_name(policy: Policy, shape: Shape, result: Json) -> Secrets:
    """Return the top-level fields of a checked result that hold a secret by its name, or all."""
    patterns = _patterns(policy.types.secret_field_names)
    if not (patterns and patterns.mention.search(json_text(result))):
        return ()
    shown = _masked(result, shape, patterns)
    if isinstance(shape, MessageShape) and result:
        return tuple((name,) for name in result if shown[name] != result[name])
    return () if shown == result else ALL_SECRET


def _masked(value: Json, shape: Shape | None, patterns: _Patterns) -> Json:
    if isinstance(value, str):
        return patterns.member.sub(rf'\1\2"{REDACTED}"', value)
    element = shape.element if isinstance(shape, ListShape | MapShape) else None
    if isinstance(value, list):
        return [_masked(each, element, patterns) for each in value]
    if not isinstance(value, dict):
        return value
    declared, members = shape.by_any_name if isinstance(shape, MessageShape) else {}, {}
    for key, member in value.items():
        if key in declared:
            members[key] = _masked(member, declared[key].shape, patterns)
        elif member is not None and patterns.name.fullmatch(key):
            members[key] = REDACTED
        else:
            members[key] = _masked(member, element, patterns)
    return members


@lru_cache(maxsize=16)
def _patterns(names: frozenset[str]) -> _Patterns | None:
    if not names:
        return None
    letters = {re.sub("[-_]", "", name).lower() for name in names}
    name = "|".join("[-_]?".join(map(re.escape, each)) for each in sorted(letters))
    key, keyword = (
        rf"""["'][-_]?(?:{name})\\*+["']\s*+:\s*+""",
        rf"(?<![\w-])_?(?:{name})=(?![=\s])",
    )
    member = f"({key}){_VALUE}|({keyword}){_ASSIGNED}"
    sources = (f"[-_]?(?:{name})", rf"(?<![a-z])(?:{name})(?![a-z])|\\[ux]", member)
    return _Patterns(*(re.compile(source, re.IGNORECASE | re.DOTALL) for source in sources))
