"""Guarding one LangChain tool call at the last moment, underneath every middleware.

A later middleware may edit a call, send it to another tool, retry it or answer it. So nothing is
proposed until `ToolNode` invokes the tool, and the request that goes down the chain only ever holds
a `_GuardedTool`, which decides on the call that it is really given.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt.tool_node import ToolCallRequest, _get_all_injected_args
from pydantic import ValidationError

from statelatch._decisions import Grant, join_lines
from statelatch._defaults import ToolDefaults
from statelatch._dispatcher import (
    ToolError,
    ToolOutput,
    ToolReply,
    has_grant,
    unknown_outcome,
)
from statelatch._errors import NoEffect, invalid_params
from statelatch._transport import BlockingTransport, Transport, run_blocking
from statelatch.langgraph import _messages as messages
from statelatch.langgraph._returns import Returns

GrantRunner: TypeAlias = Callable[[ToolDefaults, Grant], Awaitable[ToolOutput]]
# Proposes an action with its params. If it has a tool, the runner starts that on a grant.
Decide: TypeAlias = Callable[
    [str, dict[str, Any], BaseTool | None, GrantRunner | None], Awaitable[ToolReply]
]

# The guard that let the present tool start, and that tool's name.
_running: ContextVar[tuple["CallGuard", str] | None] = ContextVar("statelatch_tool", default=None)


def is_within_tool(config: RunnableConfig) -> bool:
    """Return whether the present graph was started by another agent's tool."""
    *outer, _ = config.get("configurable", {}).get("checkpoint_ns", "").split("|")
    return has_grant() or bool(_running.get()) or any(n.startswith("tools:") for n in outer)


class CallGuard:
    """Takes one call of a model's message through the later middleware to its tool."""

    def __init__(self, transport: Transport, unguarded: frozenset[str], decide: Decide) -> None:
        self._transport, self._unguarded, self._decide = transport, unguarded, decide
        # A review's interrupt or a failure to reach the sidecar, which no middleware may swallow.
        self._stop: Exception | None = None
        # The grant whose tool raised an exception, so that its outcome is unknown.
        self._failed: Grant | None = None

    async def run(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """Pass the request to the next handler, and return the output for the graph."""
        guarded = _GuardedRequest(
            request.tool_call, request.tool, request.state, request.runtime, self
        )
        # `ToolNode` invokes the tool with this very dict.
        config = request.runtime.config
        callbacks = config["callbacks"]
        assert isinstance(callbacks, BaseCallbackManager)
        config["callbacks"] = watching = callbacks.copy()
        watching.add_handler(_UngrantedStart(self, self._unguarded), inherit=False)
        try:
            output = await self._transport.resolve(handler(guarded))
        finally:
            config["callbacks"] = callbacks
        if self._stop:
            raise self._stop
        if self._failed and (result := messages.result_in(output, request.tool_call["id"])):
            messages.add_text(result, unknown_outcome(self._failed))
        return output

    async def invoke(
        self, tool: BaseTool | None, call: ToolCall, config: RunnableConfig | None
    ) -> Any:
        """Decide on the call that is about to run, and run it if it is granted."""
        if tool and (tool.name in self._unguarded or _running.get() == (self, tool.name)):
            # The second case is a middleware's wrapper around the tool, which has the grant.
            return await self._start(tool, call, config)
        if not (isinstance(call, dict) and call.get("type") == "tool_call"):
            raise TypeError("a middleware must run a guarded tool by calling its `handler`")
        injected = _injected_names(tool) if tool else set()
        params = {name: value for name, value in call["args"].items() if name not in injected}
        given = {name: value for name, value in call["args"].items() if name in injected}
        runner = partial(self._run_granted, tool, {**call, "args": given}, config) if tool else None
        self._stop = self._failed = None
        try:
            reply = await self._decide(tool.name if tool else call["name"], params, tool, runner)
        except Exception as error:
            if self._failed is None:
                self._stop = error
            raise
        return _output(reply, call)

    async def _run_granted(
        self,
        tool: BaseTool,
        injected: ToolCall,
        config: RunnableConfig | None,
        defaults: ToolDefaults,
        grant: Grant,
    ) -> ToolOutput:
        call: ToolCall = {**injected, "args": {**deepcopy(grant.params), **injected["args"]}}
        try:
            # Later, an error of the arguments would look the same as one from the tool's body.
            _, built = tool._to_args_and_kwargs(dict(call["args"]), call["id"])
        except ValidationError as error:
            raise invalid_params(tool.name, error.errors()) from error
        arguments = {name: value for name, value in built.items() if name not in injected["args"]}
        await defaults.require_granted(grant, defaults.by_param_name(grant, arguments))
        returns = Returns(tool)
        try:
            output = await self._start(returns.tool, call, config)
        except NoEffect:
            raise
        except Exception:
            self._failed = grant
            raise
        result = messages.result_in(output, call["id"])
        if result and result.status == "error":
            raise ToolError(messages.result_text(result))
        text = messages.result_text(result)
        other_text = messages.other_text(output, call["id"]) if grant.screened else ""
        if as_json := returns.json_for(text):
            text, other_text = as_json, join_lines(text, other_text)
        return ToolOutput(output, text, other_text)

    async def _start(self, tool: BaseTool, call: ToolCall, config: RunnableConfig | None) -> Any:
        token = _running.set((self, tool.name))
        try:
            if isinstance(self._transport, BlockingTransport):
                return tool.invoke(call, config)
            return await tool.ainvoke(call, config)
        finally:
            _running.reset(token)


@dataclass
class _GuardedRequest(ToolCallRequest):
    """A request whose tool is guarded. `override` copies its class, so another tool is too."""

    guard: CallGuard

    def __post_init__(self) -> None:
        if not isinstance(self.tool, _GuardedTool):
            guarded = _GuardedTool(self.tool, self.tool_call["name"], self.guard)
            object.__setattr__(self, "tool", guarded)


class _GuardedTool:
    """A proxy for a tool, which goes through its guard when it is invoked.

    An action with a backend needs no tool, so there is a proxy even where the agent has none.
    """

    def __init__(self, tool: BaseTool | None, name: str, guard: CallGuard) -> None:
        self._tool, self._guard = tool, guard
        self._shown = tool or StructuredTool(name=name, args_schema={"type": "object"})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._shown, name)

    def model_copy(self, **options: Any) -> "_GuardedTool":
        copied = self._tool and self._tool.model_copy(**options)
        return _GuardedTool(copied, self._shown.name, self._guard)

    def invoke(self, call: ToolCall, config: RunnableConfig | None = None) -> Any:
        return run_blocking(self._guard.invoke(self._tool, call, config))

    async def ainvoke(self, call: ToolCall, config: RunnableConfig | None = None) -> Any:
        return await self._guard.invoke(self._tool, call, config)


class _UngrantedStart(BaseCallbackHandler):
    """Stops a tool that reaches `ToolNode` in a request that a middleware built from scratch."""

    raise_error = run_inline = True

    def __init__(self, guard: CallGuard, unguarded: frozenset[str]) -> None:
        self._guard, self._unguarded = guard, unguarded

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **__: Any) -> None:
        name, running = serialized["name"], _running.get()
        if name not in self._unguarded and not (running and running[0] is self._guard):
            advice = "a middleware must change a call with `request.override`"
            raise PermissionError(f"`{name}` did not run, because it has no grant; {advice}")


def _injected_names(tool: BaseTool) -> set[str]:
    """Return the arguments that `ToolNode` supplies. They are the host's, and are not proposed."""
    injected = _get_all_injected_args(tool)
    named = filter(None, (injected.store, injected.runtime))
    return {*injected.all_injected_keys, *injected.state, *named}


def _output(reply: ToolReply, call: ToolCall) -> Any:
    """Return a reply as a tool's output."""
    if reply.output is None:
        status = "success" if reply.succeeded else "error"
        return ToolMessage(reply.message, name=call["name"], tool_call_id=call["id"], status=status)
    # The dispatcher keeps the original, and later middleware may change what it is given.
    output = messages.copied(reply.output.value, call["id"], reply.masked_text)
    result = messages.result_in(output, call["id"])
    if result is None and reply.masked_text is not None:
        output = result = ToolMessage(reply.masked_text, name=call["name"], tool_call_id=call["id"])
    if result and reply.message:
        messages.add_text(result, reply.message)
    return output
