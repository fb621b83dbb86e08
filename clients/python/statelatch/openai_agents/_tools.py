"""Function tools of the OpenAI Agents SDK that run only under a grant, one after another."""

import asyncio
import inspect
import json
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from agents import (
    AgentsException,
    FunctionTool,
    ModelBehaviorError,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolOutputText,
    UserError,
)
from agents.agent_tool_state import (
    drop_agent_tool_run_result,
    get_agent_tool_state_scope,
    peek_agent_tool_run_result,
)
from agents.function_schema import function_schema
from agents.tool import (
    default_tool_timeout_error_message,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval
from openai.types.responses import ResponseFunctionToolCall
from pydantic import BaseModel, ValidationError

from statelatch import _dispatcher as dispatcher
from statelatch import _payloads as payloads
from statelatch import _user_reviews as user_reviews
from statelatch._decisions import Decision, Grant, join_lines
from statelatch._defaults import ToolDefaults
from statelatch._dispatcher import ModelCall, ToolError, ToolOutput, ToolReply, ToolStopped
from statelatch._errors import NoEffect, invalid_params, tool_refusal
from statelatch._offers import CUT_OFF
from statelatch._proposals import get_decision
from statelatch._reviews import withdraw, withdraw_if_open
from statelatch._session import AsyncSession

_SKIPPED = "This call was not made, because an earlier one had to wait for a person. Make it again."
_UNAPPROVED = "`{}` did not run: it needs {}'s approval, and has none."


class AgentPaused(AgentsException):
    """An approved call cannot run while the agent is paused. Its approval is kept.

    Once the agent is resumed, resume the run again. The SDK runs a `RunState` only once, so make
    a new one from the interrupted result or its saved text.
    """

    def __init__(self, decision_id: str) -> None:
        advice = "when that ends, resume the run again with a new `RunState`"
        super().__init__(f"the agent is paused, so the approval {decision_id} is kept; {advice}")
        self.decision_id = decision_id


def mark_of(item: Any) -> dict[str, Any] | None:
    """Return what the guarded model noted on a call, and later the id of the call's `review`."""
    data = (item if isinstance(item, Mapping) else item.model_extra or {}).get("provider_data")
    return data.get("statelatch") if isinstance(data, Mapping) else None


@dataclass
class ToolGate:
    """Wraps the tools of one session's agents, and keeps their calls in the model's order."""

    session: AsyncSession
    backend_actions: tuple[str, ...]
    unguarded: frozenset[str]
    user_messages: bool | None
    narrow: bool
    wait_s: float
    # Stands for the user's messages until a model has answered them, so a retry is a duplicate.
    input_id: str = field(default_factory=payloads.new_id)

    def __post_init__(self) -> None:
        self._dispatcher = dispatcher.Dispatcher()
        self.begin(())

    def begin(self, calls: Sequence[ResponseFunctionToolCall]) -> None:
        """Start on the calls of a model's new message."""
        self._unasked = {call.call_id: call for call in calls}
        self._line: list[asyncio.Task[Any]] = []
        self._interrupted = False
        self._skipped: set[str] = set()
        self._granted: dict[str, Decision] = {}
        # By call id, for the calls whose tool has started with params that a person changed.
        self._edit_notes: dict[str, str] = {}

    def wrap(self, tool: FunctionTool) -> FunctionTool:
        """Return a copy of the tool that runs only under a grant."""
        # Left alone, the tool would turn its exceptions into text that reads as a result.
        raising = set_function_tool_failure_error_function(copy(tool), None)
        params_model = cache(partial(_params_model, tool))

        async def run(
            context: ToolContext[Any], defaults: ToolDefaults, grant: Grant
        ) -> ToolOutput:
            await defaults.require_granted(grant, _arguments(params_model(), grant))
            self._edit_notes[context.tool_call_id] = grant.edit_note
            return await _run(tool, raising, context, grant)

        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            # These are the tool and the arguments that are about to run, whoever has edited them.
            call, defaults = await self._model_call(context.tool_call, tool, arguments)
            answer = await self._answer(
                call, _mark(context.tool_call), partial(run, context, defaults)
            )
            if answer.output is None:
                return answer.message
            if answer.masked_text is not None:
                return join_lines(answer.masked_text, answer.message)
            if answer.message or tool.output_json_schema:
                return join_lines(answer.output.text, answer.message)
            return answer.output.value

        in_line: ToolInputGuardrail[Any] = ToolInputGuardrail(self._admit, name="statelatch")
        # A denial is text, whatever the tool's own output would be.
        return replace(
            tool,
            on_invoke_tool=invoke,
            needs_approval=partial(self._needs_approval, tool),
            timeout_error_function=partial(self._timed_out, tool),
            tool_input_guardrails=[in_line, *(tool.tool_input_guardrails or ())],
            output_json_schema=None,
            _output_type_adapter=None,
        )

    async def _timed_out(self, tool: FunctionTool, context: Any, error: Exception) -> Any:
        """Return the tool's own words on a timeout, followed by a person's edit."""
        if tool.timeout_error_function is None:
            seconds = tool.timeout_seconds or 0
            said = default_tool_timeout_error_message(tool_name=tool.name, timeout_seconds=seconds)
        else:
            returned = tool.timeout_error_function(context, error)
            said = await returned if inspect.isawaitable(returned) else returned
        note = self._edit_notes.get(context.tool_call_id)
        return f"{said}\n{note}" if note else said

    async def _wait_in_line(self) -> None:
        """Wait for the earlier calls. The runner starts a task for each, in the model's order."""
        task = asyncio.current_task()
        assert task
        if task not in self._line:
            earlier = [other for other in self._line if not other.done()]
            self._line.append(task)
            if earlier:
                await asyncio.wait(earlier)

    async def _admit(self, data: Any) -> ToolGuardrailFunctionOutput:
        """Keep a call in line or skip it. An approved call never reaches `_needs_approval`."""
        call_id = data.context.tool_call_id
        if _is_cut_off(data.context.tool_call):
            return ToolGuardrailFunctionOutput.reject_content(CUT_OFF)
        await self._wait_in_line()
        if self._unasked.pop(call_id, None) and self._interrupted:
            self._skipped.add(call_id)
        if call_id in self._skipped:
            return ToolGuardrailFunctionOutput.reject_content(_SKIPPED)
        return ToolGuardrailFunctionOutput.allow()

    async def _needs_approval(
        self, tool: FunctionTool, context: RunContextWrapper[Any], params: Any, call_id: str
    ) -> bool:
        """Return whether the call waits for a person. Only here can it interrupt the run."""
        if asked := self._unasked.pop(call_id, None):
            if _is_cut_off(asked):
                return False
            await self._wait_in_line()
            if self._interrupted:
                self._skipped.add(call_id)
                return False
        own = await evaluate_function_tool_approval(tool, context, json.dumps(params), call_id)
        waits = (
            asked is not None and await self._open_review(tool, asked)
        ) or own.outcome != "invoke"
        self._interrupted |= waits
        return waits

    async def _open_review(self, tool: FunctionTool, asked: ResponseFunctionToolCall) -> bool:
        """Open a review if the call needs one, and return whether the run must stop for it.

        A tool's own guardrails and approval could still leave a grant unused. So a trial comes
        first, and the user's approval is not claimed here.
        """
        call, _ = await self._model_call(asked, tool, asked.arguments)
        session = self.session._without_asking()
        trial = await session.propose(call.action, call.proposed, validate_only=True)
        if trial.verdict != "review":
            return False
        if call.has_backend:
            done = await session.execute(call.action, call.proposed, **call.options())
            decision = done.decision
        else:
            decision = await session.propose(call.action, call.proposed, **call.options())
        if decision.grant:
            # The facts have changed since the trial.
            self._granted[call.request_id] = decision
        if decision.verdict != "review":
            return False
        _mark(asked).update(review=decision.decision_id, reviewed_request=call.request_id)
        if decision.awaits_user and await self._ends_with_user(decision.decision_id):
            _mark(asked).update(answered=True)
            return False
        return True

    async def _ends_with_user(self, decision_id: str) -> bool:
        """Ask the user if the client can, and return whether the call has no more to wait for."""
        session = self.session
        if session._ask_user is None:
            return False
        review = await session.get_user_review(decision_id)
        await user_reviews.ask(session._transport, review, session._ask_user)
        decision = await get_decision(session._transport, decision_id)
        # During a pause the run stops here, while it can still be saved.
        can_run = decision.approved and decision.reason != "AGENT_PAUSED"
        return can_run or decision.verdict != "review"

    async def _model_call(
        self, asked: ResponseFunctionToolCall | None, tool: FunctionTool, arguments: str
    ) -> tuple[ModelCall, ToolDefaults]:
        mark, action = _mark(asked), tool.name
        # Arguments that are no JSON object were put aside, with `{}` in their place.
        params = mark.get("arguments", arguments) if arguments == "{}" else arguments
        redirected = mark.get("action", action) != action
        has_backend = action in self.backend_actions if redirected else mark["has_backend"]
        call = ModelCall(mark["origin"], mark["position"], action, params, has_backend)
        defaults = ToolDefaults(self.session, action, tool.params_json_schema)
        return await call.with_defaults(defaults), defaults

    async def _answer(
        self, call: ModelCall, mark: Mapping[str, Any], tool: dispatcher.ToolRunner
    ) -> ToolReply:
        if mark.get("reviewed_request", call.request_id) != call.request_id:
            # The call was edited while it waited. Its old review would make the new call BUSY.
            await withdraw_if_open(self.session._transport, mark["review"])
        if granted := self._granted.pop(call.request_id, None):
            return await self._dispatcher.settle(self.session, granted, tool)
        answer = await self._dispatcher.answer(self.session, call, tool, self.wait_s)
        if not answer.waits:
            return answer
        # A call cannot interrupt the run twice.
        decision = answer.decision
        if decision.approved:
            raise AgentPaused(decision.decision_id)
        await withdraw(self.session._transport, decision.decision_id)
        approver = "the user" if decision.awaits_user else "a reviewer"
        return ToolReply(decision, _UNAPPROVED.format(call.action, approver))


def _mark(asked: ResponseFunctionToolCall | None) -> dict[str, Any]:
    if asked is None or (mark := mark_of(asked)) is None:
        raise UserError("this call is not from the guarded model; leave out RunConfig.model")
    return mark


def _is_cut_off(asked: ResponseFunctionToolCall | None) -> bool:
    return asked is not None and "cut_off" in (mark_of(asked) or {})


def _params_model(tool: FunctionTool) -> type[BaseModel] | None:
    """Return the model of a tool's params, or None unless `function_tool` made the tool."""
    if (function := getattr(tool, "__wrapped__", None)) is None:
        return None
    if not (inspect.isroutine(function) or inspect.isclass(function)):
        function = function.__call__
    schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
    return schema.params_pydantic_model


def _arguments(model: type[BaseModel] | None, grant: Grant) -> BaseModel | None:
    """Return the arguments that the SDK will build from a grant, which it does not show."""
    try:
        return model.model_validate_json(json.dumps(grant.params)) if model else None
    except ValidationError as error:
        raise invalid_params(grant.action, error.errors()) from error


async def _run(
    tool: FunctionTool, raising: FunctionTool, context: ToolContext[Any], grant: Grant
) -> ToolOutput:
    context.tool_arguments = json.dumps(grant.params, ensure_ascii=False)
    try:
        output = await raising.on_invoke_tool(context, context.tool_arguments)
    except NoEffect:
        raise
    except Exception as error:
        unparsed = f"Invalid JSON input for tool {context.tool_name}"
        if isinstance(error, ModelBehaviorError) and str(error).partition(":")[0] == unparsed:
            raise tool_refusal(grant.action, "refuses the params") from error
        text = await maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )
        if text is None:
            raise
        raise ToolError(text) from error
    _refuse_to_resume(context)
    return ToolOutput(output, _text(output))


def _refuse_to_resume(context: ToolContext[Any]) -> None:
    """Fail if an agent used as a tool stopped for an approval, since a grant runs only once."""
    assert context.tool_call
    scope_id = get_agent_tool_state_scope(context)
    nested = peek_agent_tool_run_result(context.tool_call, scope_id=scope_id)
    if getattr(nested, "interruptions", None):
        drop_agent_tool_run_result(context.tool_call, scope_id=scope_id)
        raise ToolStopped(
            f"`{context.tool_name}` stopped to ask for an approval, and cannot go on."
        )


def _text(output: Any) -> str:
    """Return a tool's output for the sidecar: as JSON where it has that form, else as `str`."""
    return output.text if isinstance(output, ToolOutputText) else payloads.output_text(output)
