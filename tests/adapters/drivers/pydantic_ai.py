"""The driver for Pydantic AI."""

import json

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from statelatch.pydantic_ai import StatelatchCapability, review_id
from tests.adapters.drivers.host import Host, Ran


def text_of(part):
    if isinstance(part, ToolReturnPart):
        return part.model_response_str(wrap_if_error=False)
    return getattr(part, "content", "")


class PydanticHost(Host):
    raises_tool_errors = True

    def connect(self, address, ask_user):
        super().connect(address, ask_user)
        self.history, self.agent_options, self.capabilities = b"[]", {}, []
        # Those of each request to the model.
        self.settings = []

    @property
    def seen(self):
        return [text_of(part) for message in self.messages for part in message.parts]

    def own_schema(self, function):
        return Tool(function).tool_def.parameters_json_schema

    def say(self, text, *steps, **options):
        return self.runner.run(self._run(steps, user_prompt=text, **options))

    def resume(self, *steps, answer=True, prompt=None):
        approvals = {call.tool_call_id: answer for call in self.requests.approvals}
        return self.answer(approvals, *steps, prompt=prompt)

    def answer(self, approvals, *steps, prompt=None):
        results = self.requests.build_results(approvals=approvals)
        return self.say(prompt, *steps, deferred_tool_results=results)

    def agent(self, steps):
        latch = StatelatchCapability(
            lambda ctx: self.client.open_session(ctx.conversation_id), **self.options
        )
        return Agent(
            self._model(list(steps)),
            tools=self.functions,
            capabilities=[latch, *self.capabilities],
            **{"output_type": [str, DeferredToolRequests], **self.agent_options},
        )

    def _model(self, steps):
        def next_step(messages, info):
            tools = {
                each.name: {
                    "description": each.description,
                    "parameters": each.parameters_json_schema,
                }
                for each in info.function_tools
            }
            self.asked.append((info.instructions, tools))
            self.settings.append(info.model_settings or {})
            self.messages = messages
            return steps.pop(0)

        async def reply(messages, info):
            step = next_step(messages, info)
            if isinstance(step, str):
                return ModelResponse([TextPart(step)])
            return ModelResponse([ToolCallPart(name, args, "1") for name, args in step])

        async def stream(messages, info):
            step = next_step(messages, info)
            if isinstance(step, str):
                yield step
                return
            for place, (name, args) in enumerate(step):
                yield {place: DeltaToolCall(name, json.dumps(args), tool_call_id="1")}

        return FunctionModel(reply, stream_function=stream)

    async def _run(self, steps, **options):
        """Each run has a new agent, and reads the history from its saved text."""
        agent, history = self.agent(steps), ModelMessagesTypeAdapter.validate_json(self.history)
        options |= {"message_history": history, "conversation_id": self.session_id}
        if "streamed" in self.kind:
            async with agent.run_stream(**options) as result:
                output = await result.get_output()
        else:
            result = await agent.run(**options)
            output = result.output
        self.history = result.all_messages_json()
        parts = [part for message in result.all_messages() for part in message.parts]
        results = [text_of(part) for part in parts if isinstance(part, ToolReturnPart)]
        if not isinstance(output, DeferredToolRequests):
            return Ran(output, results, None)
        self.requests = output
        return Ran(None, results, review_id(output))
