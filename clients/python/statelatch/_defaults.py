"""A tool's own defaults. One runs when its param is left out, so the policy must see it.

A default that the tool's schema states is added to the proposal. Any other, such as a factory's,
shows only in the arguments that are built from the grant, and then the tool does not run.

Two kinds are left to the tool: one for a param that the policy's type lacks, and an empty one,
which Protobuf reads the same as none and which could fill a `oneof`.
"""

import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from decimal import Decimal
from functools import reduce
from operator import getitem
from typing import Any, TypeAlias

from statelatch._arguments import json_form
from statelatch._decisions import Grant
from statelatch._errors import NoEffect, SidecarError, tool_refusal
from statelatch._payloads import Payload, as_text, distinct_members
from statelatch._schemas import Schema
from statelatch._session import AsyncSession
from statelatch.v1.prompt_pb2 import Prompt

# The names and list positions that lead to a value within params.
Path: TypeAlias = tuple[str | int, ...]


class ToolDefaults:
    """The defaults of a tool, for one call. `schema` is the tool's own."""

    def __init__(self, session: AsyncSession, action: str, schema: Schema) -> None:
        self._session, self._action, self._schema = session, action, schema
        self._prompt: Prompt | None = None

    async def filled(self, params: Payload) -> Payload:
        """Return params with the stated defaults that they lack, or else exactly as they were."""
        try:
            given: Any = _parsed(params) if isinstance(params, str) else params
            missing = dict(_stated_defaults(given, self._schema, self._schema))
        except (ValueError, ArithmeticError, RecursionError):
            # These are for the sidecar to judge.
            return params
        # Pydantic shows a tool which nested fields were set, and shadow mode must change no call.
        added = [
            path
            for path in missing
            if await self._is_declared(path) and (len(path) == 1 or await self._is_enforced())
        ]
        if not added:
            return params
        whole: Any = deepcopy(given)
        for path in added:
            parent: Any = reduce(getitem, path[:-1], whole)
            parent[path[-1]] = missing[path]
        return as_text(whole) if isinstance(params, str) else whole

    async def require_granted(self, grant: Grant, arguments: object) -> None:
        """Raise `NoEffect` if a value that the grant lacks would run.

        `arguments` are what the tool's framework has built from the grant's params, by their names.
        """
        stated = dict(_stated_defaults(grant.params, self._schema, self._schema))
        try:
            for path in (*stated, *_additions(grant.params, json_form(arguments, built=True))):
                if await self._is_declared(path) and await self._is_enforced():
                    raise tool_refusal(grant.action, f"needs a value for `{_spelt(path)}`")
        except SidecarError as error:
            raise NoEffect(f"`{grant.action}` did not run: {error}") from error

    def by_param_name(self, grant: Grant, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return a function's arguments under their names in its schema, which may be aliases."""
        names = self._schema.get("properties", {})
        named = {name: value for name, value in arguments.items() if name in names}
        aliases = [name for name in names if name not in named]
        others = [value for name, value in arguments.items() if name not in named | grant.params]
        # Both are in the order of the function's parameters.
        return named | dict(zip(aliases, others, strict=False))

    async def _is_enforced(self) -> bool:
        return self._action in (await self._get_prompt()).enforced_actions

    async def _is_declared(self, path: Path) -> bool:
        """Return whether the policy's params have a place for a value. Untyped ones always do."""
        tools = json.loads((await self._get_prompt()).tools_json)
        schema = next((tool["inputSchema"] for tool in tools if tool["name"] == self._action), True)
        for step in path:
            if isinstance(schema, dict):
                # The policy's `anyOf` is always a type and null.
                schema = _inner(schema.get("anyOf", [schema])[0], step)
        return schema is not False

    async def _get_prompt(self) -> Prompt:
        self._prompt = self._prompt or await self._session.prompt(tool_format="mcp", all_tools=True)
        return self._prompt


def _stated_defaults(
    value: object, schema: object, root: Schema, path: Path = ()
) -> Iterator[tuple[Path, object]]:
    """Yield the path and the value of each default that a schema has for what a value lacks."""
    if not isinstance(value, dict | list):
        return
    kind = "object" if isinstance(value, dict) else "array"
    fitting = [each for each in _branches(schema, root) if kind in each.get("type", kind)]
    # Only the tool's validator knows which of several branches it will take.
    if len(fitting) != 1:
        return
    if isinstance(value, dict):
        for name, field in fitting[0].get("properties", {}).items():
            # A secret's default is stated as asterisks.
            is_stated = (
                isinstance(field, dict) and field.get("default") and "writeOnly" not in field
            )
            if is_stated and name not in value:
                yield (*path, name), field["default"]
    for step, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _stated_defaults(member, _inner(fitting[0], step), root, (*path, step))


def _branches(schema: Any, root: Schema) -> list[Schema]:
    """Return the alternatives of a schema, with references followed."""
    if not isinstance(schema, dict):
        return []
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target[int(step)] if isinstance(target, list) else target.get(step, {})
        return _branches(target, root)
    alternatives = schema.get("anyOf") or schema.get("oneOf")
    if alternatives and "properties" not in schema:
        return [branch for each in alternatives for branch in _branches(each, root)]
    return [schema]


def _inner(schema: Schema, step: str | int) -> Any:
    """Return the schema of one member or element: True if any will do, and False if none."""
    if isinstance(step, int):
        return schema.get("items", True)
    return schema.get("properties", {}).get(step, schema.get("additionalProperties", True))


def _additions(granted: object, built: object, path: Path = ()) -> Iterator[Path]:
    """Yield the path of each value, unless it is empty, that only `built` has."""
    if isinstance(granted, list) and isinstance(built, list):
        for position, (given, element) in enumerate(zip(granted, built, strict=False)):
            yield from _additions(given, element, (*path, position))
    elif isinstance(granted, dict) and isinstance(built, dict):
        for name, member in built.items():
            if name in granted or isinstance(member, dict):
                yield from _additions(granted.get(name, {}), member, (*path, name))
            elif member:
                yield (*path, name)


def _spelt(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def _parsed(text: str) -> Any:
    """Parse JSON, or raise `ValueError` if writing it again would lose a member or a digit."""

    def exact(number: str) -> float:
        if Decimal(number) != Decimal(repr(float(number))):
            raise ValueError("a double cannot hold this number")
        return float(number)

    return json.loads(text, parse_float=exact, object_pairs_hook=distinct_members)
