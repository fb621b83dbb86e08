"""The driver for LangChain's `create_agent`, and for a LangGraph graph of one's own."""

import inspect
from collections.abc import Sequence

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
from tests.adapters.drivers.host import Host, Ran

HELLO = {"messages": [("user", "hello")]}
_first_tools = {}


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
    """A tool's schema is costly to make, so the closures of one function share it."""
    tools = []
    for each in functions:
        key = each.__code__, each.__name__
        if key not in _first_tools:
            _first_tools[key] = tool(each, parse_docstring="Args:" in each.__doc__)
        body = "coroutine" if inspect.iscoroutinefunction(each) else "func"
        tools.append(_first_tools[key].model_copy(update={body: each}))
    return tools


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


class GraphHost(Host):
    def connect(self, address, ask_user):
        self.client = (AsyncClient if "async" in self.kind else Client)(address, ask_user=ask_user)
        self.config = {"configurable": {"thread_id": self.session_id}}
        self.model, self.saver = script(), InMemorySaver()
        self.asked = self.model.asked

    @property
    def raises_tool_errors(self):
        return "middleware" in self.kind

    @property
    def seen(self):
        return [message.text for message in self.model.seen if message.type != "system"]

    def own_schema(self, function):
        return convert_to_openai_function(*langchain_tools([function]))["parameters"]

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
