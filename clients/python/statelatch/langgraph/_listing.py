"""The tools that a LangChain model is shown, and the options that go with them."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_function

from statelatch._offers import Offer, is_hopeless
from statelatch._schemas import Schema, without_added_nulls

# A vendor refuses these in a request that has no tools.
_TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls", "strict")


def is_strict(options: Mapping[str, Any]) -> bool:
    """Return whether LangChain may use strict mode, which requires every param of a tool."""
    return bool(options.get("strict")) or options.get("response_format") is not None


def schema_of(tool: BaseTool) -> Schema:
    """Return the schema of the params that a model gives a tool."""
    return dict(convert_to_openai_function(tool).get("parameters", {}))


def meant_params(
    offer: Offer, action: str, params: dict[str, Any], tool: BaseTool | None
) -> dict[str, Any]:
    """Return a call's params without the nulls that strict mode put in place of absent ones."""
    if action not in offer.functions or offer.leaves_unchanged(action):
        return params
    _, schema = offer.describe(action, "", schema_of(tool) if tool else {})
    return dict(without_added_nulls(params, schema))


class Listing:
    """The tools of one request: the host's own as an offer shows them, then those of backends."""

    def __init__(
        self, offer: Offer, tools: Sequence[Any], unguarded: frozenset[str], *, strict: bool
    ) -> None:
        self._offer, self._strict = offer, strict
        self.tools: list[Any] = []
        names, listed = set(), set()
        for tool in tools:
            # A vendor's own tool is a dict. The vendor runs it, so no policy can guard it.
            own = tool if isinstance(tool, dict) else convert_to_openai_function(tool)
            names.add(name := _name(own))
            if name in unguarded or offer.leaves_unchanged(name):
                self.tools.append(tool)
            elif name in offer.functions and not isinstance(tool, dict):
                self.tools.append(self._shown(name, own))
            else:
                continue
            listed.add(name)
        bound = [name for name in offer.functions if name in offer.backend_actions - names]
        self.tools += [self._shown(name, {}) for name in bound]
        self._usable = {n for n in (*listed, *bound) if n in unguarded or offer.allows(n)}
        self._closed = (names | offer.backend_actions) - self._usable

    def choice(self, tool_choice: Any) -> Any:
        """Return the host's `tool_choice`, or None if the model could not follow it."""
        wanted = _name(tool_choice) if isinstance(tool_choice, dict) else tool_choice
        can_follow = self.tools and not is_hopeless(wanted, self._usable, self._closed)
        return tool_choice if can_follow else None

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the host's options for `bind_tools`, less those that these tools rule out."""
        if not self.tools:
            return {key: value for key, value in given.items() if key not in _TOOL_OPTIONS}
        return {k: v for k, v in given.items() if k != "tool_choice" or self.choice(v) is not None}

    def _shown(self, name: str, own: dict[str, Any]) -> BaseTool:
        """Return an action as a tool for the model to see. It is never invoked."""
        description, parameters = own.get("description", ""), own.get("parameters", {})
        text, schema = self._offer.describe(name, description, parameters, strict=self._strict)
        return StructuredTool(name=name, description=text, args_schema=schema)


def _name(given: dict[str, Any]) -> str:
    """Return the name in a tool or a tool choice, in any vendor's form, or else its type."""
    return str(given.get("name") or given.get("function", {}).get("name") or given.get("type", ""))
