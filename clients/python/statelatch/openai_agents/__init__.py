"""Statelatch for the OpenAI Agents SDK."""

from collections.abc import Collection
from copy import copy
from typing import Any, TypeVar

try:
    from agents import (
        Agent,
        FunctionTool,
        Handoff,
        Model,
        ModelProvider,
        MultiProvider,
        RunContextWrapper,
        Tool,
        ToolApprovalItem,
        UserError,
    )
except ModuleNotFoundError as error:
    from statelatch._errors import missing_extra

    raise missing_extra(__name__, "openai-agents", error) from error

from statelatch import _offers as offers
from statelatch import _reviews as reviews
from statelatch._errors import NoEffect
from statelatch._proposals import get_decision
from statelatch._runner import NO_TOOL
from statelatch._session import AsyncSession, require_async
from statelatch._user_reviews import UserReview
from statelatch.openai_agents._model import GuardedModel, SessionStopped
from statelatch.openai_agents._tools import AgentPaused, ToolGate, mark_of

__all__ = ["AgentPaused", "SessionStopped", "guard", "review_id", "user_review"]

C = TypeVar("C")


async def guard(
    agent: Agent[C],
    session: AsyncSession,
    *,
    unguarded: Collection[str] = (),
    user_messages: bool | None = None,
    narrow: bool = False,
    wait_s: float = 0,
    model_provider: ModelProvider | None = None,
) -> Agent[C]:
    """Return a guarded copy of the agent and its handoffs, for one session and one run at a time.

    `unguarded` tools are always offered and never proposed. `user_messages` says whether the input
    is the user's own, and is sent to the sidecar. By default it is, unless the agent runs as
    another's tool. `narrow` lists only the tools that are allowed now, and puts the prompt's
    context in the instructions. `wait_s` is how long a resumed call waits for its reviewer.
    `model_provider` stands in for the `RunConfig`'s, to find a model by its name.
    """
    require_async(session)
    # The runner lists an agent's tools before its model is asked, and to load a saved state.
    backend_actions = tuple((await session.prompt()).backend_actions)
    names = offers.tool_names(unguarded)
    wait_s = reviews.check_wait(wait_s)
    gate = ToolGate(session, backend_actions, names, user_messages, narrow, wait_s)
    return _guarded(agent, gate, model_provider or MultiProvider(), {})


def review_id(interruption: ToolApprovalItem) -> str | None:
    """Return the id of the decision under review, or None for a tool's own approval."""
    mark = mark_of(interruption.raw_item) or {}
    return None if mark.get("answered") else mark.get("review")


async def user_review(session: AsyncSession, interruption: ToolApprovalItem) -> UserReview | None:
    """Return what to show the user, or None unless the interruption now waits for their answer."""
    decision_id = review_id(interruption)
    if decision_id and (await get_decision(session._transport, decision_id)).awaits_user:
        return await session.get_user_review(decision_id)
    return None


def _guarded(
    agent: Agent[Any], gate: ToolGate, provider: ModelProvider, copies: dict[int, Agent[Any]]
) -> Agent[Any]:
    if id(agent) in copies:
        return copies[id(agent)]
    if isinstance(agent.model, GuardedModel):
        raise ValueError(f"the agent `{agent.name}` is guarded already; pass the original")
    if agent.mcp_servers:
        advice = "put `statelatch gateway` in front of them, and use the agent as it is"
        raise ValueError(f"the MCP servers of `{agent.name}` cannot be guarded here; {advice}")

    def model() -> Model:
        return agent.model if isinstance(agent.model, Model) else provider.get_model(agent.model)

    own = {tool.name: tool for tool in agent.tools}
    bound = (_backend_tool(action) for action in gate.backend_actions if action not in own)
    tools = [_tool(tool, gate) for tool in (*agent.tools, *bound)]
    copies[id(agent)] = guarded = agent.clone(
        model=GuardedModel(model, gate, own), model_settings=agent.model_settings, tools=tools
    )
    guarded.handoffs = [
        _checked(each) if isinstance(each, Handoff) else _guarded(each, gate, provider, copies)
        for each in agent.handoffs
    ]
    return guarded


def _tool(tool: Tool, gate: ToolGate) -> Tool:
    if tool.name in gate.unguarded:
        return tool
    if not isinstance(tool, FunctionTool):
        advice = "remove it, or name it in `unguarded`"
        raise ValueError(f"`{tool.name}` is no function tool, so it cannot be guarded; {advice}")
    return gate.wrap(tool)


def _backend_tool(action: str) -> FunctionTool:
    async def invoke(context: Any, arguments: str) -> None:
        # There is a grant only if a reload has taken the action's backend away.
        raise NoEffect(NO_TOOL.format(action))

    return FunctionTool(action, "", {}, invoke, strict_json_schema=False)


def _checked(handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
    """Return a handoff that refuses an unguarded agent, which is hidden until it is used."""

    async def invoke(context: RunContextWrapper[Any], arguments: str) -> Any:
        agent = await handoff.on_invoke_handoff(context, arguments)
        if not isinstance(agent.model, GuardedModel):
            advice = "write `handoff(await guard(agent, session))`"
            raise UserError(f"the handoff leads to `{agent.name}`, which is not guarded; {advice}")
        return agent

    checked = copy(handoff)
    checked.on_invoke_handoff = invoke
    return checked
