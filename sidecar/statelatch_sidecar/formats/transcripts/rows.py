"""A row: what one entry or span says of a conversation, which other rows may repeat."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from statelatch_sidecar.formats.transcripts.conversation import (
    BadEntry,
    RecordedCall,
    Step,
    UserMessage,
)
from statelatch_sidecar.formats.transcripts.messages import read_message
from statelatch_sidecar.formats.transcripts.timeline import Timeline

# Vendors' ids are random and longer than this. Shorter ones are counted up, like `call_0`.
_UNIQUE_ID_LENGTH = 16


class Fingerprint(NamedTuple):
    """What identifies a prefix of a row."""

    digest: bytes
    step_count: int
    has_unique_id: bool


@dataclass(slots=True)
class Row:
    """The steps of one entry or span, and what tells its conversation from others."""

    name: str
    conversation_id: str = ""
    """Rows that differ in it are never joined."""
    loose_id: str = ""
    """Rows that differ in it are joined only if they share a call with a unique id."""
    is_logged: bool = False
    """Whether it is a row of a log, whose host may trim or rewrite the history between rows."""
    time_us: int | None = None
    """The time of the steps that it adds, unless they have their own."""
    steps: list[Step] = field(default_factory=list)
    built_in_calls: int = 0
    problems: list[BadEntry] = field(default_factory=list)
    fingerprints: list[Fingerprint] = field(default_factory=list)
    """One for each prefix, from the empty one to the whole."""

    def read(self, messages: list[Any], place: str) -> Timeline:
        """Take the steps and problems of the messages, and return their timeline."""
        timeline = Timeline()
        for number, message in enumerate(messages, start=1):
            for problem in read_message(message, timeline):
                self.problems.append(BadEntry(place, f"message {number} {problem}"))
        self.take(timeline)
        return timeline

    def take(self, timeline: Timeline) -> None:
        """Take the steps of a finished timeline."""
        self.steps, self.built_in_calls = timeline.steps, timeline.built_in_calls
        chain, unique_ids = b"", set()
        for event, step_count in [(None, 0), *self._events(timeline)]:
            if isinstance(event, RecordedCall):
                if _is_unique(event) and event.id not in unique_ids:
                    unique_ids.add(event.id)
                    # Such a call identifies its conversation, whatever the log kept before it.
                    chain = b"" if self.is_logged else chain
                event = (event.id, event.namespace, event.action, canonical(event.params_json))
            chain = _digest(chain, event)
            scope = self.conversation_id or ("" if unique_ids else self.loose_id)
            self.fingerprints.append(
                Fingerprint(_digest(chain, scope), step_count, bool(unique_ids))
            )

    def _events(self, timeline: Timeline) -> Iterator[tuple[object, int]]:
        """What happened, in the order in which a log grows, each with the steps so far."""
        count = 0
        yield from self._reply(timeline, count)
        for _, group in groupby(self.steps, lambda step: getattr(step, "turn", None)):
            calls = []
            for step in group:
                count += 1
                if isinstance(step, UserMessage):
                    yield step.text, count
                    yield from self._reply(timeline, count)
                else:
                    calls.append(step)
                    yield step, count
            for call in calls:
                if call.result is not None and not (self.is_logged and _is_unique(call)):
                    yield ("result", call.result), count
            if calls:
                yield from self._reply(timeline, count)

    def _reply(self, timeline: Timeline, count: int) -> Iterator[tuple[object, int]]:
        if text := timeline.replies.get(count):
            yield ("reply", "" if self.is_logged else text), count


def canonical(params_json: str) -> str:
    """The params in one spelling, since a host may parse a reply and write it again."""
    try:
        return json.dumps(json.loads(params_json or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        return params_json


def _is_unique(call: RecordedCall) -> bool:
    # Some models put the tool's name in a counted id, as in `functions.get_order:0`.
    return len(call.id.replace(call.action, "", 1)) >= _UNIQUE_ID_LENGTH


def _digest(before: bytes, value: object) -> bytes:
    return hashlib.blake2b(before + ascii(value).encode(), digest_size=16).digest()
