"""The tools of all upstream servers, each under the name of its action."""

import logging
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio
from mcp import types

from statelatch._schemas import merged
from statelatch_sidecar.authoring.scaffold.names import action_names
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.gateway.servers import Server
from statelatch_sidecar.gateway.upstream import Down, Upstream, describe

log = logging.getLogger("statelatch.gateway")


class Source(NamedTuple):
    upstream: Upstream
    tool: types.Tool


class Offer(NamedTuple):
    """The sidecar's word on a session's actions. A server has no say in it."""

    # What the session can do now, as MCP tools.
    actions: list[types.Tool]
    # The actions that have a backend, offered or not.
    bound: Collection[str]
    # The actions whose results may be masked, and then no longer fit a tool's output schema.
    masked: Collection[str] = ()

    def is_lookup(self, action: str) -> bool:
        hints = (tool.annotations for tool in self.actions if tool.name == action)
        return any(hint and hint.read_only_hint for hint in hints)


class Toolbox:
    def __init__(self, upstreams: list[Upstream]) -> None:
        self.upstreams = upstreams
        # An action stays with the first tool that had it, so no other can take its calls over.
        self._owners: dict[str, Source] = {}
        self._lists: list[list[types.Tool]] = []
        self._sources: dict[str, Source] = {}
        self._actions: dict[str, str] = {}
        if clashes := self._index():
            raise StartError(f"{clashes[0]}; put them behind separate gateways")

    def find(self, name: str) -> tuple[str, Source | None]:
        """The action that a tool's name stands for, and the server that has it, if one does."""
        self._catch_up()
        action = self._actions.get(name, name)
        return action, self._sources.get(action)

    def listing(self, offer: Offer) -> list[types.Tool]:
        """The offered actions that a backend or a server can run."""
        self._catch_up()
        tools = []
        for action in offer.actions:
            if action.name in offer.bound:
                # A server's tool of this name is never called, so its schemas do not apply.
                tools.append(action)
            elif source := self._sources.get(action.name):
                schema = merged(action.input_schema, source.tool.input_schema)
                description = source.tool.description or action.description
                # The gateway runs no call as a task.
                changes = {"input_schema": schema, "description": description, "execution": None}
                if action.name in offer.masked:
                    changes["output_schema"] = None
                tools.append(source.tool.model_copy(update=changes))
        return tools

    def _catch_up(self) -> None:
        if any(u.tools is not seen for u, seen in zip(self.upstreams, self._lists, strict=True)):
            for clash in self._index():
                log.warning("%s; the first keeps it", clash)

    def _index(self) -> list[str]:
        self._lists = [upstream.tools for upstream in self.upstreams]
        listed = [Source(upstream, tool) for upstream in self.upstreams for tool in upstream.tools]
        # Named together, one server's `a_b` would move another's `a/b` to a new action unnoticed.
        for tools in self._lists:
            self._actions = action_names({tool.name for tool in tools}) | self._actions
        self._sources, clashes = {}, []
        for source in listed:
            action = self._actions[source.tool.name]
            owner = self._owners.setdefault(action, source)
            if owner.upstream is source.upstream and owner.tool.name == source.tool.name:
                self._sources[action] = source
            else:
                both = f"the servers `{owner.upstream.name}` and `{source.upstream.name}`"
                clashes.append(f"{both} both have a tool `{action}`")
        return clashes


@asynccontextmanager
async def open_toolbox(servers: Mapping[str, Server]) -> AsyncIterator[Toolbox]:
    """Connect to every server until the block ends. Raises `StartError`."""
    try:
        async with anyio.create_task_group() as connections:
            upstreams = [Upstream(name, server, connections) for name, server in servers.items()]
            async with anyio.create_task_group() as starts:
                for upstream in upstreams:
                    starts.start_soon(upstream.ready)
            yield Toolbox(upstreams)
            connections.cancel_scope.cancel()
    except ExceptionGroup as group:
        if refusals := group.subgroup((Down, StartError)):
            raise StartError(describe(refusals)) from None
        raise


async def list_tools(servers: Mapping[str, Server]) -> bytes:
    """All that the servers have, as the JSON of an MCP listing. Raises `StartError`."""
    async with open_toolbox(servers) as toolbox:
        tools = [tool for upstream in toolbox.upstreams for tool in upstream.tools]
    listing = types.ListToolsResult(tools=tools)
    return listing.model_dump_json(by_alias=True, exclude_none=True).encode()
