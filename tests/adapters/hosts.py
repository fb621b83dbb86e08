"""One way to drive each framework, so that one test serves them all."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass

import grpc
import pytest
from agents import Agent, RunConfig, Runner, RunState, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command

from statelatch import AsyncClient, Client
from statelatch.langgraph import StatelatchMiddleware
from statelatch.openai_agents import guard, review_id

KINDS = ["middleware", "async middleware", "node", "async node", "agents", "streamed agents"]
HELLO = {"messages": [("user", "hello")]}


@dataclass
class Ran:
    text: str | None
    # Every tool result of the conversation, in order.
    results: list[str]
    review: str | None


class Script(BaseChatModel):
    """Answers with words, or with a list of `(name, args)`. Every call has the same id."""

    steps: list
    asked: list
    # The messages of the latest request, and the metadata of every reply.
    seen: Sequence = ()
    reply_metadata: dict | None = None

    @property
    def _llm_type(self):
        return "script"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_function(each) for each in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=()):
        system = messages[0].text if messages[0].type == "system" else None
        self.asked.append((system, {each["name"]: each for each in tools}))
        self.seen, step = messages, self.steps.pop(0)
        if isinstance(step, Exception):
            raise step
        if isinstance(step, str):
            reply = AIMessage(step)
        else:
            reply = AIMessage("", tool_calls=[{"name": n, "args": a, "id": "1"} for n, a in step])
        reply.response_metadata = dict(self.reply_metadata or {})
        return ChatResult(generations=[ChatGeneration(message=reply)])


def script(*steps, **reply_metadata):
    return Script(steps=list(steps), asked=[], reply_metadata=reply_metadata)


def langchain_tools(functions):
    return [tool(each, parse_docstring="Args:" in each.__doc__) for each in functions]


def own_graph(latch, model, tools, *, retry=None, **options):
    bound = latch.bind(model, tools)
    graph = StateGraph(MessagesState)
    ask = (lambda state: state["messages"]) | bound | (lambda reply: {"messages": [reply]})
    graph.add_node("model", ask, retry_policy=retry)
    graph.add_node("tools", latch.tool_node(tools, **options), retry_policy=retry)
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_conditional_edges("tools", latch.after_tools("model"))
    return graph


class GraphHost:
    def __init__(self, kind, runner, address, session_id, functions, ask_user=None, **options):
        self.kind, self.runner, self.functions, self.options = kind, runner, functions, options
        self.client = (AsyncClient if "async" in kind else Client)(address, ask_user=ask_user)
        self.config = {"configurable": {"thread_id": session_id}}
        self.model, self.saver = Script(steps=[], asked=[]), InMemorySaver()

    @property
    def asked(self):
        return self.model.asked

    @property
    def seen(self):
        """The conversation as the model last saw it."""
        return [message.text for message in self.model.seen if message.type != "system"]

    def close(self):
        if closing := self.client.close():
            self.runner.run(closing)

    def say(self, text, *steps):
        return self._run({"messages": [{"role": "user", "content": text}]}, steps)

    def resume(self, *steps):
        return self._run(Command(resume=True), steps)

    def _run(self, given, steps):
        """Each run has a new middleware, as after a restart."""
        self.model.steps[:] = steps
        latch = StatelatchMiddleware(self.client, **self.options)
        tools = langchain_tools(self.functions)
        if "middleware" in self.kind:
            graph = create_agent(self.model, tools, middleware=[latch], checkpointer=self.saver)
        else:
            graph = own_graph(latch, self.model, tools, handle_tool_errors=True).compile(self.saver)
        if "async" in self.kind:
            return ran(self.runner.run(graph.ainvoke(given, self.config)))
        return ran(graph.invoke(given, self.config))


def ran(state):
    results = [m.content for m in state["messages"] if isinstance(m, ToolMessage)]
    if "__interrupt__" in state:
        [interrupt] = state["__interrupt__"]
        return Ran(None, results, interrupt.value["decision_id"])
    return Ran(state["messages"][-1].content, results, None)


def agents_step(step):
    if isinstance(step, str):
        return [assistant_message(step)]
    return [function_call(name, args, call_id="1") for name, args in step]


class AgentsHost:
    def __init__(self, kind, runner, address, session_id, functions, ask_user=None, **options):
        self.kind, self.runner, self.options = kind, runner, options
        self.client = AsyncClient(address, ask_user=ask_user)
        self.session = runner.run(self.client.open_session(session_id))
        self.tools = [function_tool(each) if callable(each) else each for each in functions]
        self.asked, self.history, self.agent_options = [], [], {}

    @property
    def seen(self):
        contents = [
            item.get("content", item.get("output", "")) for item in self.model.calls[-1].input
        ]
        return [each if isinstance(each, str) else each[0]["text"] for each in contents]

    def close(self):
        self.runner.run(self.client.close())

    def say(self, text, *steps):
        given = [*self.history, {"role": "user", "content": text}]
        return self.runner.run(self._run(self._agent(steps), given))

    def resume(self, *steps, approve=True, always=False):
        """From the saved text of the state, with a new agent, as after a restart."""
        agent = self._agent(steps)
        state = self.runner.run(RunState.from_string(agent, self.saved))
        for interruption in state.get_interruptions():
            (state.approve if approve else state.reject)(interruption, always)
        return self.runner.run(self._run(agent, state))

    def _agent(self, steps):
        self.model = ScriptedModel([agents_step(step) for step in steps])
        agent = Agent("clerk", model=self.model, tools=self.tools, **self.agent_options)
        return self.runner.run(guard(agent, self.session, **self.options))

    async def _run(self, agent, given):
        config = RunConfig(tracing_disabled=True)
        if "streamed" in self.kind:
            result = Runner.run_streamed(agent, given, run_config=config)
            async for _ in result.stream_events():
                await asyncio.sleep(0)
        else:
            result = await Runner.run(agent, given, run_config=config)
        for call in self.model.calls:
            shown = {
                each.name: {"description": each.description, "parameters": each.params_json_schema}
                for each in call.tools
            }
            self.asked.append((call.system_instructions, shown))
        self.history = json.loads(json.dumps(result.to_input_list()))
        results = [item["output"] for item in self.history if "output" in item]
        if not result.interruptions:
            return Ran(result.final_output, results, None)
        [interruption] = result.interruptions
        self.saved = result.to_state().to_string()
        return Ran(None, results, review_id(interruption))


class Stall:
    """Cancels a run in its first tool, or while the reply with its first grant is on its way."""

    def __init__(self, client, during, folder):
        self.runs, self._run, send = 0, None, client._transport._send

        async def stalling(method, request, **options):
            reply = await send(method, request, **options)
            if method == during and reply.decision.HasField("grant") and self._run.cancel():
                # A real call that never ends, since gRPC raises a `CancelledError` of its own.
                async with grpc.aio.insecure_channel(f"unix:{folder}/nobody") as channel:
                    await channel.unary_unary("/never/Ends")(b"", wait_for_ready=True)
            return reply

        async def unlock() -> str:
            """Open the till."""
            self.runs += 1
            self._run.cancel()
            await asyncio.Future()

        client._transport._send, self.unlock = stalling, unlock

    async def cancel(self, run):
        self._run = asyncio.create_task(run)
        with pytest.raises(asyncio.CancelledError):
            await self._run
