"""A tool's own defaults. One runs when its param is left out, so the policy must see it."""

import json
from collections.abc import Mapping
from typing import Any

from statelatch._decisions import Grant
from statelatch._errors import NoEffect
from statelatch._payloads import Payload, as_text
from statelatch._schemas import Schema
from statelatch._session import AsyncSession


def defaults_in(schema: Schema) -> dict[str, Any]:
    """Return the default of each top-level param of a tool's schema that has one."""
    fields = schema.get("properties", {}).items()
    return {name: f["default"] for name, f in fields if isinstance(f, dict) and "default" in f}


async def checked(
    session: AsyncSession, action: str, defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the defaults of the params that the action has.

    An empty one is left out: Protobuf reads it the same as none, and it could fill a `oneof`.
    """
    if not any(defaults.values()):
        return {}
    tools = json.loads((await session.prompt(tool_format="mcp", all_tools=True)).tools_json)
    schema: Schema = next((tool["inputSchema"] for tool in tools if tool["name"] == action), {})
    is_typed = schema.get("additionalProperties") is False
    return {
        name: default
        for name, default in defaults.items()
        if default and (not is_typed or name in schema["properties"])
    }


def filled(params: Payload, defaults: Mapping[str, Any]) -> Payload:
    """Return params with each default that they lack. What a model wrote stays as it is."""
    if isinstance(params, Mapping):
        return {**params, **{name: v for name, v in defaults.items() if name not in params}}
    try:
        given = json.loads(params) if defaults and isinstance(params, str) else None
    except (ValueError, RecursionError):
        return params
    if not (isinstance(given, dict) and defaults.keys() - given.keys()):
        return params
    added = as_text({name: v for name, v in defaults.items() if name not in given})
    return f"{str(params).rstrip()[:-1]}{', ' if given else ''}{added[1:]}"


def require_granted(grant: Grant, defaults: Mapping[str, Any]) -> None:
    """Raise `NoEffect` if a null or a person's edit would let a default run unchecked."""
    if lacking := defaults.keys() - grant.params.keys():
        name = min(lacking)
        raise NoEffect(f"`{grant.action}` did not run: its tool needs a value for `{name}`.")
