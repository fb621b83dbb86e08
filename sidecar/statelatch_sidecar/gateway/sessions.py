"""What the gateway keeps of a session, for only as long as a call or a listener needs it."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple
from uuid import uuid4
from weakref import WeakValueDictionary

import anyio
from mcp import types
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from statelatch import AsyncClient, AsyncSession, SidecarError
from statelatch.v1.session_pb2 import Session
from statelatch_sidecar.gateway.cancellation import cancellable
from statelatch_sidecar.gateway.offers import SessionOffer
from statelatch_sidecar.gateway.pinning import PinKeeper
from statelatch_sidecar.gateway.pool import UpstreamPool
from statelatch_sidecar.gateway.scheduling import CallQueue
from statelatch_sidecar.gateway.tool_registry import ToolRegistry

log = logging.getLogger("statelatch.gateway")

_POLL_S = 1
# A host kills a server that is slow to end.
_CLOSING_S = 2


class SessionIdentity(NamedTuple):
    """The session of a request, and its end user, if one is known."""

    session_id: str
    subject: str
    # The session was made for one connection, and no host can name it afterwards.
    transient: bool = False


class GatewaySession:
    """One session's servers, its queue of calls, and the listeners to its changes."""

    def __init__(
        self,
        opener: Callable[[], Awaitable[AsyncSession]],
        registry: ToolRegistry,
        pins: PinKeeper,
        *,
        narrow: bool,
    ) -> None:
        self.registry, self._pins, self.narrow = registry, pins, narrow
        self.queue = CallQueue()
        # Calls that arrive with no answer between them are one turn of the model.
        self.turn_id = uuid4().hex
        self.changes = InMemorySubscriptionBus()
        self.listen = ListenHandler(self.changes)
        for upstream in registry.upstreams:
            upstream.subscriptions.listeners.add(self.changes)
        self._watchers = 0
        # The reviews whose form the user is being shown: each wait, by the decision's id.
        self.forms: dict[str, anyio.CancelScope] = {}
        self._opener = opener
        self._remote: AsyncSession | None = None
        self._listed: list[types.Tool] | None = None
        self._ever_listed = False

    async def remote(self) -> AsyncSession:
        """Return the sidecar's session. It opens on first use, as the sidecar may be down."""
        if self._remote is None:
            self._remote = await cancellable(self._opener())
        return self._remote

    async def offer(self) -> SessionOffer:
        remote = await self.remote()
        prompt = await cancellable(remote.prompt(tool_format="mcp", all_tools=not self.narrow))
        pins = await self._pins.check(self.registry.upstreams, prompt.version)
        return SessionOffer(prompt, pins, narrow=self.narrow)

    async def tools(self) -> list[types.Tool]:
        """Return the tools to list now, and announce it if they have changed."""
        tools = self.registry.listing(await self.offer())
        changed = self._ever_listed and tools != self._listed
        self._listed, self._ever_listed = tools, True
        if changed:
            await self.changes.publish(ToolsListChanged())
        return tools

    def forget_tools(self) -> None:
        """Make the next list count as a change, since a host did not get the one it asked for."""
        self._listed, self._ever_listed = None, True

    async def announce(self) -> None:
        """Tell the listeners, if there are any, of a change in the tools."""
        if self._watchers:
            with suppress(SidecarError):
                await self.tools()

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Have `announce` look for changes during the block."""
        self._watchers += 1
        try:
            yield
        finally:
            self._watchers -= 1


class GatewaySessions:
    """The sessions that are in use. One that nothing refers to is forgotten."""

    def __init__(
        self,
        client: AsyncClient,
        pool: UpstreamPool,
        attributes: Mapping[str, str],
        *,
        narrow: bool,
    ) -> None:
        self.narrow = narrow
        self._client, self._pool, self._attributes = client, pool, attributes
        self.pins = PinKeeper(client)
        # The open sessions that no host can name, and those of them whose connection has ended.
        self._transient: dict[str, AsyncSession] = {}
        self._ended: list[AsyncSession] = []
        self._in_use: WeakValueDictionary[str, GatewaySession] = WeakValueDictionary()

    def __iter__(self) -> Iterator[GatewaySession]:
        return iter(list(self._in_use.values()))

    def get(self, identity: SessionIdentity) -> GatewaySession:
        session_id, subject = identity.session_id, identity.subject
        if session := self._in_use.get(session_id):
            return session
        # Without a subject, nothing says that two sessions belong to one person.
        registry = self._pool.registry_of(subject or session_id)
        session = GatewaySession(
            partial(self._open, identity), registry, self.pins, narrow=self.narrow
        )
        return self._in_use.setdefault(session_id, session)

    async def poll_changes(self) -> None:
        """Announce changes from outside and close ended sessions, until cancelled.

        It polls because the agent's role has no stream of changes.
        """
        while True:
            await anyio.sleep(_POLL_S)
            await self._announce()
            await self._close_ended()

    async def _announce(self) -> None:
        # In `poll_changes`, the loop variable would keep the last session alive.
        for session in self:
            await session.announce()

    def end(self, identity: SessionIdentity) -> None:
        """Have a session closed soon, if it was made for a connection that has now ended."""
        if remote := self._transient.pop(identity.session_id, None):
            self._ended.append(remote)

    async def close_transient(self) -> None:
        """Close every session that the gateway made for itself, as it stops."""
        self._ended += self._transient.values()
        self._transient.clear()
        with anyio.move_on_after(_CLOSING_S, shield=True):
            await self._close_ended()

    async def _open(self, identity: SessionIdentity) -> AsyncSession:
        remote = await self._client.open_session(
            identity.session_id, subject=identity.subject, attributes=self._attributes
        )
        if identity.transient:
            self._transient[identity.session_id] = remote
        return remote

    async def _close_ended(self) -> None:
        async with anyio.create_task_group() as tasks:
            for remote in list(self._ended):
                tasks.start_soon(self._close, remote)

    async def _close(self, remote: AsyncSession) -> None:
        """Close a session, unless a person has still to see its hold or answer its review."""
        try:
            session = await cancellable(remote.get())
            if session.HasField("hold") or await cancellable(self._has_review(session)):
                log.info("session %s stays open, as it waits for a person", remote.session_id)
            elif session.open_decision_ids:
                # A task goes on, and its end may hold the session.
                return
            else:
                await cancellable(remote.close())
        except SidecarError as error:
            if error.reason in ("UNREACHABLE", "OVERLOADED"):
                return
            log.warning("cannot close session %s: %s", remote.session_id, error)
        with suppress(ValueError):
            self._ended.remove(remote)

    async def _has_review(self, session: Session) -> bool:
        decisions = [await self._client.get_decision(each) for each in session.open_decision_ids]
        return any(each.verdict == "review" for each in decisions)
