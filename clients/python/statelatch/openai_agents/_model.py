"""A model of the OpenAI Agents SDK that is shown the policy's tools, and how its session stands.

The runner itself keeps every tool. A call to one that was not listed thus gets the sidecar's
denial, where the runner would end the run with an error.
"""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from agents import (
    AgentOutputSchemaBase,
    AgentsException,
    FunctionTool,
    Handoff,
    Model,
    ModelResponse,
    ModelSettings,
    Tool,
    Usage,
)
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.run_internal.guardrails import _input_guardrail_tool_gate
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from statelatch import _dispatcher as dispatcher
from statelatch import _notes as notes
from statelatch import _offers as offers
from statelatch._offers import Offer, RunStop
from statelatch._payloads import new_id
from statelatch._reviews import withdraw_if_open
from statelatch.openai_agents._stop_reasons import watched
from statelatch.openai_agents._tools import ToolGate, mark_of


class SessionStopped(offers.Stopped, AgentsException):
    """The model was not called, and the agent's `output_type` has no room to say so."""


@dataclass
class _Request:
    """The first arguments of `Model.get_response`, in its order."""

    system_instructions: str | None
    input: Any
    model_settings: ModelSettings
    tools: list[Tool]
    output_schema: AgentOutputSchemaBase | None
    handoffs: list[Handoff[Any, Any]]
    tracing: Any

    @property
    def items(self) -> list[Mapping[str, Any]]:
        text = isinstance(self.input, str)
        return [{"role": "user", "content": self.input}] if text else self.input


class GuardedModel(Model):
    """Wraps an agent's model. `own_tools` are the agent's tools from before they were guarded."""

    def __init__(
        self, resolve: Callable[[], Model], gate: ToolGate, own_tools: Mapping[str, Tool]
    ) -> None:
        self._resolve, self._gate, self._own_tools = resolve, gate, own_tools
        # Those of the latest reply.
        self._stop_reasons: list[object] = []

    @cached_property
    def _model(self) -> Model:
        return watched(self._resolve(), self._stop_reasons)

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._model.get_default_model_settings()

    def get_retry_advice(self, request: Any) -> Any:
        return self._model.get_retry_advice(request)

    async def close(self) -> None:
        await self._model.close()

    def _get_request_settings(self, settings: ModelSettings, **options: Any) -> ModelSettings:
        return self._model._get_request_settings(settings, **options)

    @property
    def _supports_default_prompt_cache_key(self) -> Any:
        return getattr(self._model, "_supports_default_prompt_cache_key", None)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._model._cleanup_on_run_end(owner)

    async def get_response(self, *arguments: Any, **options: Any) -> ModelResponse:
        request = _request(arguments, options)
        offer, note = await self._prepare(request)
        if offer.stop:
            return ModelResponse([_stopped(offer.stop, request)], Usage(), None)
        response = await self._model.get_response(**vars(request), **options)
        _keep_note(response.output, note)
        self._mark(response.output, request, offer)
        return response

    async def stream_response(self, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        request = _request(arguments, options)
        offer, note = await self._prepare(request)
        if offer.stop:
            stopped = _stopped(offer.stop, request)
            whole = Response.model_construct(id=FAKE_RESPONSES_ID, output=[stopped])
            yield ResponseCompletedEvent(
                type="response.completed", response=whole, sequence_number=0
            )
            return
        async for event in self._model.stream_response(*vars(request).values(), **options):
            if isinstance(event, ResponseCompletedEvent):
                _keep_note(event.response.output, note)
                self._mark(event.response.output, request, offer)
            yield event

    async def _prepare(self, request: _Request) -> tuple[Offer, str]:
        """Fit the request to the offer. Return the offer, and the note to keep on the reply."""
        gate = self._gate
        await self._withdraw_rejected(request.items)
        from_user = not _is_within_tool() if gate.user_messages is None else gate.user_messages
        said = enumerate(_from_user(request.items) if from_user else ())
        keyed = [(dispatcher.digest(gate.input_id, place, text), text) for place, text in said]
        offer = await offers.offer(gate.session, keyed, narrow=gate.narrow)
        if offer.stop:
            gate.input_id = new_id()
            return offer, ""
        items, note = notes.place(
            _without_refused(request.items),
            offer.note,
            kept=_kept_note,
            can_carry=_can_carry_note,
            extended=_with_text,
        )
        if note or not isinstance(request.input, str):
            request.input = items
        parts = (request.system_instructions, offer.context)
        request.system_instructions = "\n\n".join(filter(None, parts)) or None
        names = {tool.name for tool in request.tools}
        closed = {name for name in names - gate.unguarded if not offer.allows(name)}
        usable = (names - closed) | {handoff.tool_name for handoff in request.handoffs}
        request.tools = list(self._offered(offer, request.tools))
        emptied = names and not (request.tools or request.handoffs)
        if emptied or offers.is_hopeless(request.model_settings.tool_choice, usable, closed):
            request.model_settings = replace(request.model_settings, tool_choice=None)
        return offer, note

    def _offered(self, offer: Offer, tools: Iterable[Tool]) -> Iterable[Tool]:
        for tool in tools:
            if tool.name in self._gate.unguarded:
                yield tool
            elif offer.leaves_unchanged(tool.name):
                yield self._own_tools.get(tool.name, tool)
            elif isinstance(tool, FunctionTool) and tool.name in offer.functions:
                text, schema = offer.describe(tool.name, tool.description, tool.params_json_schema)
                # Strict mode would make every optional param required.
                yield replace(
                    tool, description=text, params_json_schema=schema, strict_json_schema=False
                )

    async def _withdraw_rejected(self, items: Sequence[Mapping[str, Any]]) -> None:
        """Withdraw the reviews that `RunState.reject` left open, which would make calls BUSY."""
        marks = [mark for item in items if (mark := mark_of(item))]
        for mark in marks:
            if mark["origin"] == marks[-1]["origin"] and "review" in mark:
                await withdraw_if_open(self._gate.session._transport, mark["review"])

    def _mark(self, output: Sequence[Any], request: _Request, offer: Offer) -> None:
        """Note each call's identity in `provider_data`, which is saved but never sent."""
        calls = [item for item in output if isinstance(item, ResponseFunctionToolCall)]
        origin, seen = new_id(), {item.get("call_id", "") for item in request.items}
        for position, call in enumerate(calls):
            mark = {"origin": origin, "position": position, "action": call.name}
            mark["has_backend"] = call.name in offer.backend_actions
            call.call_id = dispatcher.distinct_id(call.call_id, seen)
            if call.name not in self._gate.unguarded and not _is_object(call.arguments):
                # The runner would ask a person to approve these. The sidecar judges the original.
                mark["arguments"], call.arguments = call.arguments or "{}", "{}"
            if not (offers.is_finished(self._stop_reasons) or offer.leaves_unchanged(call.name)):
                mark["cut_off"] = True
            _keep(call, "statelatch", mark)
        self._gate.begin(calls)
        # After a handoff, the next agent may be shown the same messages.
        if not {call.name for call in calls} & {each.tool_name for each in request.handoffs}:
            self._gate.input_id = new_id()


def _request(arguments: Sequence[Any], options: dict[str, Any]) -> _Request:
    named = {name: options.pop(name) for name in _Request.__annotations__ if name in options}
    return _Request(*arguments, **named)


def _keep(item: Any, key: str, value: object) -> None:
    item.provider_data = {**(getattr(item, "provider_data", None) or {}), key: value}


def _keep_note(output: Sequence[Any], note: str) -> None:
    """Keep a note on a reply's first words or call. The SDK would drop reasoning that had one."""
    replies = [i for i in output if isinstance(i, ResponseOutputMessage | ResponseFunctionToolCall)]
    if note and replies:
        _keep(replies[0], notes.KEY, note)


def _kept_note(item: Mapping[str, Any]) -> str | None:
    if item.get("role") != "assistant" and item.get("type") != "function_call":
        return None
    return str((item.get("provider_data") or {}).get(notes.KEY, ""))


def _can_carry_note(item: Mapping[str, Any]) -> bool:
    return item.get("role") == "user" or item.get("type") == "function_call_output"


def _with_text(item: Mapping[str, Any], text: str) -> Mapping[str, Any]:
    """Return a copy of a user's message or a tool's result, with text at its end."""
    key = "content" if item.get("role") == "user" else "output"
    if isinstance(item[key], str):
        return {**item, key: f"{item[key]}\n\n{text}"}
    return {**item, key: [*item[key], {"type": "input_text", "text": text}]}


def _from_user(items: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the user's messages that nothing has answered yet."""
    spoken = (item for item in reversed(items) if item.get("role") not in ("system", "developer"))
    return [_text(item) for item in takewhile(lambda i: i.get("role") == "user", spoken)][::-1]


def _text(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _without_refused(items: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return a conversation without the user's messages that the policy refused."""
    kept, refused = [], False
    for item in reversed(items):
        role = item.get("role")
        if role not in ("user", "system", "developer"):
            refused = role == "assistant" and _text(item) == offers.STOP_TEXTS["refused"]
        if not (refused and role in ("user", "assistant")):
            kept.append(item)
    return kept[::-1]


def _is_within_tool() -> bool:
    """Return whether a guarded tool, or any `Agent.as_tool`, has started the present run."""
    run = _input_guardrail_tool_gate.get()
    return dispatcher.has_grant() or bool(run and run.awaited_parent)


def _is_object(arguments: str) -> bool:
    with suppress(ValueError, RecursionError):
        # `int` refuses NaN and Infinity, as the runner does.
        return isinstance(json.loads(arguments, parse_constant=int), dict)
    return False


def _stopped(stop: RunStop, request: _Request) -> ResponseOutputMessage:
    """Return the message that is said in the model's place."""
    if request.output_schema and not request.output_schema.is_plain_text():
        raise SessionStopped(stop)
    content = ResponseOutputText(type="output_text", text=offers.STOP_TEXTS[stop], annotations=[])
    return ResponseOutputMessage(
        id=FAKE_RESPONSES_ID,
        type="message",
        role="assistant",
        status="completed",
        content=[content],
    )
