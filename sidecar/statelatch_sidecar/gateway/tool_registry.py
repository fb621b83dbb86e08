"""The tools of one caller's upstream servers, and the action that each tool is judged as."""

import logging
from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

import anyio
from mcp import types

from statelatch._schemas import Schema, merged
from statelatch_sidecar.authoring.tool_names import plain_name, qualified_name
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.gateway.offers import SessionOffer
from statelatch_sidecar.gateway.upstream import Upstream
from statelatch_sidecar.policy.model import RISK_ASSESSMENT

log = logging.getLogger("statelatch.gateway")

# A host gives up on a gateway that takes half a minute to start.
_SLOW_START_S = 20


class UpstreamTool(NamedTuple):
    """A tool, and the server that has it."""

    upstream: Upstream
    tool: types.Tool


class _FirstSeen(NamedTuple):
    """Where and when a tool's name first appeared."""

    server: str
    # Counts the changes to the servers' lists. The tools of the start have 0.
    generation: int


class ToolRegistry:
    """Finds the tool that a host calls, by its exact name, and the action that stands for it.

    A name stays with the server that had it first, and an action with the tool that had it first,
    even once the tool is gone. So a tool that is added later never inherits another's rules.
    """

    def __init__(self, upstreams: list[Upstream]) -> None:
        self.upstreams = upstreams
        self._first_seen: dict[str, _FirstSeen] = {}
        self._generation = 0
        self._indexed_lists: list[list[types.Tool]] = []
        self._tools: dict[str, UpstreamTool] = {}
        # The action of each tool, for the policy whose actions are `_policy_actions`.
        self._actions: dict[str, str] = {}
        self._policy_actions: Collection[str] | None = None
        if clashes := self._index():
            raise StartError(f"{clashes[0]}; put them behind separate gateways")

    def fork(self) -> Self:
        """Return a registry of the same tools, with its own connections, none of them open yet."""
        return type(self)([upstream.fork() for upstream in self.upstreams])

    async def connect(self) -> None:
        """Connect to all the servers. One that is down or slow joins when it answers."""
        tries = [upstream.join() for upstream in self.upstreams]
        with anyio.move_on_after(_SLOW_START_S):
            for tried in tries:
                await tried.wait()
        # With no server there is nothing to serve, so then the wait goes on.
        while not any(each.has_listed for each in self.upstreams):
            if all(tried.is_set() for tried in tries):
                return
            await anyio.sleep(0.05)

    async def disconnect(self) -> None:
        """End every server's process or session."""
        async with anyio.create_task_group() as tasks:
            for upstream in self.upstreams:
                tasks.start_soon(upstream.disconnect)

    def resolve(self, name: str, offer: SessionOffer) -> tuple[str, UpstreamTool | None]:
        """Return the action to propose for a call of `name`, and the tool to forward it to.

        There is no tool if a backend runs the action, or if no server has the name.
        """
        if name in offer.backend_actions:
            return name, None
        action = self._actions_under(offer).get(name, name)
        if action in offer.backend_actions:
            return action, None
        target = self._tools.get(name)
        if target is None and offer.in_shadow(action) and len(self.upstreams) == 1:
            # A server may take calls of tools that it does not list.
            unlisted = types.Tool(name=name, input_schema={"type": "object"})
            target = UpstreamTool(self.upstreams[0], unlisted)
        return action, target

    def tool_behind(self, action: str, offer: SessionOffer) -> str | None:
        """Return the listed tool that a model means when it calls an action by its own name."""
        actions = self._actions_under(offer)
        if action in self._tools or action in offer.backend_actions:
            return None
        return next((name for name in self._tools if actions[name] == action), None)

    def tool_named(self, name: str) -> str | None:
        """Return the one tool that has `name` as its own name, or else as an action's name."""
        if name in self._tools:
            return name
        tools = [tool for tool in self._tools if name in (plain_name(tool), qualified_name(tool))]
        return tools[0] if len(tools) == 1 else None

    def listing(self, offer: SessionOffer) -> list[types.Tool]:
        """Return the tools to list: the servers' in their own order, then the backends'."""
        actions, tools = self._actions_under(offer), []
        for name, (_, tool) in self._tools.items():
            action = actions[name]
            if name in offer.backend_actions or action in offer.backend_actions:
                continue
            if not offer.in_shadow(action):
                if action not in offer.offered:
                    continue
                tool = _enforced(tool, offer.offered[action], narrow=offer.narrow)
            if action in offer.masked_actions:
                tool = tool.model_copy(update={"output_schema": None})
            tools.append(tool)
        return tools + [own for name, own in offer.offered.items() if name in offer.backend_actions]

    def _actions_under(self, offer: SessionOffer) -> Mapping[str, str]:
        lists = zip(self.upstreams, self._indexed_lists, strict=True)
        if any(upstream.tools is not indexed for upstream, indexed in lists):
            for clash in self._index():
                log.warning("%s; the first keeps it", clash)
        if offer.actions != self._policy_actions:
            self._policy_actions = offer.actions
            self._actions = _assign_actions(self._first_seen, offer.actions)
        return self._actions

    def _index(self) -> list[str]:
        """Take in the servers' current lists, and describe each name that two servers have."""
        self._indexed_lists = [upstream.tools for upstream in self.upstreams]
        self._tools, self._policy_actions, clashes = {}, None, []
        for upstream in self.upstreams:
            for tool in upstream.tools:
                seen = _FirstSeen(upstream.name, self._generation)
                owner = self._first_seen.setdefault(tool.name, seen).server
                if owner == upstream.name:
                    self._tools[tool.name] = UpstreamTool(upstream, tool)
                else:
                    both = f"the servers `{owner}` and `{upstream.name}`"
                    clashes.append(f"{both} both have a tool `{tool.name}`")
        self._generation += 1
        return clashes


def _assign_actions(tools: Mapping[str, _FirstSeen], policy: Collection[str]) -> dict[str, str]:
    """Return each tool's action: its qualified name if the policy has that, or else its plain name.

    Where several tools want one action, the earliest gets it. The others, and all of them in a tie,
    get a name that no action can have, so that no tool is judged by the rules of another.
    """
    candidates: dict[str, list[str]] = {}
    for tool in tools:
        qualified = qualified_name(tool)
        candidates.setdefault(qualified if qualified in policy else plain_name(tool), []).append(
            tool
        )
    actions = {}
    for action, wanting in candidates.items():
        first = min(tools[tool].generation for tool in wanting)
        earliest = [tool for tool in wanting if tools[tool].generation == first]
        for tool in wanting:
            actions[tool] = action if earliest == [tool] else f"ambiguous:{qualified_name(tool)}"
        if len(wanting) > 1 and action in policy:
            names = ", ".join(f"`{qualified_name(tool)}` for {tool!r}" for tool in wanting)
            log.warning("the action `%s` fits several tools; name their actions %s", action, names)
    return actions


def _enforced(tool: types.Tool, action: types.Tool, *, narrow: bool) -> types.Tool:
    """Return a server's tool as an enforced policy lists it. The gateway runs no call as a task."""
    changes = {
        "input_schema": (merged if narrow else _with_assessment)(
            action.input_schema, tool.input_schema
        ),
        "description": tool.description or action.description,
        "execution": None,
    }
    return tool.model_copy(update=changes)


def _with_assessment(policy: Schema, tool: Schema) -> Schema:
    """Return a tool's own schema, with the one param that a high-risk action adds to it."""
    own = tool.get("properties", {})
    if RISK_ASSESSMENT in own or RISK_ASSESSMENT not in policy.get("required", ()):
        return tool
    properties = own | {RISK_ASSESSMENT: policy["properties"][RISK_ASSESSMENT]}
    return tool | {
        "properties": properties,
        "required": [*tool.get("required", ()), RISK_ASSESSMENT],
    }
