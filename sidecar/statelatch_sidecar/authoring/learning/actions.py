"""The actions of a draft: what the tool list says of each, and what its recorded calls show."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.evidence import FEWEST
from statelatch_sidecar.authoring.learning.param_schemas import (
    SCHEMA_TYPES,
    flat,
    inferred_schema,
    with_open_params,
)
from statelatch_sidecar.authoring.learning.structure import (
    EACH,
    SCALARS,
    Kind,
    Path,
    Structure,
    expression,
    id_text,
    infer,
    is_plural,
    last_name,
    members_of,
    reach,
)
from statelatch_sidecar.authoring.learning.vocabulary import Vocabulary
from statelatch_sidecar.authoring.learning.words import noun_of, object_of, says_id
from statelatch_sidecar.authoring.scaffold.actions import ActionImporter, unwrapped
from statelatch_sidecar.authoring.scaffold.schemas import (
    Schema,
    declared_keys,
)
from statelatch_sidecar.authoring.scaffold.secrets import has_secret_without_key, holds_secret
from statelatch_sidecar.formats.tool_lists import Tool

_KINDS = {name: kind for kind, name in SCHEMA_TYPES.items()}
_TOKEN = re.compile(r"\S{1,128}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DEEPEST = 4
_AS_TEXT = {Kind.STRING: "{}", Kind.INTEGER: "string({})", Kind.NUMBER: "string(int({}))"}


def is_token(text: str) -> bool:
    """Whether a text could be an id: one word, and no date."""
    return bool(_TOKEN.fullmatch(text)) and not _DATE.match(text)


def as_text(kind: Kind) -> str:
    """A format that turns the CEL of an id of this kind into that of a string."""
    return _AS_TEXT[kind]


@dataclass(eq=False)
class Param:
    """A scalar in an action's params, or each of those in a list."""

    action: "Action"
    path: Path
    kind: Kind
    is_optional: bool
    is_enum: bool

    @property
    def name(self) -> str:
        return last_name(self.path)

    @property
    def noun(self) -> str:
        return noun_of(self.name) or object_of(self.action.name)

    @property
    def is_list(self) -> bool:
        return is_plural(self.path)

    def cel(self, cast: str = "{}") -> str:
        return expression("params", self.action.params, self.path, cast)

    @property
    def presence(self) -> str:
        """CEL for whether an optional param was given. Empty if it always is."""
        is_tested = self.is_optional and not self.is_list
        return f"has({self.cel()}) && {self.cel()} != null" if is_tested else ""

    def ids(self, call: Call) -> list[str]:
        return [id_text(value) or "" for value in reach(call.params, self.path)]

    @cached_property
    def values(self) -> list[Any]:
        """Its values in the calls that succeeded."""
        return [value for call in self.action.successes for value in reach(call.params, self.path)]

    @cached_property
    def is_id(self) -> bool:
        """Whether its name says so, or it has many one-word values that users mostly do not say."""
        if self.is_enum or self.kind is Kind.BOOLEAN:
            return False
        if says_id(self.name):
            return True
        given = [(call, text) for call in self.action.successes for text in self.ids(call)]
        return (
            self.kind is Kind.STRING
            and len({text for _, text in given}) >= FEWEST
            and all(is_token(text) for _, text in given)
            and 2 * sum(call.user_said(text) for call, text in given) < len(given)
        )


@dataclass(eq=False)
class Action:
    """A tool and its recorded calls. A call that branched conversations share counts once."""

    name: str
    tool: Tool
    is_listed: bool
    calls: list[Call]
    # The structure of the results, and whether it takes `result_format: yaml` to read them.
    result: Structure
    is_yaml: bool
    params: Structure = field(default_factory=lambda: Structure(Kind.OBJECT, 0))
    scalars: list[Param] = field(default_factory=list)
    looks_like_lookup: bool = False
    # The params that may not be negative, though the tool's schema does not say so.
    unsigned: list[str] = field(default_factory=list)

    @cached_property
    def successes(self) -> list[Call]:
        return [call for call in self.calls if call.succeeded]

    @property
    def conversations(self) -> int:
        return len({call.conversation for call in self.successes})

    @property
    def ids(self) -> list[Param]:
        return [param for param in self.scalars if param.is_id]

    @property
    def answers_in_prose(self) -> bool:
        return bool(self.successes) and _is_prose([call.result for call in self.successes])

    @property
    def is_nullable(self) -> bool:
        """Whether the tool list says that its result may be null."""
        root = self.tool.result_schema or {}
        return bool(flat(unwrapped(root), root).get("nullable"))

    @property
    def has_failed_with_null(self) -> bool:
        return any(call.failed and call.text == "null" for call in self.calls)

    @property
    def is_suggested_lookup(self) -> bool:
        """Whether it looks like a lookup, though the tool list does not say that it is one."""
        return self.looks_like_lookup and not self.tool.read_only

    @cached_property
    def takes_only_prose(self) -> bool:
        """Whether all its params are free text, as those of a note or a summary are."""
        if not self.scalars:
            # Too few calls to type the params may still show that they are prose.
            members = members_of(call.params or {} for call in self.successes)
            return bool(members) and all(map(_is_prose, members.values()))
        return all(
            not param.is_enum and _is_prose(param.values) for param in self.scalars if param.values
        )


def _is_prose(values: Sequence[Any]) -> bool:
    return 2 * sum(isinstance(each, str) and each.count(" ") > 1 for each in values) > len(values)


def described_actions(
    tools: Mapping[str, Tool], calls: Mapping[str, list[Call]], vocabulary: Vocabulary
) -> dict[str, Action]:
    """An action for each listed tool, and for each other that succeeded or was often called.

    This marks as failed each call that gave text where its tool mostly gives data.
    """
    unlisted = [
        name
        for name, own in sorted(calls.items())
        if name not in tools
        if any(call.succeeded for call in own) or (not tools and len(own) >= FEWEST)
    ]
    actions = {}
    for name in [*tools, *unlisted]:
        own = calls.get(name, [])
        _fail_odd_results(own)
        good = [call for call in own if call.succeeded]
        tool = tools.get(name) or Tool(name, "", inferred_schema(good, vocabulary), read_only=False)
        results = [] if _hides_its_result(tool) else [call.result for call in good]
        actions[name] = Action(
            name,
            tool,
            is_listed=name in tools,
            calls=[call for call in own if not call.repeated],
            result=infer(results, vocabulary),
            is_yaml=any(call.is_yaml for call in good),
        )
        if _has_typed_params(tool):
            _read_params(actions[name])
    return actions


def _has_typed_params(tool: Tool) -> bool:
    return bool(ActionImporter().action(with_open_params(tool))["params"] != "json")


def _hides_its_result(tool: Tool) -> bool:
    """Whether the tool list marks a secret in the result. Its type then stays as `init` has it."""
    return bool(tool.result_schema and holds_secret(tool.result_schema, tool.result_schema))


def _read_params(action: Action) -> None:
    """Find the scalars in the action's params. No rule is learned on a secret."""
    root = action.tool.schema or {}
    action.params = _declared(root, root, _DEEPEST)
    if not has_secret_without_key(root, root):
        action.scalars = list(_scalars(action, root, root, (), is_optional=False))


def _fail_odd_results(calls: Sequence[Call]) -> None:
    good = [call for call in calls if call.succeeded]
    odd = [call for call in good if isinstance(call.result, str)]
    if len(good) >= FEWEST and 2 * len(odd) < len(good):
        for call in odd:
            call.succeeded, call.failed, call.result = False, True, None


def _declared(given: Any, root: Schema, depth_left: int) -> Structure:
    schema = flat(given, root) if depth_left else {}
    kind = _KINDS.get(schema.get("type", "object" if given is root else ""), Kind.ANY)
    if kind is Kind.LIST:
        return Structure(kind, 0, {EACH: _declared(schema.get("items"), root, depth_left - 1)})
    members = schema.get("properties", {})
    keys = declared_keys(schema, root) if kind is Kind.OBJECT else ()
    return Structure(kind, 0, {k: _declared(members.get(k), root, depth_left - 1) for k in keys})


def _scalars(
    action: Action, given: Any, root: Schema, path: Path, *, is_optional: bool
) -> Iterator[Param]:
    structure, schema = action.params.at(path), flat(given, root)
    is_optional = is_optional or bool(schema.get("nullable"))
    # One `has` tests only an outermost field, and an absent list is an empty one.
    if structure is None or (is_optional and len(path) > 1):
        return
    if structure.kind in SCALARS and not holds_secret(given, root):
        yield Param(action, path, structure.kind, is_optional, "enum" in schema)
    elif structure.kind is Kind.LIST and EACH not in path and not holds_secret(given, root):
        yield from _scalars(action, schema.get("items"), root, (*path, EACH), is_optional=False)
    elif structure.kind is Kind.OBJECT and not is_optional:
        for key, member in schema.get("properties", {}).items():
            is_required = key in schema.get("required", ())
            yield from _scalars(action, member, root, (*path, key), is_optional=not is_required)
