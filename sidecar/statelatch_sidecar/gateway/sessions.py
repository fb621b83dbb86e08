"""What the gateway keeps of a session, for only as long as a call or a listener needs it."""

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

import anyio
from anyio.lowlevel import checkpoint_if_cancelled
from mcp import types
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from statelatch import AsyncClient, AsyncSession, SidecarError
from statelatch_sidecar.gateway.toolbox import Offer, Toolbox

T = TypeVar("T")

_POLL_S = 1
# Well under the number of open lookups at which the sidecar answers BUSY.
_PARALLEL_CALLS = 64


class Identity(NamedTuple):
    session_id: str
    subject: str


class Session:
    def __init__(self, opener: Callable[[], Awaitable[AsyncSession]], toolbox: Toolbox) -> None:
        self.room = anyio.Semaphore(_PARALLEL_CALLS)
        # Calls are decided in the order of their arrival, and one with effects keeps the rest out.
        self.order = anyio.Lock()
        # Calls that arrive with no answer between them are one turn of the model.
        self.turn_id = uuid4().hex
        self.changes = InMemorySubscriptionBus()
        self.listen = ListenHandler(self.changes)
        self.watchers = 0
        self._opener, self._toolbox = opener, toolbox
        self._remote: AsyncSession | None = None
        self._listed: list[types.Tool] | None = None
        self._ever_listed = False

    async def remote(self) -> AsyncSession:
        """Opened on first use, so that a host can connect while the sidecar is down."""
        if self._remote is None:
            self._remote = await _cancellable(self._opener())
        return self._remote

    async def offer(self) -> Offer:
        prompt = await _cancellable((await self.remote()).prompt(tool_format="mcp"))
        actions = [types.Tool.model_validate(tool) for tool in json.loads(prompt.tools_json)]
        return Offer(actions, prompt.backend_actions, prompt.masked_actions)

    async def tools(self) -> list[types.Tool]:
        """The tools to list now. If they have changed, that is announced."""
        tools = self._toolbox.listing(await self.offer())
        changed = self._ever_listed and tools != self._listed
        self._listed, self._ever_listed = tools, True
        if changed:
            await self.changes.publish(ToolsListChanged())
        return tools

    def forget_tools(self) -> None:
        """A host did not get its list, so the next one is news whatever it holds."""
        self._listed, self._ever_listed = None, True

    async def announce(self) -> None:
        if self.watchers:
            with suppress(SidecarError):
                await self.tools()

    @contextmanager
    def watched(self) -> Iterator[None]:
        self.watchers += 1
        try:
            yield
        finally:
            self.watchers -= 1


class Sessions:
    def __init__(
        self, client: AsyncClient, toolbox: Toolbox, attributes: Mapping[str, str]
    ) -> None:
        self._client, self._toolbox, self._attributes = client, toolbox, attributes
        self._in_use: WeakValueDictionary[Identity, Session] = WeakValueDictionary()

    def __iter__(self) -> Iterator[Session]:
        return iter(list(self._in_use.values()))

    def get(self, identity: Identity) -> Session:
        if session := self._in_use.get(identity):
            return session
        session_id, subject = identity
        opener = partial(
            self._client.open_session, session_id, subject=subject, attributes=self._attributes
        )
        return self._in_use.setdefault(identity, Session(opener, self._toolbox))

    async def watch(self) -> None:
        """Find changes from outside. The agent's role has no stream, so this asks."""
        while True:
            await anyio.sleep(_POLL_S)
            await self._announce()

    async def _announce(self) -> None:
        """Apart from `watch`, whose loop variable would keep the last session alive."""
        for session in self:
            await session.announce()


async def _cancellable(call: Awaitable[T]) -> T:
    """gRPC swaps a cancellation for its own, which anyio would let end the whole connection."""
    try:
        return await call
    except anyio.get_cancelled_exc_class():
        await checkpoint_if_cancelled()
        raise
