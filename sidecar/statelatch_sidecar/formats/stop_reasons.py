"""The stop reasons with which each vendor says that a model finished its output.

A vendor closes the JSON of a call that was cut off, so the call itself looks whole. Vendors also
keep adding ways to stop, so a reason that is not listed here is never taken for a good one.
"""

from collections.abc import Mapping
from typing import Any

_OPENAI_CHAT = ("stop", "tool_calls", "function_call")
_OPENAI_RESPONSES = ("completed",)
# Not `stop_sequence`: the sequence may have occurred inside the call's input.
_ANTHROPIC = ("end_turn", "tool_use")
_BEDROCK = ("end_turn", "tool_use")
_MCP_SAMPLING = ("endTurn", "toolUse")
_GEMINI = ("STOP",)
_OLLAMA = ("stop",)

_GOOD_BY_KEY: dict[str, tuple[object, ...]] = {
    "finish_reason": _OPENAI_CHAT + _GEMINI,
    "finishReason": _OPENAI_CHAT + _GEMINI,
    # A router's copy of what the vendor behind it said.
    "native_finish_reason": _OPENAI_CHAT + _OPENAI_RESPONSES + _ANTHROPIC + _GEMINI,
    "status": _OPENAI_RESPONSES,
    "stop_reason": _ANTHROPIC,
    "stopReason": _BEDROCK + _MCP_SAMPLING,
    "done": (True,),
    "done_reason": _OLLAMA,
    "doneReason": _OLLAMA,
}
# These keys are null only while a reply is still being streamed.
NULL_WHILE_STREAMING = ("finish_reason", "finishReason", "stop_reason", "stopReason")


def is_finished(envelope: Mapping[str, Any]) -> bool:
    """Whether every stop reason that the object gives is a good one. It need not give any."""
    reasons = {key: envelope[key] for key in _GOOD_BY_KEY if envelope.get(key) is not None}
    # Beside `finish_reason`, vLLM's `stop_reason` is the id of the model's last token.
    if "finish_reason" in reasons and type(reasons.get("stop_reason")) is int:
        del reasons["stop_reason"]
    if not reasons and any(key in envelope for key in NULL_WHILE_STREAMING):
        return False
    # LangChain keeps the vendor's stop reason in a message's metadata.
    metadata = envelope.get("response_metadata")
    if isinstance(metadata, dict) and not is_finished(metadata):
        return False
    return all(reason in _GOOD_BY_KEY[key] for key, reason in reasons.items())
