"""Recorded calls with their params and results parsed."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from statelatch_sidecar.authoring.learning.failures import FailureSigns, flags_an_error
from statelatch_sidecar.domain.limits import RESULT_BYTES
from statelatch_sidecar.formats.strict_json import JsonError, parse_json, plain
from statelatch_sidecar.formats.strict_yaml import parse_yaml
from statelatch_sidecar.formats.transcripts import Conversation, RecordedCall, UserMessage

# How YAML or Python's text of a list or a mapping begins, and prose seldom does.
_YAML_START = re.compile(r"- |[\[{]|[a-z_]\w*:\s")


@dataclass(eq=False, slots=True)
class Call:
    """A call, and what came of it. One with no recorded result neither succeeded nor failed."""

    action: str
    # The number of its conversation, and its place among that conversation's calls.
    conversation: int
    index: int
    # Whether it belongs to another conversation, from which its own branched.
    repeated: bool
    # None if they are no JSON object.
    params: dict[str, Any] | None
    # The user's messages in lower case, and how many of them came before the call.
    messages: list[str]
    messages_before: int
    succeeded: bool = False
    failed: bool = False
    text: str = ""
    # The list or mapping that the text holds, or else the text itself.
    result: Any = None
    is_yaml: bool = False

    def user_said(self, value: str) -> bool:
        text = value.lower()
        return any(text in message for message in islice(self.messages, self.messages_before))


def parsed_calls(
    conversations: Mapping[int, Conversation],
    action_of: Callable[[RecordedCall], str],
    signs: FailureSigns,
) -> list[list[Call]]:
    """The calls of each conversation."""
    parsed = []
    for number, conversation in conversations.items():
        calls: list[Call] = []
        said: list[str] = []
        for step in conversation.steps:
            if isinstance(step, UserMessage):
                said.append(step.text.lower())
                continue
            call = Call(
                action_of(step), number, len(calls), step.repeated, _params(step), said, len(said)
            )
            if step.result is not None:
                call.text = step.result
                call.failed = step.failed or signs.shows_in(call.text) or flags_an_error(call.text)
                call.succeeded = not call.failed
            if call.succeeded:
                call.result, call.is_yaml = _result(call.text)
            calls.append(call)
        parsed.append(calls)
    return parsed


def _params(call: RecordedCall) -> dict[str, Any] | None:
    try:
        params = plain(parse_json(call.params_json or "{}"))
    except JsonError:
        return None
    return params if isinstance(params, dict) else None


def _result(text: str) -> tuple[Any, bool]:
    """The value of a result, and whether it takes `result_format: yaml` to read it."""
    if len(text) <= RESULT_BYTES and _YAML_START.match(text.lstrip()):
        with suppress(JsonError):
            return parse_json(text, replace_unsafe=True), False
        with suppress(JsonError):
            if isinstance(value := parse_yaml(text), dict | list):
                return value, True
    return text, False
