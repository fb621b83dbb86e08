"""The tools of one caller's upstream servers, and the action that each tool is judged as."""

import logging
from collections.abc import Collection
from typing import NamedTuple, Self

import anyio
from mcp import types

from statelatch._schemas import Schema, merged
from statelatch_sidecar.authoring.tool_names import plain_name, prefixed_name, qualified_name
from statelatch_sidecar.gateway.offers import SessionOffer
from statelatch_sidecar.gateway.tool_naming import PINNED, ToolId, assign_actions, assign_names
from statelatch_sidecar.gateway.upstream import Upstream
from statelatch_sidecar.policy import mcp_lookups
from statelatch_sidecar.policy.model import RISK_ASSESSMENT
from statelatch_sidecar.policy.pins import Pins

log = logging.getLogger("statelatch.gateway")

# A host gives up on a gateway that takes half a minute to start.
_SLOW_START_S = 20


class UpstreamTool(NamedTuple):
    """A tool, and the server that has it."""

    upstream: Upstream
    # As its server lists it, under the server's own name for it.
    tool: types.Tool
    # The name by which a host calls it.
    name: str
    # As a person accepted it. None if the policy has no pin for it.
    pinned: types.Tool | None = None


class ToolRegistry:
    """Finds the tool that a host calls, by its exact name, and the action that stands for it."""

    def __init__(self, upstreams: list[Upstream]) -> None:
        self.upstreams = upstreams
        # For each tool ever listed, how many changes to the lists came before it.
        self._ranks: dict[ToolId, int] = {}
        self._changes = 0
        # The servers whose first list has been ranked.
        self._joined: set[str] = set()
        # The policy, pins and lists from which `_index` last worked out the next two.
        self._indexed: object = None
        # Both by listed name.
        self._tools: dict[str, UpstreamTool] = {}
        self._actions: dict[str, str] = {}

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
        self._index(offer.actions, offer.pins)
        action = self._action(name, offer)
        if action in offer.backend_actions:
            return action, None
        target = self._tools.get(name)
        if target is None and offer.in_shadow(action) and len(self.upstreams) == 1:
            # A server may take calls of tools that it does not list.
            unlisted = types.Tool(name=name, input_schema={"type": "object"})
            target = UpstreamTool(self.upstreams[0], unlisted, name)
        return action, target

    def tool_behind(self, action: str, offer: SessionOffer) -> str | None:
        """Return the listed tool that a model means when it calls an action by its own name."""
        self._index(offer.actions, offer.pins)
        if action in self._tools or action in offer.backend_actions:
            return None
        return next((name for name in self._tools if self._action(name, offer) == action), None)

    def tool_named(self, name: str) -> str | None:
        """Return the one tool that has `name` as its listed name, or else as an action's name.

        A name that may yet be a tool's, of a server that is down or with its prefix, is kept.
        """
        self._index((), None)
        if name in self._tools:
            return name
        tools = [tool for tool in self._tools if name in (plain_name(tool), qualified_name(tool))]
        if tools:
            return tools[0] if len(tools) == 1 else None
        may_come = any(
            not each.has_listed or name.startswith(prefixed_name(each.name, ""))
            for each in self.upstreams
        )
        return name if may_come else None

    def listing(self, offer: SessionOffer) -> list[types.Tool]:
        """Return the tools to list: the servers' in their own order, then the backends'."""
        self._index(offer.actions, offer.pins)
        tools = []
        for name, target in self._tools.items():
            action, tool = self._action(name, offer), target.tool
            if name in offer.backend_actions or action in offer.backend_actions:
                continue
            if offer.pins and not (offer.policy_in_shadow and offer.in_shadow(action)):
                if target.pinned is None:
                    continue
                tool = _as_accepted(target.pinned, tool)
            if not offer.in_shadow(action):
                if action not in offer.offered:
                    continue
                tool = _enforced(tool, offer.offered[action], narrow=offer.narrow)
            if offer.has_secrets:
                # A masked result would not fit it.
                tool = tool.model_copy(update={"output_schema": None})
            tools.append(tool if tool.name == name else tool.model_copy(update={"name": name}))
        return tools + [own for name, own in offer.offered.items() if name in offer.backend_actions]

    def _action(self, name: str, offer: SessionOffer) -> str:
        """Return a listed name's action. An enforced policy with pins knows no other tools."""
        # No tool's call is judged as one of the lookups for the rest of MCP.
        unlisted = plain_name(name) if name in mcp_lookups.ACTIONS else name
        action, target = self._actions.get(name, unlisted), self._tools.get(name)
        is_unaccepted = target and offer.pins and not (target.pinned or offer.policy_in_shadow)
        return f"unpinned:{qualified_name(name)}" if is_unaccepted else action

    def _index(self, policy: Collection[str], pins: Pins | None) -> None:
        """Name the servers' tools and their actions, unless nothing has changed since last time."""
        basis = (policy, pins, [(each.tools, each.has_listed) for each in self.upstreams])
        if basis == self._indexed:
            return
        self._indexed = basis
        pinned_names, accepted = _pinned_tools(pins)
        current: dict[ToolId, tuple[Upstream, types.Tool]] = {}
        ranks, servers = dict.fromkeys(pinned_names, PINNED), []
        for upstream in self.upstreams:
            self._rank(upstream)
            server = upstream.name_in(pins) if pins else upstream.name
            servers.append(server)
            for tool, rank in self._ranks.items():
                if tool.server == upstream.name:
                    ranks.setdefault(ToolId(server, tool.name), rank)
            # A host that lists only once must hear of the tools of a server that joins later.
            expected = [each for tool, each in accepted.items() if tool.server == server]
            for each in upstream.tools if upstream.has_listed else expected:
                current[ToolId(server, each.name)] = upstream, each
        names = assign_names(ranks, pinned_names, servers, policy)
        self._actions = assign_actions({name: ranks[tool] for tool, name in names.items()}, policy)
        self._tools = {
            names[tool]: UpstreamTool(upstream, each, names[tool], accepted.get(tool))
            for tool, (upstream, each) in current.items()
            if tool in names
        }
        self._changes += 1

    def _rank(self, upstream: Upstream) -> None:
        """Note a server's new tools. Its first list counts as the start's, however late."""
        rank = self._changes if upstream.name in self._joined else 0
        for name in (*upstream.earlier_names, *(tool.name for tool in upstream.tools)):
            self._ranks.setdefault(ToolId(upstream.name, name), rank)
        if upstream.has_listed:
            self._joined.add(upstream.name)


def _pinned_tools(pins: Pins | None) -> tuple[dict[ToolId, str], dict[ToolId, types.Tool]]:
    """Return the listed name of each pinned tool, and its definition if that is a valid one."""
    names, accepted = {}, {}
    for server, listing in pins.servers.items() if pins else ():
        for name, definition in listing.tools.items():
            tool = ToolId(server, definition["name"])
            names[tool] = name
            try:
                accepted[tool] = types.Tool.model_validate(definition)
            except ValueError:
                log.warning("the pin of %r is no MCP tool; `statelatch pin` writes it again", name)
    return names, accepted


def _as_accepted(pinned: types.Tool, listed: types.Tool) -> types.Tool:
    """Return a tool as it was pinned. By an old output schema, a host would refuse results."""
    if pinned.output_schema == listed.output_schema:
        return pinned
    return pinned.model_copy(update={"output_schema": None})


def _enforced(tool: types.Tool, action: types.Tool, *, narrow: bool) -> types.Tool:
    """Return a server's tool as an enforced policy lists it."""
    combine = merged if narrow else _with_assessment
    try:
        schema = combine(action.input_schema, tool.input_schema)
    except (TypeError, AttributeError):
        # The server's schema is malformed, which must not cost the host the other tools.
        schema = action.input_schema
    description = tool.description or action.description
    return tool.model_copy(update={"input_schema": schema, "description": description})


def _with_assessment(policy: Schema, tool: Schema) -> Schema:
    """Return a tool's own schema, with the one param that a high-risk action adds to it."""
    own = tool.get("properties", {})
    if RISK_ASSESSMENT not in policy.get("required", ()) or RISK_ASSESSMENT in own:
        return tool
    properties = own | {RISK_ASSESSMENT: policy["properties"][RISK_ASSESSMENT]}
    return tool | {
        "properties": properties,
        "required": [*tool.get("required", ()), RISK_ASSESSMENT],
    }
