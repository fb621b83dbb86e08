"""Reading a Pydantic AI conversation, and what the adapter keeps in a reply's `metadata`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypedDict

from pydantic_ai import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextContent,
    ToolReturnPart,
    UserPromptPart,
)

from statelatch import _notes as notes
from statelatch import _offers as offers
from statelatch._dispatcher import digest, distinct_id
from statelatch._offers import Offer
from statelatch._payloads import new_id

_MARK = "statelatch"


class Mark(TypedDict):
    """What a reply's calls need for any process to answer them alike. It is never sent."""

    origin: str
    backend_actions: list[str]
    # The tools that the policy only observes.
    unenforced: list[str]
    # The position, the request id and the decision id of each call that has opened a review.
    reviews: list[tuple[int, str, str]]


def reply_metadata(offer: Offer, tools: Iterable[str], note: str) -> dict[str, Any]:
    """Return what to keep on the reply to a request: its note, and its calls' identity."""
    mark = Mark(
        origin=new_id(),
        backend_actions=sorted(offer.backend_actions),
        unenforced=sorted(filter(offer.leaves_unchanged, tools)),
        reviews=[],
    )
    return {_MARK: mark, notes.KEY: note} if note else {_MARK: mark}


def replace_repeated_ids(reply: ModelResponse, before: Sequence[ModelMessage]) -> None:
    """Give each call an id of its own. The framework would end the run on a repeated one."""
    earlier = (each for each in before if isinstance(each, ModelResponse))
    seen = {call.tool_call_id for each in earlier for call in each.tool_calls}
    for call in reply.tool_calls:
        call.tool_call_id = distinct_id(call.tool_call_id, seen)


def is_finished(reply: ModelResponse) -> bool:
    """Return whether a reply ended well. The framework has None for a reason that it lacks."""
    vendors_reason = (reply.provider_details or {}).get("finish_reason")
    return offers.is_finished([reply.finish_reason, vendors_reason])


def last_reply(messages: Sequence[ModelMessage]) -> tuple[ModelResponse | None, Mark | None]:
    """Return the model's latest reply, and its mark."""
    reply = next((each for each in reversed(messages) if isinstance(each, ModelResponse)), None)
    return reply, ((reply and reply.metadata) or {}).get(_MARK)


def from_user(messages: Sequence[ModelMessage], prompt: object) -> list[tuple[str, str]]:
    """Return a request id and the text of each message of the user's that nothing has answered."""
    said = []
    unanswered = takewhile(lambda each: isinstance(each, ModelRequest), reversed(messages))
    for request in reversed(list(unanswered)):
        # Beside results, the user's role also carries the `content` of a tool's `ToolReturn`.
        has_results = any(isinstance(part, ToolReturnPart) for part in request.parts)
        for position, part in enumerate(request.parts):
            if isinstance(part, UserPromptPart) and (part.content == prompt or not has_results):
                text = _text(part)
                said.append((digest(part.timestamp.isoformat(), position, text), text))
    return said


def shown(messages: Sequence[ModelMessage], note: str) -> tuple[list[ModelMessage], str]:
    """Return the messages to send, and the note to keep on the reply."""
    return notes.place(
        _without_refused(messages), note, kept=_kept_note, can_carry=_can_carry, extended=_with_text
    )


def _text(part: UserPromptPart) -> str:
    items = [part.content] if isinstance(part.content, str) else part.content
    texts = (item.content if isinstance(item, TextContent) else item for item in items)
    return "\n".join(text for text in texts if isinstance(text, str))


def _without_refused(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    """Return a conversation without the user's messages that the policy refused."""
    kept: list[ModelMessage] = []
    refused = False
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            refused = (message.metadata or {}).get(offers.STOP_KEY) == "refused"
        if not refused:
            kept.append(message)
        elif isinstance(message, ModelRequest):
            parts = [part for part in message.parts if not isinstance(part, UserPromptPart)]
            kept += [replace(message, parts=parts)] if parts else []
    return kept[::-1]


def _kept_note(message: ModelMessage) -> str | None:
    is_reply = isinstance(message, ModelResponse)
    return str((message.metadata or {}).get(notes.KEY, "")) if is_reply else None


def _carriers(message: ModelMessage) -> list[int]:
    """Return the places of prompts and plain results. A typed result must stay as it is."""
    kinds = (UserPromptPart, ToolReturnPart)
    return [place for place, part in enumerate(message.parts) if type(part) in kinds]


def _can_carry(message: ModelMessage) -> bool:
    return bool(_carriers(message))


def _with_text(message: ModelMessage, text: str) -> ModelMessage:
    """Return a copy of a request, with text at the end of its last prompt or result."""
    assert isinstance(message, ModelRequest)
    parts: list[Any] = list(message.parts)
    place = _carriers(message)[-1]
    part = parts[place]
    if isinstance(part, ToolReturnPart):
        content = with_text(part, text)
    elif isinstance(part.content, str):
        content = f"{part.content}\n\n{text}"
    else:
        content = [*part.content, text]
    parts[place] = replace(part, content=content)
    return replace(message, parts=parts)


def with_text(result: ToolReturnPart, text: str, separator: str = "\n\n") -> Any:
    """Return a result's content as text, followed by more text and by the result's files."""
    joined = f"{result.model_response_str(wrap_if_error=False)}{separator}{text}"
    return [joined, *result.files] if result.files else joined
