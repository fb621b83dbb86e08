"""Pydantic AI tools that run only under a grant, one after another.

The guard is a toolset underneath every hook, so it decides on the arguments that would really run.
The framework validates nothing before it: the sidecar judges what the model sent, and the tool's
own validators get the grant's params.
"""

import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    ModelMessage,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextContent,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
    ToolReturnPart,
    ToolsetTool,
    UserError,
    WrapperToolset,
)
from pydantic_ai.models import StreamedResponse
from pydantic_core import from_json, to_jsonable_python

from statelatch._decisions import Grant
from statelatch._defaults import ToolDefaults
from statelatch._dispatcher import (
    Dispatcher,
    ModelCall,
    ToolError,
    ToolOutput,
    ToolReply,
    ToolStopped,
    digest,
)
from statelatch._errors import NoEffect, tool_refusal
from statelatch._offers import CUT_OFF
from statelatch._payloads import attachment_text
from statelatch._reviews import withdraw_if_open
from statelatch._session import AsyncSession
from statelatch.pydantic_ai import _messages as conversation
from statelatch.pydantic_ai._messages import Mark

CONTROL_FLOW = (CallDeferred,)
# The `type` in the metadata of a deferred call: it is under review, or comes after one that waits.
REVIEW, WAITING = "statelatch_review", "statelatch_waiting"
# These only reveal other tools, which are guarded.
_FRAMEWORK_KINDS = ("tool-search", "capability-load")
# The one argument of a call whose arguments are no JSON object.
_UNPARSED = "statelatch:unparsed"


class _Unvalidated:
    """Stands for a tool's validator, and takes any arguments."""

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input

    def validate_json(self, input: Any, **_: Any) -> Any:
        try:
            parsed = from_json(input)
        except (TypeError, ValueError):
            parsed = None
        return parsed if isinstance(parsed, dict) else {_UNPARSED: input}


@dataclass(kw_only=True)
class _GuardedTool(ToolsetTool[Any]):
    # None for an action with a backend, which needs no tool.
    own: ToolsetTool[Any] | None


@dataclass
class GuardedToolset(WrapperToolset[Any]):
    """An agent's tools behind their gate, and a tool for each action with a backend."""

    gate: "ToolGate"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = dict(await self.wrapped.get_tools(ctx))
        for name, tool in tools.items():
            if not (self.gate.exempts(tool.tool_def) or tool.tool_def.kind == "external"):
                tools[name] = self._guarded(tool.tool_def, tool)
        for action in self.gate.backend_actions:
            if action not in tools:
                tools[action] = self._guarded(ToolDefinition(name=action), None)
        self.gate.guarded = {name for name in tools if isinstance(tools[name], _GuardedTool)}
        return tools

    def _guarded(self, definition: ToolDefinition, own: ToolsetTool[Any] | None) -> _GuardedTool:
        return _GuardedTool(
            toolset=own.toolset if own else self,
            tool_def=replace(definition, sequential=True),
            max_retries=own.max_retries if own else 0,
            args_validator=_Unvalidated(),
            own=own,
        )

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not isinstance(tool, _GuardedTool):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        return await self.gate.call(name, tool_args, _OwnTool(self, name, tool.own, ctx))


@dataclass
class _OwnTool:
    """The host's own tool, for one call."""

    toolset: GuardedToolset
    name: str
    tool: ToolsetTool[Any] | None
    ctx: RunContext[Any]
    # The framework's exception with which the tool's run ended, if any.
    signal: ApprovalRequired | ModelRetry | None = None

    async def run(self, defaults: ToolDefaults, grant: Grant, *, approved: bool) -> ToolOutput:
        assert self.tool
        ctx = replace(self.ctx, tool_call_approved=approved)
        try:
            arguments = await self._validated(self.tool, grant, ctx)
            await defaults.require_granted(grant, _as_params(arguments, self.tool, grant, defaults))
            value = await self.toolset.wrapped.call_tool(self.name, arguments, ctx, self.tool)
        except ApprovalRequired as asking:
            # The framework will run the tool again from its start.
            self.signal = asking
            raise tool_refusal(self.name, "asks for an approval") from asking
        except ModelRetry as retry:
            self.signal = retry
            timed_out = isinstance(retry.__context__, TimeoutError)
            raise (ToolStopped if timed_out else ToolError)(retry.message) from retry
        except ToolFailed as failure:
            raise ToolError(failure.message) from failure
        if not isinstance(value, ToolReturn):
            value = ToolReturn(value)
        return ToolOutput(value, _result_text(value), _content_text(value))

    async def _validated(
        self, tool: ToolsetTool[Any], grant: Grant, ctx: RunContext[Any]
    ) -> dict[str, Any]:
        try:
            arguments: dict[str, Any] = tool.args_validator.validate_json(
                json.dumps(grant.params), context=ctx.validation_context
            )
            checked = tool.args_validator_func and tool.args_validator_func(ctx, **arguments)
            if inspect.isawaitable(checked):
                await checked
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors())
            raise tool_refusal(self.name, ". ".join(["refuses the params", *problems])) from error
        except (ModelRetry, ToolFailed) as error:
            raise NoEffect(error.message) from error
        return arguments


@dataclass
class _Wait:
    """A call of a message that has been deferred, and the later ones that were deferred with it."""

    origin: str
    position: int
    behind: set[int] = field(default_factory=set)


@dataclass
class ToolGate:
    """Decides on the calls of one run, and keeps them in the model's order across a review."""

    session: AsyncSession
    dispatcher: Dispatcher
    unguarded: frozenset[str]
    backend_actions: tuple[str, ...]
    # The tools of the present step that are behind this gate.
    guarded: set[str] = field(default_factory=set)
    # The model's latest reply in this run, if that was streamed.
    stream: StreamedResponse | None = None
    _wait: _Wait | None = None

    def exempts(self, tool: ToolDefinition) -> bool:
        return tool.name in self.unguarded or tool.tool_kind in _FRAMEWORK_KINDS

    async def withdraw_abandoned(self, messages: Sequence[ModelMessage]) -> None:
        """Withdraw the last reply's open reviews. Its calls are over, and others would be BUSY."""
        _, mark = conversation.last_reply(messages)
        for _, _, decision_id in mark["reviews"] if mark else ():
            await withdraw_if_open(self.session._transport, decision_id)

    async def call(self, action: str, arguments: dict[str, Any], own: _OwnTool) -> Any:
        """Answer a call in the framework's way: with a result, a failure, or by deferring it."""
        ctx = own.ctx
        reply, mark = self._reply_with_calls(ctx.messages)
        if not (conversation.is_finished(reply) or action in mark["unenforced"]):
            raise ToolFailed(CUT_OFF)
        call = _model_call(reply, mark, ctx.tool_call_id, action, arguments)
        if self._must_wait(call, reply, ctx):
            raise ApprovalRequired({"type": WAITING})
        self._wait = None
        for position, request_id, decision_id in mark["reviews"]:
            # The host has denied or edited that call, and its review would make this one BUSY.
            if position <= call.position and request_id not in _request_ids(call):
                await withdraw_if_open(self.session._transport, decision_id)

        # The host's approval may only have resumed a review. It reaches the tool if the framework
        # asked for it, or once the tool has asked, which ended the call's first grant as a failure.
        answer = await self._answer(call, own, approved=_asks_first(own.tool))
        if ctx.tool_call_approved and _has_failed_before(answer) and not call.has_backend:
            call = _second_attempt(call)
            answer = await self._answer(call, own, approved=True)

        if answer.waits or isinstance(own.signal, ApprovalRequired):
            self._wait = _Wait(mark["origin"], call.position)
        if answer.waits:
            mark["reviews"].append((call.position, call.request_id, answer.decision.decision_id))
        return _returned(answer, own.signal)

    def _reply_with_calls(self, history: Sequence[ModelMessage]) -> tuple[ModelResponse, Mark]:
        reply, mark = conversation.last_reply(history)
        if self.stream:
            # `run_stream` makes the calls beside its output before their reply is in the history.
            streamed = conversation.last_reply([self.stream.get()])
            reply, mark = (reply, mark) if streamed[1] == mark else streamed
        if reply is None or mark is None:
            advice = "keep the `metadata` of the messages in its history"
            raise UserError(f"this tool call is not from a guarded run; {advice}")
        return reply, mark

    async def _answer(self, call: ModelCall, own: _OwnTool, *, approved: bool) -> ToolReply:
        if own.tool is None:
            return await self.dispatcher.answer(self.session, call, None)
        defaults = ToolDefaults(self.session, call.action, own.tool.tool_def.parameters_json_schema)
        run = partial(own.run, defaults, approved=approved)
        return await self.dispatcher.answer(self.session, await call.with_defaults(defaults), run)

    def _must_wait(self, call: ModelCall, reply: ModelResponse, ctx: RunContext[Any]) -> bool:
        """Return whether an earlier call of the same message has been, or will be, deferred."""
        wait = self._wait
        if wait and wait.origin == call.origin and wait.position < call.position:
            # A call comes here again only when a handler has answered for the earlier one.
            is_new = call.position not in wait.behind
            wait.behind.add(call.position)
            return is_new
        # The framework leaves the tools that always ask to the end of their message.
        earlier = (ctx.tools.get(each.tool_name) for each in reply.tool_calls[: call.position])
        return not ctx.tool_call_approved and any(t and t.kind == "unapproved" for t in earlier)


def _model_call(
    reply: ModelResponse, mark: Mark, call_id: str | None, action: str, arguments: dict[str, Any]
) -> ModelCall:
    params = arguments[_UNPARSED] if arguments.keys() == {_UNPARSED} else arguments
    ids, origin = [call.tool_call_id for call in reply.tool_calls], mark["origin"]
    if call_id not in ids:
        # Another tool makes this call, as in code mode.
        ids, origin = [call_id or ""], digest(origin, call_id)
    has_backend = action in mark["backend_actions"]
    return ModelCall(
        origin, ids.index(call_id or ""), action, to_jsonable_python(params), has_backend
    )


def _as_params(
    arguments: dict[str, Any], tool: ToolsetTool[Any], grant: Grant, defaults: ToolDefaults
) -> object:
    """Return a tool's validated arguments in the form of its params."""
    # Where a function's only parameter is a model, its schema is that model's, with the title.
    is_one_model = len(arguments) == 1 and "title" in tool.tool_def.parameters_json_schema
    if is_one_model and arguments != grant.params:
        return next(iter(arguments.values()))
    return defaults.by_param_name(grant, arguments)


def _second_attempt(call: ModelCall) -> ModelCall:
    return replace(call, origin=digest(call.origin, "approved"))


def _request_ids(call: ModelCall) -> tuple[str, str]:
    return call.request_id, _second_attempt(call).request_id


def _asks_first(tool: ToolsetTool[Any] | None) -> bool:
    return tool is not None and tool.tool_def.kind == "unapproved"


def _has_failed_before(answer: ToolReply) -> bool:
    return answer.decision.duplicate and answer.decision.outcome == "failed"


def _result(value: ToolReturn[Any]) -> ToolReturnPart:
    return ToolReturnPart("", value.return_value)


def _result_text(value: ToolReturn[Any]) -> str:
    """Return a result for the sidecar. The framework's own text for None or `[]` is empty."""
    returned = value.return_value
    is_empty = returned is None or (isinstance(returned, list) and not returned)
    return json.dumps(returned) if is_empty else _result(value).model_response_str()


def _content_text(value: ToolReturn[Any]) -> str:
    """Return the text of the message that the framework sends the model after a result."""
    items = [value.content] if isinstance(value.content, str) else value.content or ()
    return "\n".join(map(_item_text, items))


def _item_text(item: object) -> str:
    if isinstance(item, BinaryContent):
        return attachment_text(item.data)
    if isinstance(item, TextContent):
        return item.content
    return item if isinstance(item, str) else ""


def _returned(answer: ToolReply, signal: ApprovalRequired | ModelRetry | None) -> Any:
    """Return a reply as a tool's result, or raise the exception that stands for it."""
    decision = answer.decision
    if answer.waits:
        review = {"decision_id": decision.decision_id, "awaits_user": decision.awaits_user}
        raise ApprovalRequired({"type": REVIEW, **review, "message": decision.message})
    if isinstance(signal, ApprovalRequired):
        raise signal
    if signal:
        raise ModelRetry(answer.message)
    if answer.output is None:
        if answer.succeeded:
            return answer.message
        # Unlike `ModelRetry`, this uses up none of the tool's retries. The policy counts denials.
        raise ToolFailed(answer.message)
    value: ToolReturn[Any] = answer.output.value
    if answer.masked_text is not None:
        return replace(value, return_value=answer.text, content=None)
    if answer.message:
        return replace(
            value, return_value=conversation.with_text(_result(value), answer.message, "\n")
        )
    return value
