"""Reading and marking LangChain's messages. All that a call's identity rests on is in them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile, takewhile
from typing import Any, NamedTuple, TypeVar

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langgraph.types import Command

from statelatch import _notes as notes
from statelatch._dispatcher import digest, distinct_id
from statelatch._offers import STOP_KEY, STOP_TEXTS, Offer, RunStop, is_finished
from statelatch._payloads import attachment_text, new_id, output_text

M = TypeVar("M", bound=BaseMessage)

_ORIGIN = "statelatch_origin"
_BACKEND_ACTIONS = "statelatch_backend_actions"
_ACTIONS = "statelatch_actions"
_STRICT = "statelatch_strict"
_ANSWER = "statelatch-"
_TEXT_OR_MEDIA = ("text", "image", "image_url", "audio", "video")
_STOP_REASON_KEYS = (
    "finish_reason",
    "finishReason",
    "native_finish_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "status",
)


def of(state: Any) -> Sequence[BaseMessage]:
    """Return the conversation in a graph's state."""
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", 0)
    if not isinstance(found, Sequence):
        raise TypeError("the graph's state must keep its conversation under `messages`")
    return found


def from_user(messages: Sequence[BaseMessage]) -> list[tuple[str, str]]:
    """Return a request id and the text of each of the user's latest messages in a row.

    Those before were told in their own turn. LangChain marks what it writes in the user's role,
    such as a summary, with `lc_source`.
    """
    spoken = [
        message
        for message in messages
        if isinstance(message, AIMessage)
        or (isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs)
    ]
    for message in takewhile(_is_human, reversed(spoken)):
        message.id = message.id or new_id()
    latest = takewhile(_is_human, dropwhile(lambda m: not _is_human(m), reversed(spoken)))
    return [(digest(said.id, said.text), str(said.text)) for said in latest if said.id][::-1]


def _is_human(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage)


def stopped(stop: RunStop) -> AIMessage:
    """Return the message that is said in the model's place."""
    return AIMessage(STOP_TEXTS[stop], response_metadata={STOP_KEY: stop})


def _without_refused(messages: Sequence[M]) -> list[M]:
    """Return a conversation without the user's messages that the policy refused."""
    kept, refused = [], False
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            refused = message.response_metadata.get(STOP_KEY) == "refused"
        if not (refused and isinstance(message, AIMessage | HumanMessage)):
            kept.append(message)
    return kept[::-1]


def for_model(messages: Sequence[M], note: str) -> tuple[list[M], str]:
    """Return a conversation as the model is sent it, and the note to keep on its reply."""
    return notes.place(
        _without_refused(messages),
        note,
        kept=lambda m: m.response_metadata.get(notes.KEY, "") if isinstance(m, AIMessage) else None,
        can_carry=lambda message: isinstance(message, HumanMessage | ToolMessage),
        extended=with_text,
    )


def keep(reply: BaseMessage, note: str, *, strict: bool) -> None:
    """Keep on a model's reply what later steps must know of its request."""
    if isinstance(reply, AIMessage):
        facts = {notes.KEY: note, _STRICT: strict}
        reply.response_metadata = reply.response_metadata | {k: v for k, v in facts.items() if v}


def mark(
    reply: BaseMessage,
    offer: Offer,
    before: Sequence[BaseMessage],
    beside: Sequence[BaseMessage] = (),
) -> None:
    """Give a model's calls an origin, and distinct ids by which LangGraph pairs their results.

    The origin comes from what the model was answering, and not from its own earlier replies. If a
    crash loses those, and the model makes the same calls again, they are duplicates.
    """
    if not (isinstance(reply, AIMessage) and reply.tool_calls):
        return
    ids = [m.id for m in before if m is before[-1] or not isinstance(m, AIMessage)]
    origin = digest(ids) if ids and ids[-1] else new_id()
    actions = [call["name"] for call in reply.tool_calls]
    bound = [action for action in actions if action in offer.backend_actions]
    marks = {_ORIGIN: origin, _ACTIONS: actions, _BACKEND_ACTIONS: bound}
    reply.response_metadata = {**reply.response_metadata, **marks}
    seen: set[str] = set()
    # A structured response comes with its result, so its call must keep its id.
    answered = {result.name for result in beside if isinstance(result, ToolMessage)}
    for call in sorted(reply.tool_calls, key=lambda call: call["name"] not in answered):
        call["id"] = distinct_id(call["id"], seen)


class OpenCall(NamedTuple):
    """A call of the model's last message that has no result yet."""

    id: str | None
    origin: str
    position: int
    # Whether each action that the message asked for had a backend when the model was prompted.
    backends: Mapping[str, bool]
    # Whether the model finished the message.
    is_finished: bool
    # Whether strict mode made the model write null for each param that it would have left out.
    is_strict: bool


def next_call(messages: Sequence[BaseMessage]) -> OpenCall | None:
    """Return the model's first call that has no result. A new user message drops every call."""
    results = list(takewhile(lambda message: not isinstance(message, AIMessage), messages[::-1]))
    if len(results) == len(messages) or any(map(_is_human, results)):
        return None
    asked = messages[-len(results) - 1]
    assert isinstance(asked, AIMessage)
    answered = {result.tool_call_id for result in results if isinstance(result, ToolMessage)}
    ids = [call["id"] for call in asked.tool_calls]
    for position, call in enumerate(asked.tool_calls):
        if call["id"] in answered:
            continue
        origin = asked.response_metadata.get(_ORIGIN) or (asked.id and digest(asked.id))
        if not origin or None in ids or len(set(ids)) < len(ids):
            raise ValueError("these calls cannot be told apart; call the model through `bind`")
        backends = dict.fromkeys(asked.response_metadata.get(_ACTIONS, ()), False)
        backends |= dict.fromkeys(asked.response_metadata.get(_BACKEND_ACTIONS, ()), True)
        finished = is_finished(map(asked.response_metadata.get, _STOP_REASON_KEYS))
        strict = _STRICT in asked.response_metadata
        return OpenCall(call["id"], origin, position, backends, finished, strict)
    return None


def answer_id(call: OpenCall) -> str:
    """Return the message id for a call's result, which `is_answer` recognises."""
    return _ANSWER + digest(call.origin, call.position, call.id)


def is_answer(message: BaseMessage) -> bool:
    return isinstance(message, ToolMessage) and (message.id or "").startswith(_ANSWER)


def result_in(output: Any, call_id: str | None) -> ToolMessage | None:
    """Return a call's result in a tool's output: a message, a command, or a list of these."""
    results = (message for message in _messages_in(output) if isinstance(message, ToolMessage))
    return next((result for result in results if result.tool_call_id == call_id), None)


def other_text(output: Any, call_id: str | None) -> str:
    """Return what a model would read of a tool's output, besides the text of the call's result."""
    texts: list[str] = []
    for message in _messages_in(output):
        if not (isinstance(message, ToolMessage) and message.tool_call_id == call_id):
            texts.append(message.text)
        texts += (_block_text(block) for block in message.content if isinstance(block, dict))
    return "\n".join(filter(None, texts))


def _block_text(block: Mapping[str, Any]) -> str:
    """Return what a content block holds that its message's `text` leaves out."""
    if block.get("type") in _TEXT_OR_MEDIA:
        return ""
    if isinstance(data := block.get("base64") or block.get("data"), str):
        return attachment_text(data)
    return output_text(block)


def _messages_in(output: Any) -> Iterator[BaseMessage]:
    if isinstance(output, BaseMessage):
        yield output
    elif isinstance(output, Command) and isinstance(output.update, Mapping):
        yield from _added_messages(output.update)
    elif isinstance(output, list):
        for item in output:
            yield from _messages_in(item)


def _added_messages(update: Mapping[str, Any]) -> list[BaseMessage]:
    added = update.get("messages", [])
    return convert_to_messages(added if isinstance(added, list) else [added])


def copied(output: Any, call_id: str | None, masked_text: str | None) -> Any:
    """Return a tool's output with a copy of the call's result.

    With `masked_text`, that is the result's content, and every other message is left out, since it
    may repeat a secret. Artifacts and other updates stay: no model is shown them.
    """
    if isinstance(output, list):
        items = (copied(item, call_id, masked_text) for item in output)
        return [item for item in items if item is not None]
    if isinstance(output, Command):
        if not (isinstance(output.update, Mapping) and "messages" in output.update):
            return output
        added = copied(_added_messages(output.update), call_id, masked_text)
        return replace(output, update={**output.update, "messages": added})
    if isinstance(output, ToolMessage) and output.tool_call_id == call_id:
        return output.model_copy(update={} if masked_text is None else {"content": masked_text})
    return output if masked_text is None else None


def result_text(result: ToolMessage | None) -> str:
    """Return a result as text for the sidecar. A list may hold content blocks or a tool's data."""
    if result is None:
        return ""
    content = result.content
    if isinstance(content, str) or any(isinstance(p, dict) and "type" in p for p in content):
        return str(result.text)
    return json.dumps(content, ensure_ascii=False)


def with_text(message: M, text: str) -> M:
    """Return a copy of a message, with text at its end."""
    extended = message.model_copy()
    add_text(extended, f"\n{text}")
    return extended


def add_text(result: BaseMessage, text: str) -> None:
    if isinstance(result.content, str):
        result.content += f"\n{text}"
    else:
        result.content = [*result.content, {"type": "text", "text": text}]
