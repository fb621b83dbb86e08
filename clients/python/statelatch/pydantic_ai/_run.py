"""The hooks of one guarded run: what its model is shown, and when the model is not called."""

from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    AgentRunError,
    InstructionPart,
    ModelResponse,
    RunContext,
    TextPart,
    ToolDefinition,
    UserError,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapModelRequestHandler,
)
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from statelatch import _offers as offers
from statelatch._offers import Offer, RunStop
from statelatch.pydantic_ai import _messages as conversation
from statelatch.pydantic_ai._tools import GuardedToolset, ToolGate


class SessionStopped(offers.Stopped, AgentRunError):
    """The model was not called, and the agent's `output_type` has no room to say so."""


class GuardedRun(AbstractCapability[Any]):
    """The capability as one run has it. It is innermost, so it sees the others' changes."""

    def __init__(self, gate: ToolGate, *, from_user: bool, narrow: bool) -> None:
        self._gate, self._narrow = gate, narrow
        # Only a run's first request has the user's words. Tools can add their own in that role.
        self._expects_user = from_user
        # Those of the request that is under way.
        self._offer = Offer()
        self._metadata: dict[str, Any] = {}

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return GuardedToolset(toolset, self._gate)

    def get_wrapper_model(self, model: Model) -> Model:
        return _WatchedModel(model, self._mark_stream)

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        messages = request_context.messages
        await self._gate.withdraw_abandoned(messages)
        said = conversation.from_user(messages, ctx.prompt) if self._expects_user else []
        self._offer = await offers.offer(self._gate.session, said, narrow=self._narrow)
        self._expects_user, self._gate.stream = False, None
        if self._offer.stop:
            return _stopped(self._offer.stop, request_context.model_request_parameters)
        return await handler(request_context)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        offer, parameters = self._offer, request_context.model_request_parameters
        self._refuse_unguardable(parameters)
        messages, note = conversation.shown(request_context.messages, offer.note)
        self._metadata = conversation.reply_metadata(offer, self._gate.guarded, note)
        listed = [shown for each in parameters.function_tools if (shown := self._shown(each))]
        settings = request_context.model_settings
        if settings and self._is_hopeless(settings.get("tool_choice"), parameters):
            settings = settings | {"tool_choice": None}
        parameters = replace(parameters, function_tools=listed)
        if offer.context:
            context = InstructionPart(offer.context, dynamic=True)
            parameters.instruction_parts = [*(parameters.instruction_parts or ()), context]
        return replace(
            request_context,
            messages=messages,
            model_settings=settings,
            model_request_parameters=parameters,
        )

    async def after_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: ModelResponse,
    ) -> ModelResponse:
        conversation.replace_repeated_ids(response, request_context.messages)
        response.metadata = (response.metadata or {}) | self._metadata
        return response

    def _mark_stream(self, stream: StreamedResponse) -> None:
        """Put the reply's metadata on its stream, for the reply that `run_stream` builds itself."""
        stream.metadata = (stream.metadata or {}) | self._metadata
        self._gate.stream = stream

    def _refuse_unguardable(self, parameters: ModelRequestParameters) -> None:
        """Refuse the tools that a vendor or the host runs, and those added above the guard."""
        functions = (each for each in parameters.function_tools if not self._gate.exempts(each))
        names = [each.name for each in functions if each.name not in self._gate.guarded]
        names += [each.kind for each in parameters.native_tools if each.kind != "tool_search"]
        for name in names:
            if not (name in self._gate.unguarded or self._offer.leaves_unchanged(name)):
                advice = "remove it, or name it in `unguarded`"
                raise UserError(f"`{name}` is not run by a toolset that can be guarded; {advice}")

    def _shown(self, tool: ToolDefinition) -> ToolDefinition | None:
        if self._gate.exempts(tool) or self._offer.leaves_unchanged(tool.name):
            return tool
        if tool.name not in self._offer.functions:
            return None
        own = tool.parameters_json_schema
        text, schema = self._offer.describe(tool.name, tool.description or "", own)
        # Strict mode would make every optional param required.
        return replace(tool, description=text, parameters_json_schema=schema, strict=False)

    def _is_hopeless(self, tool_choice: object, parameters: ModelRequestParameters) -> bool:
        tools = [*parameters.function_tools, *parameters.output_tools]
        closed = {name for name in self._gate.guarded if not self._offer.allows(name)}
        usable = {each.name for each in tools} - closed
        if isinstance(tool_choice, list):
            return not usable.intersection(tool_choice)
        return tool_choice == "required" and offers.is_hopeless(tool_choice, usable, closed)


class _WatchedModel(WrapperModel):
    """A model that hands each of its streams to a function, as the stream opens."""

    def __init__(self, wrapped: Model, on_stream: Callable[[StreamedResponse], None]) -> None:
        super().__init__(wrapped)
        self._on_stream = on_stream

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamedResponse]:
        async with self.wrapped.request_stream(*args, **kwargs) as stream:
            self._on_stream(stream)
            yield stream


def _stopped(stop: RunStop, parameters: ModelRequestParameters) -> ModelResponse:
    """Return the reply that is said in the model's place."""
    if not parameters.allow_text_output or parameters.output_object:
        raise SessionStopped(stop)
    return ModelResponse([TextPart(offers.STOP_TEXTS[stop])], metadata={offers.STOP_KEY: stop})
