"""Statelatch for Pydantic AI."""

import inspect
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

try:
    from pydantic_ai import DeferredToolRequests, RunContext
    from pydantic_ai._run_context import _TOOL_FUNCTION_RUN_CONTEXT
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
except ModuleNotFoundError as error:
    from statelatch._errors import missing_extra

    raise missing_extra(__name__, "pydantic-ai", error) from error

from statelatch import _offers as offers
from statelatch._dispatcher import Dispatcher, has_grant
from statelatch._session import AsyncSession, require_async
from statelatch.pydantic_ai._run import GuardedRun, SessionStopped
from statelatch.pydantic_ai._tools import CONTROL_FLOW, REVIEW, WAITING, ToolGate

__all__ = ["SessionStopped", "StatelatchCapability", "review_id", "waiting_calls"]

D = TypeVar("D")


class StatelatchCapability(AbstractCapability[D]):
    """Guards an agent's tools, from any place in its `capabilities`.

    `session` is a session of an `AsyncClient`, or a function of the `RunContext` that finds each
    run's. `unguarded` tools are always offered and never proposed. `user_messages` says whether the
    prompt is the user's own, and is sent to the sidecar. By default it is, unless a tool has
    started the run. With `narrow`, the model is shown only the tools that may run now.
    """

    def __init__(
        self,
        session: AsyncSession | Callable[[RunContext[D]], AsyncSession | Awaitable[AsyncSession]],
        *,
        unguarded: Collection[str] = (),
        user_messages: bool | None = None,
        narrow: bool = False,
    ) -> None:
        self._session = session if callable(session) else require_async(session)
        self._unguarded = offers.tool_names(unguarded)
        self._user_messages, self._narrow = user_messages, narrow
        self._dispatcher = Dispatcher(control_flow=CONTROL_FLOW)

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent's spec cannot hold a session."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[D]) -> AbstractCapability[D]:
        found = self._session(ctx) if callable(self._session) else self._session
        session = require_async(await found if inspect.isawaitable(found) else found)
        from_user = self._user_messages
        if from_user is None:
            from_user = not (has_grant() or _TOOL_FUNCTION_RUN_CONTEXT.get())
        backend_actions = tuple((await session.prompt()).backend_actions)
        gate = ToolGate(session, self._dispatcher, self._unguarded, backend_actions)
        return GuardedRun(gate, from_user=from_user, narrow=self._narrow)


def review_id(requests: DeferredToolRequests) -> str | None:
    """Return the id of the decision whose review has stopped a run, or None if none has."""
    found = (each for each in requests.metadata.values() if each.get("type") == REVIEW)
    return next((each["decision_id"] for each in found), None)


def waiting_calls(requests: DeferredToolRequests) -> dict[str, bool]:
    """Return the `approvals` that let the adapter's deferred calls go on. They approve no review.

    A call that waits for its tool's own approval is not among them.
    """
    metadata = requests.metadata.items()
    return {call_id: True for call_id, each in metadata if each.get("type") in (REVIEW, WAITING)}
