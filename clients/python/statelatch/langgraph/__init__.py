"""Statelatch for LangChain's `create_agent`, and for a LangGraph graph with a `ToolNode`.

A model's calls are answered one for each step of the graph. They thus keep the model's order, and
LangGraph saves each result before the next call can interrupt or crash.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Any

try:
    from langchain.agents.middleware import (
        AgentMiddleware,
        ModelRequest,
        ModelResponse,
        hook_config,
    )
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import (
        AIMessage,
        BaseMessage,
        SystemMessage,
        ToolMessage,
        convert_to_messages,
    )
    from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
    from langchain_core.tools import BaseTool
    from langgraph.errors import GraphBubbleUp
    from langgraph.prebuilt import ToolNode
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command
except ModuleNotFoundError as error:
    from statelatch._errors import missing_extra

    raise missing_extra(__name__, "langgraph", error) from error

from statelatch import _offers as offers
from statelatch._async_client import AsyncClient
from statelatch._client import Client
from statelatch._defaults import ToolDefaults
from statelatch._dispatcher import Dispatcher, ModelCall, ToolReply
from statelatch._offers import Offer
from statelatch._session import AsyncSession, open_session
from statelatch._transport import run_blocking
from statelatch.langgraph import _interrupts as interrupts
from statelatch.langgraph import _messages as conversation
from statelatch.langgraph._checkpoints import wait_until_saved
from statelatch.langgraph._listing import Listing, is_strict, meant_params, schema_of
from statelatch.langgraph._tools import CallGuard, GrantRunner, is_within_tool

__all__ = ["StatelatchMiddleware"]

_Output = ToolMessage | Command[Any]


class StatelatchMiddleware(AgentMiddleware[Any, Any, Any]):
    """Guards an agent's tools. It does so from any place in `middleware`, and is best put first.

    Give it a `Client` for `invoke` and `stream`, or an `AsyncClient` for `ainvoke` and `astream`.
    A run's session is its `thread_id`. `unguarded` tools are always offered and never proposed.
    `user_messages` says whether what comes in the user's role is the user's own, and is sent to the
    sidecar. By default it is, unless another agent's tool has started this agent. `narrow` lists
    only the tools that are allowed now, and puts the prompt's context in the system message.
    """

    def __init__(
        self,
        client: Client | AsyncClient,
        *,
        unguarded: Collection[str] = (),
        user_messages: bool | None = None,
        narrow: bool = False,
    ) -> None:
        if not isinstance(client, Client | AsyncClient):
            raise TypeError(f"expected a Client or an AsyncClient, not a {type(client).__name__}")
        self._client, self._transport = client, client._transport
        self._unguarded = offers.tool_names(unguarded)
        self._user_messages, self._narrow = user_messages, narrow
        self._dispatcher = Dispatcher(control_flow=(GraphBubbleUp,))

    def bind(
        self, model: BaseChatModel, tools: Sequence[Any], **options: Any
    ) -> Runnable[Sequence[Any], BaseMessage]:
        """Return a guarded `model.bind_tools(tools, **options)`, for a graph of your own."""

        async def ask(given: Sequence[Any], call: Callable[[Any, list[Any]], Any]) -> BaseMessage:
            messages = convert_to_messages(given)
            if conversation.next_call(messages):
                raise ValueError("a call has no result yet; leave the tool node by `after_tools`")
            offer = await self._offer(messages)
            if offer.stop:
                return conversation.stopped(offer.stop)
            listing = Listing(offer, tools, self._unguarded, strict=is_strict(options))
            bind = partial(model.bind_tools, listing.tools) if listing.tools else model.bind
            bound = bind(**listing.options(options))
            first = messages[0] if messages and isinstance(messages[0], SystemMessage) else None
            rest, note = conversation.for_model(messages[bool(first) :], offer.note)
            shown = [*filter(None, [_with_context(first, offer)]), *rest]
            reply: BaseMessage = await self._transport.resolve(call(bound, shown))
            conversation.keep(reply, note, strict=is_strict(options))
            conversation.mark(reply, offer, messages)
            return reply

        def invoke(given: Sequence[Any], config: RunnableConfig) -> BaseMessage:
            self._need(Client)
            return run_blocking(ask(given, lambda bound, shown: bound.invoke(shown, config)))

        async def ainvoke(given: Sequence[Any], config: RunnableConfig) -> BaseMessage:
            self._need(AsyncClient)
            return await ask(given, lambda bound, shown: bound.ainvoke(shown, config))

        return RunnableLambda(invoke, ainvoke, name="statelatch")

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """Return a guarded `ToolNode(tools, **options)`, for a graph of your own."""
        wrap, awrap = self.wrap_tool_call, self.awrap_tool_call
        return ToolNode(tools, wrap_tool_call=wrap, awrap_tool_call=awrap, **options)

    @staticmethod
    def after_tools(then: str, *, tools: str = "tools") -> Callable[[Any], str]:
        """Return the edge from the tool node, which leads back until every call has a result."""
        return lambda state: tools if conversation.next_call(conversation.of(state)) else then

    @hook_config(can_jump_to=["tools"])
    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        messages = conversation.of(state)
        begun = messages and not isinstance(messages[-1], AIMessage)
        return {"jump_to": "tools"} if begun and conversation.next_call(messages) else None

    @hook_config(can_jump_to=["tools"])
    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        # `return_direct`, or a structured response, would end the run after a message's first call.
        ours = any(map(conversation.is_answer, conversation.of(state)[-1:]))
        return self.before_model(state, runtime) if ours else None

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        self._need(Client)
        return run_blocking(self._ask(request, handler))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        self._need(AsyncClient)
        return await self._ask(request, handler)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Output]
    ) -> _Output:
        self._need(Client)
        return run_blocking(self._act(request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Output]]
    ) -> _Output:
        self._need(AsyncClient)
        return await self._act(request, handler)

    def _need(self, kind: type) -> None:
        if not isinstance(self._client, kind):
            raise TypeError("`invoke` needs a middleware with a Client, `ainvoke` an AsyncClient")

    async def _session(self, config: RunnableConfig | None = None) -> AsyncSession:
        settings = ensure_config(config).get("configurable", {})
        session_id = settings.get("statelatch_session", settings.get("thread_id"))
        if session_id is None:
            raise ValueError('a run needs a session: pass {"configurable": {"thread_id": …}}')
        subject = settings.get("statelatch_subject", "")
        attributes = settings.get("statelatch_attributes")
        ask_user = self._client._ask_user
        return await open_session(self._transport, ask_user, str(session_id), subject, attributes)

    async def _offer(self, messages: Sequence[BaseMessage]) -> Offer:
        from_user = self._user_messages
        if from_user is None:
            from_user = not is_within_tool(ensure_config())
        said = conversation.from_user(messages) if from_user else []
        return await offers.offer(await self._session(), said, narrow=self._narrow)

    async def _ask(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> ModelResponse[Any]:
        messages = conversation.of(request.state)
        offer = await self._offer(messages)
        if offer.stop:
            return ModelResponse(result=[conversation.stopped(offer.stop)])
        strict = is_strict({"response_format": request.response_format, **request.model_settings})
        listing = Listing(offer, request.tools, self._unguarded, strict=strict)
        shown, note = conversation.for_model(request.messages, offer.note)
        guarded = request.override(
            messages=shown,
            tools=listing.tools,
            tool_choice=listing.choice(request.tool_choice),
            model_settings=listing.options(request.model_settings),
            system_message=_with_context(request.system_message, offer),
        )
        response: ModelResponse[Any] = await self._transport.resolve(handler(guarded))
        for reply in response.result:
            conversation.keep(reply, note, strict=strict)
            conversation.mark(reply, offer, messages, response.result)
        return response

    async def _act(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> _Output:
        asked = request.tool_call
        due = conversation.next_call(conversation.of(request.state))
        if due is None:
            raise ValueError(f"`{asked['name']}` is not an open call of the model's last message")
        if due.id != asked["id"]:
            return Command()
        name, config = asked["name"], request.runtime.config
        if due.is_finished or await self._is_unenforced(name, config):
            guard = CallGuard(self._transport, self._unguarded, partial(self._decide, due, config))
            output: _Output = await guard.run(request, handler)
        else:
            output = ToolMessage(offers.CUT_OFF, name=name, tool_call_id=due.id, status="error")
        if result := conversation.result_in(output, due.id):
            result.id = conversation.answer_id(due)
        return output

    async def _is_unenforced(self, tool: str, config: RunnableConfig) -> bool:
        """Return whether a tool is unguarded or in shadow mode."""
        if tool in self._unguarded:
            return True
        return (await offers.offer(await self._session(config), ())).leaves_unchanged(tool)

    async def _decide(
        self,
        due: conversation.OpenCall,
        config: RunnableConfig,
        action: str,
        params: dict[str, Any],
        tool: BaseTool | None,
        start: GrantRunner | None,
    ) -> ToolReply:
        await wait_until_saved(self._transport, config)
        session = await self._session(config)
        has_backend = due.backends.get(action)
        if has_backend is None:
            # The call was edited into an action that the model did not ask for.
            has_backend = action in (await session.prompt()).backend_actions
        if due.is_strict:
            params = meant_params(await offers.offer(session, ()), action, params, tool)
        call = ModelCall(due.origin, due.position, action, params, has_backend)
        runner = None
        if tool and start:
            defaults = ToolDefaults(session, action, schema_of(tool))
            call, runner = await call.with_defaults(defaults), partial(start, defaults)
        # The run may have been resumed with the user's answer, so they are not asked at first.
        answer = await self._dispatcher.answer(session._without_asking(), call, runner)
        if not answer.waits:
            interrupts.use_up_resume(answer.decision)
            return answer
        refusal = await interrupts.pass_on_resume(session, answer.decision)
        if answer.decision.awaits_user:
            answer = await self._dispatcher.answer(session, call, runner)
        if answer.waits:
            await interrupts.stop_for_review(session, answer.decision, refusal)
        return answer


def _with_context(system: SystemMessage | None, offer: Offer) -> SystemMessage | None:
    if not offer.context:
        return system
    return conversation.with_text(system, offer.context) if system else SystemMessage(offer.context)
