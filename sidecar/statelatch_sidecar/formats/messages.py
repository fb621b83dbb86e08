"""What happened in a list of OpenAI Chat, OpenAI Responses or Anthropic messages.

The three are told apart message by message, so a recording may mix them. A message that may hide
a call in some other form is an error: a replay that misses a call would pass it unjudged.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from statelatch_sidecar.formats.json_entries import json_text
from statelatch_sidecar.formats.strict_json import safe_text

_Message = dict[str, Any]

_TEXT_PARTS = ("text", "input_text", "output_text")
# Responses items with no role: calls and outputs, the model's thoughts, the vendor's bookkeeping.
_ITEM_TYPE = re.compile(r"\w+_(call|output)|mcp_\w+|reasoning|item_reference|compaction")
# As SDKs spell a message's calls, such as `toolCalls` or `invalid_tool_calls`.
_CALLS_KEY = re.compile(r"(tool|function)_?(call|invocation|use)s?$", re.I)
# A backslash left before the new escape would cancel it, so escaped backslashes are matched whole.
_UNSAFE_IN_JSON = re.compile(r"\\\\|\\?([\0\ud800-\udfff])")


@dataclass(frozen=True, slots=True)
class UserTurn:
    text: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    action: str
    params_json: str
    """As the model wrote them, so not always valid JSON."""
    turn: int
    """The index of the model's turn, from 0. Parallel calls share it."""
    result: str | None = None
    """None if the recording has none."""
    failed: bool = False
    """Whether the recording itself flags the result as an error."""


class UnreadableMessage(ValueError):
    """A message in no form that is known here."""

    def __init__(self, problem: str, number: int = 1) -> None:
        super().__init__(problem)
        self.problem = problem
        self.number = number


def is_message(value: Any) -> bool:
    # A conversation's own metadata may hold a `role` or a `type` too.
    if not isinstance(value, dict) or "messages" in value:
        return False
    return "role" in value or _is_item_type(value.get("type"))


def read_steps(messages: Iterable[Any]) -> tuple[UserTurn | ToolCall, ...]:
    """The user's turns and the model's calls, in order, each call with its result."""
    timeline = _Timeline()
    for number, message in enumerate(messages, start=1):
        try:
            _read_message(message, timeline)
        except UnreadableMessage as error:
            raise UnreadableMessage(error.problem, number) from None
        except RecursionError:
            raise UnreadableMessage("nests too deeply", number) from None
    return tuple(timeline.steps)


@dataclass(frozen=True, slots=True)
class _Unanswered:
    position: int
    call_id: Any
    call: ToolCall


class _Timeline:
    """The steps so far, and the calls among them that wait for a result."""

    def __init__(self) -> None:
        self.steps: list[UserTurn | ToolCall] = []
        self.in_model_turn = False
        self._turn = -1
        self._latest_calling_turn = -1
        self._unanswered: list[_Unanswered] = []

    def start_model_turn(self) -> None:
        self._turn += 1
        self.in_model_turn = True

    def add_user_turn(self, text: str) -> None:
        self.in_model_turn = False
        self.steps.append(UserTurn(safe_text(text)))

    def add_call(self, call_id: Any, name: Any, params_json: str) -> None:
        if not isinstance(name, str):
            raise UnreadableMessage("has a tool call with no name")
        call = ToolCall(safe_text(name), _escape_unsafe(params_json), self._turn)
        self._latest_calling_turn = self._turn
        self._unanswered.append(_Unanswered(len(self.steps), call_id, call))
        self.steps.append(call)

    def add_result(self, call_id: Any, message: _Message, content: Any) -> None:
        """Give the result to its call. One whose call was not recorded is dropped."""
        self.in_model_turn = False
        # Ids repeat: of the calls that fit, the latest turn's come first, and then in order.
        answered = max(
            self._fitting(call_id),
            key=lambda waiting: (waiting.call.turn, waiting.call.action == message.get("name")),
            default=None,
        )
        if answered is None:
            return
        self._unanswered.remove(answered)
        failed = message.get("is_error") is True or message.get("status") in ("error", "failed")
        result = safe_text(_result_text(content))
        self.steps[answered.position] = replace(answered.call, result=result, failed=failed)

    def _fitting(self, call_id: Any) -> list[_Unanswered]:
        same_id = [
            waiting for waiting in self._unanswered if call_id and waiting.call_id == call_id
        ]
        return same_id or [
            waiting
            for waiting in self._unanswered
            if waiting.call.turn == self._latest_calling_turn and not (call_id and waiting.call_id)
        ]


def _read_message(message: Any, timeline: _Timeline) -> None:
    match message:
        case {"parts": _}:
            raise UnreadableMessage("has `parts`, which no OpenAI or Anthropic message has")
        case {"role": "system" | "developer"}:
            pass
        case {"role": "user"}:
            _read_user(message, timeline)
        case {"role": "assistant"}:
            _read_assistant(message, timeline)
        case {"role": "tool" | "function"}:
            timeline.add_result(message.get("tool_call_id"), message, message.get("content"))
        case {"type": "function_call" | "custom_tool_call"}:
            # Responses writes one turn as a run of items.
            if not timeline.in_model_turn:
                timeline.start_model_turn()
            timeline.add_call(message.get("call_id"), message.get("name"), _arguments(message))
        case {"type": "function_call_output" | "custom_tool_call_output"}:
            timeline.add_result(message.get("call_id"), message, message.get("output"))
        case {"type": kind} if _is_item_type(kind):
            pass  # The vendor's own tools never reach the host, so there is nothing to judge.
        case {"role": _}:
            raise UnreadableMessage(
                "has a `role` other than system, developer, user, assistant, tool or function"
            )
        case _:
            raise UnreadableMessage("is not an OpenAI Chat, OpenAI Responses or Anthropic message")


def _read_user(message: _Message, timeline: _Timeline) -> None:
    parts = _parts(message)
    results = [part for part in parts if part["type"] == "tool_result"]
    for result in results:
        timeline.add_result(result.get("tool_use_id"), result, result.get("content") or "")
    if len(results) < len(parts):
        timeline.add_user_turn(_text(parts))


def _read_assistant(message: _Message, timeline: _Timeline) -> None:
    others = message.keys() - {"tool_calls", "function_call"}
    if any(message[key] and _CALLS_KEY.search(key) for key in others):
        raise UnreadableMessage("has tool calls under a key other than `tool_calls`")
    timeline.start_model_turn()
    for part in _parts(message):
        if part["type"] == "tool_use":
            params = part.get("input")
            params_json = "{}" if params is None else json_text(params)
            timeline.add_call(part.get("id"), part.get("name"), params_json)
        elif "call" in part["type"].lower():
            raise UnreadableMessage("has a tool call in an unknown kind of content part")
    for call in _chat_calls(message):
        # Some loggers flatten the function into its call.
        function = call.get("function") or call.get("custom") or call
        if not isinstance(function, dict):
            raise UnreadableMessage("has a tool call whose `function` is not an object")
        timeline.add_call(call.get("id"), function.get("name"), _arguments(function))


def _chat_calls(message: _Message) -> list[_Message]:
    calls = message.get("tool_calls") or []
    if not _is_list_of_objects(calls):
        raise UnreadableMessage("has `tool_calls` that are not a list of objects")
    legacy_call = message.get("function_call")
    return [*calls, {"function": legacy_call}] if legacy_call else calls


def _arguments(function: _Message) -> str:
    for key in ("arguments", "input", "args", "parameters"):
        if (arguments := function.get(key)) is not None:
            return arguments if isinstance(arguments, str) else json_text(arguments)
    return "{}"


def _parts(message: _Message) -> list[_Message]:
    content = message.get("content")
    if content is None:
        return []
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if _is_list_of_objects(content) and all(isinstance(part.get("type"), str) for part in content):
        return list(content)
    raise UnreadableMessage("has `content` that is neither text nor a list of typed parts")


def _text(parts: list[_Message]) -> str:
    return "\n".join(part["text"] for part in parts if _is_text_part(part))


def _result_text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if _is_list_of_objects(content) and any(_is_text_part(part) for part in content):
        return _text(content)
    return json_text(content)


def _is_text_part(part: _Message) -> bool:
    return part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)


def _is_item_type(kind: Any) -> bool:
    return isinstance(kind, str) and _ITEM_TYPE.fullmatch(kind) is not None


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(element, dict) for element in value)


def _escape_unsafe(params_json: str) -> str:
    """The JSON with each NUL and lone surrogate as an escape, which the engine still refuses."""
    return _UNSAFE_IN_JSON.sub(
        lambda found: f"\\u{ord(found[1]):04x}" if found[1] else found[0], params_json
    )
