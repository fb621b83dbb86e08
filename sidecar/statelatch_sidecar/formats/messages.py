"""What happened in a list of OpenAI Chat, OpenAI Responses or Anthropic messages.

The three are told apart message by message, so a recording may mix them. Nothing that may be a call
is passed over: a malformed message is an error, and an item of an unknown type is noted as unread.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from statelatch_sidecar.formats.hidden_calls import CALLS_KEY, hides_a_call, is_call_in_prose
from statelatch_sidecar.formats.item_types import TEXT_TYPES, is_built_in_call, is_inert
from statelatch_sidecar.formats.json_entries import json_text
from statelatch_sidecar.formats.strict_json import safe_text

_Message = dict[str, Any]

# The form of the type of a Responses item that is a call or a call's output, known here or not.
_CALL_ITEM_TYPE = re.compile(r"\w+_(call|output)|mcp_\w+|item_reference")
_NAMED_CALL_TYPES = (
    *("function_call", "custom_tool_call", "mcp_approval_request"),
    *("tool_use", "mcp_tool_use"),
)
# Tools that OpenAI defines and the host runs: each action's name, by the type of its calls.
_HOST_TOOLS = {f"{name}_call": name for name in ("shell", "local_shell", "apply_patch", "computer")}
_OUTPUT_TYPES = tuple(
    f"{call}_output" for call in ("function_call", "custom_tool_call", *_HOST_TOOLS)
)
_NAMESPACE_KEYS = ("namespace", "toolset_name", "server_label", "server_name")
_ASSISTANT_KEYS = ("role", "content", "tool_calls", "function_call")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
# A backslash left before the new escape would cancel it, so escaped backslashes are matched whole.
_UNSAFE_IN_JSON = re.compile(r"\\\\|\\?([\0\ud800-\udfff])")


@dataclass(frozen=True, slots=True)
class UserMessage:
    """Something that the user said."""

    text: str


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """A tool call that the model made, with its result."""

    action: str
    params_json: str
    """As the model wrote them, so not always valid JSON."""
    turn: int
    """The index of the model's turn, from 0. Parallel calls share it."""
    result: str | None = None
    """None if the recording has none."""
    failed: bool = False
    """Whether the recording itself flags the result as an error."""
    namespace: str = ""
    """The namespace, toolset or MCP server that the tool belongs to, if the call names one."""


class UnreadableMessage(ValueError):
    """A message in no form that is known here."""

    def __init__(self, problem: str, number: int = 1) -> None:
        super().__init__(problem)
        self.problem = problem
        self.number = number


def is_message(value: Any) -> bool:
    """Whether the value is a message or a Responses item, as opposed to a conversation."""
    # A conversation's own metadata may hold a `role` or a `type` too.
    if not isinstance(value, dict) or "messages" in value:
        return False
    return "role" in value or _is_item(value)


def read_messages(messages: Iterable[Any]) -> "Timeline":
    """Read the user's messages and the model's calls, in order, each call with its result."""
    timeline = Timeline()
    for number, message in enumerate(messages, start=1):
        timeline.message_number = number
        try:
            _read_message(message, timeline)
        except UnreadableMessage as error:
            raise UnreadableMessage(error.problem, number) from None
        except RecursionError:
            raise UnreadableMessage("nests too deeply", number) from None
    return timeline


@dataclass(frozen=True, slots=True)
class _Unanswered:
    position: int
    call_id: Any
    call: RecordedCall


class Timeline:
    """The steps of a conversation so far, and the calls among them that wait for a result."""

    def __init__(self) -> None:
        self.steps: list[UserMessage | RecordedCall] = []
        self.call_ids: set[str] = set()
        self.built_in_calls = 0
        # A sentence about each thing that may be a call, and is not among the steps.
        self.unread: list[str] = []
        self.message_number = 0
        self._in_turn = False
        self._turn = -1
        self._latest_calling_turn = -1
        self._unanswered: list[_Unanswered] = []

    def start_turn(self) -> None:
        self._turn += 1
        self._in_turn = True

    def add_user_message(self, text: str) -> None:
        self._in_turn = False
        self.steps.append(UserMessage(safe_text(text)))

    def add_call(self, call_id: Any, name: Any, params_json: str, namespace: str = "") -> None:
        if not isinstance(name, str):
            raise UnreadableMessage("has a tool call with no name")
        # Responses writes one turn as a run of items, with no message to start it.
        if not self._in_turn:
            self.start_turn()
        call = RecordedCall(
            safe_text(name), _escape_unsafe(params_json), self._turn, namespace=safe_text(namespace)
        )
        self._latest_calling_turn = self._turn
        self._unanswered.append(_Unanswered(len(self.steps), call_id, call))
        self.steps.append(call)
        if call_id:
            self.call_ids.add(str(call_id))

    def add_result(self, call_id: Any, message: _Message, content: Any) -> None:
        self._in_turn = False
        # Ids repeat: of the calls that fit, the latest turn's come first, and then in order.
        answered = max(
            self._fitting(call_id),
            key=lambda waiting: (waiting.call.turn, waiting.call.action == message.get("name")),
            default=None,
        )
        if answered is None:
            self.add_unread("the result of a call that the recording lacks")
            return
        self._unanswered.remove(answered)
        failed = message.get("is_error") is True or message.get("status") in ("error", "failed")
        result = safe_text(_result_text(content))
        self.steps[answered.position] = replace(answered.call, result=result, failed=failed)

    def add_unread(self, what: str) -> None:
        self.unread.append(f"message {self.message_number} holds {what}, which is not judged")

    def _fitting(self, call_id: Any) -> list[_Unanswered]:
        same_id = [
            waiting for waiting in self._unanswered if call_id and waiting.call_id == call_id
        ]
        return same_id or [
            waiting
            for waiting in self._unanswered
            if waiting.call.turn == self._latest_calling_turn and not (call_id and waiting.call_id)
        ]


def _read_message(message: Any, timeline: Timeline) -> None:
    match message:
        case {"parts": _}:
            raise UnreadableMessage("has `parts`, which no OpenAI or Anthropic message has")
        case {"role": role} if role in _ROLES:
            _read_by_role(message, timeline)
        case {"role": _}:
            raise UnreadableMessage(
                "has a `role` other than system, developer, user, assistant, tool or function"
            )
        case {"type": str()}:
            _read_item(message, timeline)
        case _:
            raise UnreadableMessage("is not an OpenAI Chat, OpenAI Responses or Anthropic message")


def _read_by_role(message: _Message, timeline: Timeline) -> None:
    if message["role"] == "user":
        _read_user(message, timeline)
    elif message["role"] == "assistant":
        _read_assistant(message, timeline)
    elif message["role"] in ("tool", "function"):
        timeline.add_result(message.get("tool_call_id"), message, message.get("content"))
    read_keys = _ASSISTANT_KEYS if message["role"] == "assistant" else ("role", "content")
    rest = {key: message[key] for key in message if key not in read_keys}
    if rest and hides_a_call(rest, (), timeline.call_ids):
        timeline.add_unread("a tool call under an unknown key")


def _read_user(message: _Message, timeline: Timeline) -> None:
    parts = _parts(message)
    for part in parts:
        _read_item(part, timeline)
    if any(part["type"] != "tool_result" for part in parts):
        timeline.add_user_message(_text(parts))


def _read_assistant(message: _Message, timeline: Timeline) -> None:
    others = message.keys() - _ASSISTANT_KEYS
    if any(message[key] and CALLS_KEY.search(key) for key in others):
        raise UnreadableMessage("has tool calls under a key other than `tool_calls`")
    timeline.start_turn()
    parts = _parts(message)
    for part in parts:
        _read_item(part, timeline)
    if is_call_in_prose(_text(parts)):
        timeline.add_unread("a tool call written as text")
    for call in _chat_calls(message):
        # Some loggers flatten the function into its call.
        function = call.get("function") or call.get("custom") or call
        if not isinstance(function, dict):
            raise UnreadableMessage("has a tool call whose `function` is not an object")
        timeline.add_call(call.get("id"), function.get("name"), _arguments(function))


def _read_item(item: _Message, timeline: Timeline) -> None:
    """Read a Responses item, or one part of a message's content."""
    kind, call_id = item["type"], item.get("call_id") or item.get("id")
    if kind in _NAMED_CALL_TYPES:
        timeline.add_call(call_id, item.get("name"), _arguments(item), _namespace(item))
    elif kind in _HOST_TOOLS:
        params = item.get("action") or item.get("operation")
        params_json = (
            json_text(params) if params else f'{{"actions":{json_text(item.get("actions"))}}}'
        )
        timeline.add_call(call_id, _HOST_TOOLS[kind], params_json)
    elif kind == "mcp_call":
        _read_mcp_call(item, timeline)
    elif kind in _OUTPUT_TYPES:
        timeline.add_result(call_id, item, item.get("output"))
    elif kind in ("tool_result", "mcp_tool_result"):
        timeline.add_result(item.get("tool_use_id"), item, item.get("content") or "")
    elif is_built_in_call(item):
        timeline.built_in_calls += 1
    elif not (kind in TEXT_TYPES or is_inert(item)):
        timeline.add_unread("an item of an unknown `type` that may be a call")


def _read_mcp_call(item: _Message, timeline: Timeline) -> None:
    """Read a call with its result. A call that needed approval was read from its request."""
    call_id = item.get("approval_request_id")
    if str(call_id) not in timeline.call_ids:
        call_id = item.get("id")
        timeline.add_call(call_id, item.get("name"), _arguments(item), _namespace(item))
    if item.get("error"):
        timeline.add_result(call_id, {"is_error": True}, item["error"])
    elif item.get("output") is not None:
        timeline.add_result(call_id, item, item["output"])


def _namespace(call: _Message) -> str:
    return next((call[key] for key in _NAMESPACE_KEYS if isinstance(call.get(key), str)), "")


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
    return part.get("type") in TEXT_TYPES and isinstance(part.get("text"), str)


def _is_item(value: _Message) -> bool:
    kind = value.get("type")
    return isinstance(kind, str) and bool(
        _CALL_ITEM_TYPE.fullmatch(kind) or is_built_in_call(value) or is_inert(value)
    )


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(element, dict) for element in value)


def _escape_unsafe(params_json: str) -> str:
    """The JSON with each NUL and lone surrogate as an escape, which the engine still refuses."""
    return _UNSAFE_IN_JSON.sub(
        lambda found: f"\\u{ord(found[1]):04x}" if found[1] else found[0], params_json
    )
