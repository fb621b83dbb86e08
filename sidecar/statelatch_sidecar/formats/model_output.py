"""The one tool call in a model's raw output.

Nothing is repaired or guessed: output that two readers could take for different calls is refused.
Each error is a sentence for the model, and none quotes the output, which may hold a secret.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from statelatch_sidecar.formats.item_types import REMOTE_CALL_TYPES, is_built_in_call, is_inert
from statelatch_sidecar.formats.namespaces import action_name
from statelatch_sidecar.formats.stop_reasons import NULL_WHILE_STREAMING, is_finished
from statelatch_sidecar.formats.strict_json import JsonError, parse_json, safe_text

_Envelope = dict[str, Any]

_FENCES = ("```", "~~~")
_OPENING_FENCE = re.compile(r"(`{3,}+|~{3,}+)[ \t]*+[\w-]*+\s*+")
_ATTEMPT_AT_CALL = re.compile(r"""```|\{\s*+(?:["']|\w++\s*+:)|<(?:tool_call|function|invoke)""")

_ACTION_KEYS = {
    "action",
    "params",
    "parameters",
    "confidence",
    "intent",
    "reasoning",
    "risk_assessment",
}
_CALL_KEYS = {
    *("action", "name", "method"),
    *("params", "parameters", "arguments", "args", "input"),
    *("function", "function_call", "functionCall", "tool_calls", "toolUse"),
}
# The keys under which a vendor's whole reply holds the model's output.
_REPLY_KEYS = {"choices", "candidates", "message", "output"}
# Vendors keep adding metadata, so their envelopes may hold any key but another envelope's.
_ENVELOPE_KEYS = _CALL_KEYS | _REPLY_KEYS | {"confidence", "risk_assessment", "content", "parts"}
_GEMINI_METADATA = ("id", "willContinue", "will_continue")
# Ollama numbers its calls, and the OpenAI SDK's `parse()` adds its own copy of the arguments.
_CHAT_METADATA = ("index", "parsed_arguments")
_MCP_KEYS = {"name", "arguments", "_meta", "task", "requestState", "inputResponses"}

_CUT_OFF = "Your output was cut off or stopped early; send the tool call again in full."
_MIXED = "Your output mixes the keys of different tool call formats; send one call in one format."
_NO_CALL = "Your output is text with no tool call; call one of the allowed actions."
_NOT_A_CALL = 'Your output is not a tool call; send one JSON object with "action" and "params".'
_SEVERAL = "Your output holds more than one tool call; send one at a time."
_STRAY_KEY = "Your tool call has a key that its format lacks; put every parameter inside `{}`."


@dataclass(frozen=True, slots=True)
class ParsedCall:
    """A tool call as the model wrote it."""

    action: str
    params: Any
    """As `parse_json` returns them, so not always an object.

    None for an empty `arguments` string, which is whole only if the action takes no params.
    """
    confidence: float | None = None
    risk_assessment: Any = None
    namespace: str = ""

    def action_among(self, actions: Collection[str]) -> str:
        """The name to look up in a policy with these actions, with its namespace if need be."""
        return action_name(self.namespace, self.action, actions)


class MalformedOutput(ValueError):
    """An attempt at a tool call that is broken or ambiguous."""


class FreeText(ValueError):
    """Prose with no attempt at a tool call."""

    def __init__(self, prose: str) -> None:
        super().__init__(_NO_CALL)
        self.prose = prose


def free_text(output: str) -> str:
    """The model's words, if they are all that its output holds. Otherwise empty."""
    # Of JSON, only a whole message can be prose, so a bare call is not parsed for this.
    if output.lstrip().startswith(("{", *_FENCES)) and '"role"' not in output:
        return ""
    try:
        parse_model_output(output)
    except FreeText as found:
        return found.prose
    except MalformedOutput:
        pass
    return ""


def parse_model_output(text: str) -> ParsedCall:
    """Read exactly one tool call, bare or in one Markdown fence."""
    text = text.strip().removeprefix("\ufeff").lstrip()
    if not text:
        raise MalformedOutput("Your output is empty; send one tool call.")
    if text.startswith(_FENCES):
        text = _unfenced(text)
    elif not text.startswith("{"):
        if _ATTEMPT_AT_CALL.search(text):
            raise MalformedOutput(
                "Your output must be one tool call as a JSON object, with nothing around it."
            )
        raise FreeText(text)
    return _output(_envelope(_json(text, "Your output")))


def _unfenced(text: str) -> str:
    first_line, _, rest = text.partition("\n")
    body, _, last_line = rest.rpartition("\n")
    opening = _OPENING_FENCE.fullmatch(first_line)
    if not opening or last_line.strip() != opening[1]:
        raise MalformedOutput(
            "Your code fence must open and close on lines of its own, with nothing after it."
        )
    return body


def _json(text: str, what: str) -> Any:
    if safe_text(text) != text:
        raise MalformedOutput(f"{what} cannot be read: it holds a NUL or half a surrogate pair.")
    try:
        return parse_json(text)
    except JsonError as error:
        raise MalformedOutput(f"{what} cannot be read: {error}.") from None


def _envelope(value: Any) -> _Envelope:
    """The object without its nulls, which SDKs write for every field that is not set."""
    if not isinstance(value, dict):
        raise MalformedOutput(_NOT_A_CALL)
    return {
        key: member
        for key, member in value.items()
        if member is not None or key in NULL_WHILE_STREAMING
    }


def _output(envelope: _Envelope) -> ParsedCall:
    """A call, a message, or a vendor's whole reply around a message."""
    match envelope:
        case {"role": _}:
            return _message(envelope)
        case _ if envelope.keys() & _CALL_KEYS:
            return _call(envelope)
        case {"choices": [choice]}:
            return _output(_unwrapped(envelope | {"choices": choice}, "choices"))
        case {"candidates": [candidate]}:
            return _output(_unwrapped(envelope | {"candidates": candidate}, "candidates"))
        case {"choices": [_, _, *_]} | {"candidates": [_, _, *_]}:
            raise MalformedOutput("Your output holds several alternative replies; send one.")
        case {"message": {"role": str()}}:
            return _message(_unwrapped(envelope, "message"))
        case {"content": {"role": str()}}:
            return _message(_unwrapped(envelope, "content"))
        case {"output": {"message": {"role": str()}}}:
            return _output(_unwrapped(envelope, "output"))
        case {"output": list()}:
            return _response(envelope)
    raise MalformedOutput(_NOT_A_CALL)


def _response(response: _Envelope) -> ParsedCall:
    """An OpenAI Responses object. An item of an unknown type counts as a call."""
    _refuse_mixing(response, "output")
    _refuse_unfinished(response)
    calls, prose = [], []
    for item in _envelopes(response, "output"):
        if "role" in item:
            calls += _calls_in(item)
            prose.append(_prose_in(item))
        elif not _asks_nothing_of_host(item):
            calls.append(item)
    return _only_call(calls, "\n".join(prose))


def _message(message: _Envelope) -> ParsedCall:
    calls = _calls_in(message)
    return _only_call(calls, "" if calls else _prose_in(message))


def _only_call(calls: list[_Envelope], prose: str) -> ParsedCall:
    if not calls:
        raise FreeText(prose)
    if len(calls) > 1:
        raise MalformedOutput(_SEVERAL)
    return _call(calls[0])


def _asks_nothing_of_host(item: _Envelope) -> bool:
    # Bedrock wraps the call that has the type.
    if isinstance(call := item.get("toolUse"), dict) and len(item) == 1:
        return is_built_in_call(call)
    return item.get("type") in REMOTE_CALL_TYPES or is_built_in_call(item) or is_inert(item)


def _calls_in(message: _Envelope) -> list[_Envelope]:
    if message["role"] not in ("assistant", "model"):
        raise MalformedOutput("Your output is a message whose role is not the assistant's.")
    _refuse_mixing(message, "content", "parts", "tool_calls", "function_call", "name")
    _refuse_unfinished(message)
    blocks = _envelopes(message, "parts")
    if not isinstance(message.get("content"), str):
        blocks += _envelopes(message, "content")
    calls = [
        block for block in blocks if block.keys() & _CALL_KEYS and not _asks_nothing_of_host(block)
    ]
    calls += _envelopes(message, "tool_calls")
    if "function_call" in message:
        calls.append(_envelope(message["function_call"]))
    return calls


def _prose_in(message: _Envelope) -> str:
    if isinstance(content := message.get("content"), str):
        return content
    blocks = _envelopes(message, "parts") + _envelopes(message, "content")
    texts = (block.get("text") for block in blocks if not block.get("thought"))
    return "\n".join(text for text in texts if isinstance(text, str))


def _envelopes(message: _Envelope, key: str) -> list[_Envelope]:
    values = message.get(key, [])
    if not isinstance(values, list):
        raise MalformedOutput(f"Your message's `{key}` must be a list.")
    return [_envelope(value) for value in values]


def _call(envelope: _Envelope) -> ParsedCall:
    match envelope:
        case {"action": _}:
            return _action(envelope)
        case {"type": "function_call"}:
            return _typed_item(envelope, "arguments")
        case {"type": "tool_use"}:
            return _typed_item(envelope, "input")
        case {"function": _} if envelope.get("type", "function") == "function":
            return _function(_unwrapped(envelope, "function"), _CHAT_METADATA)
        case {"functionCall": _}:
            return _function(_unwrapped(envelope, "functionCall"), _GEMINI_METADATA)
        case {"function_call": _}:
            return _function(_unwrapped(envelope, "function_call"), _GEMINI_METADATA)
        case {"toolUse": _}:
            return _bedrock_call(_unwrapped(envelope, "toolUse"))
        case {"toolUseId": _}:
            return _bedrock_call(envelope)
        case {"method": "tools/call"}:
            return _mcp_params(_unwrapped(envelope, "params", "method"))
        case {"name": _, "_meta": _} | {"name": _, "arguments": dict(), "task": dict()}:
            return _mcp_params(envelope)
        # In a bare call, only `args` tells Gemini's `id` from a misplaced parameter.
        case {"name": _, "args": _}:
            return _function(envelope, _GEMINI_METADATA)
        case {"name": _, "arguments": _, "parsed_arguments": _}:
            return _function(envelope, _CHAT_METADATA)
        case {"name": _}:
            return _function(envelope)
    raise MalformedOutput(_NOT_A_CALL)


def _action(envelope: _Envelope) -> ParsedCall:
    if envelope.keys() - _ACTION_KEYS:
        raise MalformedOutput(_STRAY_KEY.format("params"))
    if "params" in envelope and "parameters" in envelope:
        raise MalformedOutput("Your tool call has both `params` and `parameters`; send only one.")
    params = envelope.get("params", envelope.get("parameters", {}))
    confidence = _confidence(envelope.get("confidence"))
    return ParsedCall(
        _name(envelope, "action"), params, confidence, envelope.get("risk_assessment")
    )


def _typed_item(item: _Envelope, params_key: str) -> ParsedCall:
    """An OpenAI Responses `function_call` item or an Anthropic `tool_use` block."""
    _refuse_mixing(item, "name", params_key)
    _refuse_unfinished(item)
    namespace_keys = item.keys() & {"namespace", "toolset_name"}
    if len(namespace_keys) > 1:
        raise MalformedOutput(_MIXED)
    namespace = next((item[key] for key in namespace_keys), "")
    if not isinstance(namespace, str):
        raise MalformedOutput("Your tool call's namespace must be a string.")
    own_keys = {"type", "id", "call_id", "status", "name", *namespace_keys}
    if params_key not in item and item.keys() - own_keys:
        raise MalformedOutput(_STRAY_KEY.format(params_key))
    return ParsedCall(_name(item, "name"), _params(item, params_key), namespace=namespace)


def _function(function: _Envelope, metadata: tuple[str, ...] = ()) -> ParsedCall:
    """OpenAI's `{name, arguments}` or Gemini's `{name, args, id}`."""
    if function.get("willContinue") or function.get("will_continue"):
        raise MalformedOutput(_CUT_OFF)
    params_key = "args" if "args" in function else "arguments"
    _refuse_mixing(function, "name", params_key)
    if function.keys() - {"name", params_key, *metadata}:
        raise MalformedOutput(_STRAY_KEY.format(params_key))
    return ParsedCall(_name(function, "name"), _params(function, params_key))


def _bedrock_call(call: _Envelope) -> ParsedCall:
    """The `toolUse` of a content block of Bedrock's Converse API."""
    if call.get("type", "tool_use") != "tool_use":
        raise MalformedOutput(_NOT_A_CALL)
    _refuse_mixing(call, "name", "input")
    if call.keys() - {"toolUseId", "name", "input", "type"}:
        raise MalformedOutput(_STRAY_KEY.format("input"))
    return ParsedCall(_name(call, "name"), _params(call, "input"))


def _mcp_params(params: _Envelope) -> ParsedCall:
    if params.keys() - _MCP_KEYS:
        raise MalformedOutput(_STRAY_KEY.format("arguments"))
    return ParsedCall(_name(params, "name"), params.get("arguments", {}))


def _unwrapped(wrapper: _Envelope, key: str, *other_keys: str) -> _Envelope:
    _refuse_mixing(wrapper, key, *other_keys)
    _refuse_unfinished(wrapper)
    return _envelope(wrapper.get(key))


def _refuse_mixing(envelope: _Envelope, *own_keys: str) -> None:
    if (envelope.keys() & _ENVELOPE_KEYS).difference(own_keys):
        raise MalformedOutput(_MIXED)


def _refuse_unfinished(envelope: _Envelope) -> None:
    if not is_finished(envelope):
        raise MalformedOutput(_CUT_OFF)


def _name(envelope: _Envelope, key: str) -> str:
    name = envelope.get(key)
    if not isinstance(name, str) or not name:
        raise MalformedOutput(f"Your tool call's `{key}` must be the name of an action.")
    return name


def _params(envelope: _Envelope, key: str) -> Any:
    params = envelope.get(key, {})
    if key != "arguments" or not isinstance(params, str):
        return params
    if not params:
        return None
    if (parsed := _json(params, "Your tool call's `arguments` string")) is None:
        raise MalformedOutput("Your tool call's `arguments` string must hold a JSON object.")
    return parsed


def _confidence(value: Any) -> float | None:
    if value is None:
        return None
    if type(value) not in (int, float, Decimal) or not 0 <= value <= 1:
        raise MalformedOutput("Your tool call's `confidence` must be a number from 0 to 1.")
    return float(value)
