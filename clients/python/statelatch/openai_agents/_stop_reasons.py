"""Reading why a Chat Completions reply ended, which the SDK's models do not pass on."""

from collections.abc import AsyncIterator
from copy import copy
from typing import Any

from agents import Model, OpenAIResponsesModel

# Where the SDK's models for Chat Completions, LiteLLM and any-llm get a whole reply or a stream.
_FETCH_METHODS = ("_fetch_response", "_fetch_chat_response")


def watched(model: Model, reasons: list[object]) -> Model:
    """Return a model that keeps its latest reply's stop reasons in `reasons`.

    A Responses model needs no watching: the SDK ends the run on a reply that is incomplete.
    """
    method = next((name for name in _FETCH_METHODS if hasattr(model, name)), None)
    if method is None or isinstance(model, OpenAIResponsesModel):
        return model
    watching = copy(model)
    fetch = getattr(watching, method)

    async def fetch_and_read(*arguments: Any, **options: Any) -> Any:
        reasons.clear()
        fetched = await fetch(*arguments, **options)
        if isinstance(fetched, tuple):
            response, stream = fetched
            return response, _WatchedStream(stream, reasons)
        reasons.extend(_stop_reasons(fetched))
        return fetched

    setattr(watching, method, fetch_and_read)
    return watching


class _WatchedStream:
    """A proxy for a stream of chunks, which adds their stop reasons to a list."""

    def __init__(self, stream: Any, reasons: list[object]) -> None:
        self._stream, self._reasons = stream, reasons

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            self._reasons.extend(_stop_reasons(chunk))
            yield chunk


def _stop_reasons(reply: Any) -> list[object]:
    """Return the reasons in a reply or a chunk. A router keeps the vendor's own beside its own."""
    reasons: list[object] = []
    for choice in getattr(reply, "choices", None) or ():
        extra = getattr(choice, "provider_specific_fields", None) or {}
        native = getattr(choice, "native_finish_reason", extra.get("native_finish_reason"))
        reasons += [choice.finish_reason, native]
    return reasons
