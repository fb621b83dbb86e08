"""The client for asyncio."""

from collections.abc import Awaitable, Mapping
from typing import Any, Self, TypeVar, overload

from statelatch import _execution as execution
from statelatch import _proposals as proposals
from statelatch import _reviews as reviews
from statelatch import _runner as runner
from statelatch._decisions import Decision
from statelatch._execution import Execution
from statelatch._runner import Result, Tool
from statelatch._session import AsyncSession, open_session
from statelatch._transport import AsyncTransport
from statelatch._user_reviews import AskUser, check_callback

T = TypeVar("T")


class AsyncClient:
    """A connection to a sidecar, for asyncio, on any event loop. The arguments are `Client`'s."""

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        timeout_s: float = 10,
        ask_user: AskUser | None = None,
    ) -> None:
        self._ask_user = check_callback(ask_user)
        self._transport = AsyncTransport(address, token, timeout_s)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Wait for the reports that are under way, and disconnect. Sessions stay open."""
        await self._transport.close()

    async def open_session(
        self, session_id: str, *, subject: str = "", attributes: Mapping[str, str] | None = None
    ) -> "AsyncSession":
        """Start a session, or take up the one that was opened with the same arguments."""
        return await open_session(self._transport, self._ask_user, session_id, subject, attributes)

    async def get_decision(self, decision_id: str) -> Decision:
        """Return a decision as it now stands, without its grant, which may have been run."""
        return await proposals.get_decision(self._transport, decision_id)

    @overload
    async def resume(
        self, decision_id: str, tool: Tool[Awaitable[T]], *, wait_s: float = 0
    ) -> Result[T]: ...
    @overload
    async def resume(self, decision_id: str, tool: Tool[T], *, wait_s: float = 0) -> Result[T]: ...
    async def resume(self, decision_id: str, tool: Tool[Any], *, wait_s: float = 0) -> Result[Any]:
        """Continue a `run` that ended in a review. Of several callers, only one runs its tool."""
        return await runner.resume(self._transport, decision_id, tool, wait_s, self._ask_user)

    async def resume_execution(self, decision_id: str, *, wait_s: float = 0) -> Execution:
        """Continue an `execute` that ended in a review. Every caller gets the same outcome."""
        return await execution.resume(self._transport, decision_id, wait_s, self._ask_user)

    async def withdraw(self, decision_id: str) -> Decision:
        """End a review, or an approval that nobody has claimed."""
        return await reviews.withdraw(self._transport, decision_id)
