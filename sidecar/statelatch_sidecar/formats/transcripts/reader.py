"""The conversations in a file.

Any entry may go on from any other, so the file is read to its end first. Its rows wait in a
temporary file, and memory holds only one entry or conversation, and a short index of the rows.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO

from statelatch_sidecar.formats.strict_json import safe_text
from statelatch_sidecar.formats.transcripts import layouts
from statelatch_sidecar.formats.transcripts.conversation import BadEntry, Conversation
from statelatch_sidecar.formats.transcripts.hidden_calls import hides_a_call
from statelatch_sidecar.formats.transcripts.json_entries import JsonEntry, read_entries
from statelatch_sidecar.formats.transcripts.messages import is_message, read_message
from statelatch_sidecar.formats.transcripts.otlp import is_export
from statelatch_sidecar.formats.transcripts.repeats import Node, Rows
from statelatch_sidecar.formats.transcripts.rows import Row
from statelatch_sidecar.formats.transcripts.spans import Spans
from statelatch_sidecar.formats.transcripts.spool import Spool
from statelatch_sidecar.formats.transcripts.timeline import Timeline
from statelatch_sidecar.formats.transcripts.times import UnreadableTime, time_of

_SPOOL_MEMORY_BYTES = 4 * 1024 * 1024
_FORMS = (
    "The forms that are read, as JSON or JSON Lines, are the messages of OpenAI Chat, OpenAI "
    "Responses, Anthropic, Gemini, Bedrock Converse, LangChain, LangGraph and the Vercel AI SDK, "
    "also in logs of requests such as Langfuse's and LiteLLM's, and OpenTelemetry GenAI spans as "
    "OTLP JSON."
)
_NO_MESSAGES = (
    "it has no messages; expected a list of them, "
    "bare or under `messages`, `contents`, or `input` and `output`"
)
_OUTSIDE = "it holds something like a tool call outside its messages, which is not judged"


def read_conversations(
    stream: BinaryIO, name: str, on_entry: Callable[[], None] = lambda: None
) -> Iterator[Conversation | BadEntry]:
    """Read a seekable JSON or JSON Lines file from its start, yielding at least one item.

    Whatever cannot be read, and may be or hold a call, is named in a `BadEntry`. A file with no
    conversation gives one, which lists the forms. A conversation with no id gets `name:N`, where N
    is the number of a line or entry of it. `on_entry` is called as each entry is read.
    """
    with SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as spool_file:
        recording = _Recording(safe_text(name), spool_file)
        for position, entry in enumerate(read_entries(stream)):
            recording.add(entry, position)
            on_entry()
        yield from recording.finish()


class _Recording:
    """What has been read of one file."""

    def __init__(self, name: str, spool_file: IO[bytes]) -> None:
        self._name = name
        self._rows = Rows(Spool(spool_file), Spool(spool_file))
        self._spans = Spans(Spool(spool_file))
        self._entries: Spool[JsonEntry] = Spool(spool_file)
        self._problems: Spool[BadEntry] = Spool(spool_file)
        # The position and offset of each bad entry, and of each single message by its conversation.
        self._bad: list[tuple[int, int]] = []
        self._single: dict[str, list[tuple[int, int]]] = defaultdict(list)
        # The conversation of the last single message, which the next has too unless it names one.
        self._current = ""

    def add(self, entry: JsonEntry | BadEntry, position: int) -> None:
        try:
            if isinstance(entry, BadEntry):
                self._name_bad(entry, position)
            elif is_export(entry.value):
                self._spans.add(entry.value, position, entry.place)
            elif is_message(entry.value):
                self._current = _owner(entry.value) or self._current
                offset = self._entries.put(entry)
                self._single[self._current].append((position, offset))
            else:
                self._add_row(entry, position)
        except RecursionError:
            self._name_bad(BadEntry(entry.place, "it nests too deeply"), position)

    def finish(self) -> Iterator[Conversation | BadEntry]:
        for owner in list(self._single):
            self._join_messages(owner)
        of_spans = list(self._spans.add_to(self._rows))
        roots = self._rows.joined()
        self._bad.sort()
        if not roots:
            nothing = BadEntry("line 1", "the file holds no conversation")
            first = self._problems.get(self._bad[0][1]) if self._bad else nothing
            first = of_spans[0] if of_spans else first
            yield BadEntry(first.place, f"{first.problem}. Nothing in the file was read. {_FORMS}")
            return
        found: Iterator[tuple[int, Node | int]] = heapq.merge(
            ((root.position, root) for root in roots), self._bad, key=itemgetter(0)
        )
        for _, item in found:
            if isinstance(item, Node):
                yield from self._rows.conversations(item)
            else:
                yield self._problems.get(item)
        yield from of_spans

    def _name_bad(self, bad: BadEntry, position: int) -> None:
        self._bad.append((position, self._problems.put(bad)))

    def _add_row(self, entry: JsonEntry, position: int) -> None:
        layout = layouts.layout_of(entry.value)
        if not layout.messages:
            if not layout.is_checkpoint:
                self._name_bad(BadEntry(entry.place, self._why_no_row(entry.value)), position)
            return
        row = self._new_row(entry, layout)
        timeline = row.read(layout.messages, entry.place)
        if timeline.is_empty and row.problems:
            self._name_bad(row.problems[0], position)
            return
        if hides_a_call(layout.entry, set(map(id, layout.messages)), timeline.call_ids):
            row.problems.append(BadEntry(entry.place, _OUTSIDE))
        self._rows.add(row, position)
        self._current = ""
        if "" in self._single:
            self._join_messages("")

    def _why_no_row(self, value: Any) -> str:
        if self._single and isinstance(value, dict) and "type" in value:
            return "it is an item of an unknown type that may be a call, and is not judged"
        return _NO_MESSAGES

    def _new_row(self, entry: JsonEntry, layout: layouts.Layout) -> Row:
        fields = layout.entry
        own_id, session_id = layouts.own_id(fields, "id"), layouts.session_id(fields)
        conversation_id = layouts.conversation_id(fields)
        loose_id = session_id or ("" if layout.is_request else own_id)
        names = [
            *(() if layout.is_request else [own_id]),
            *(conversation_id, session_id, own_id, layouts.own_id(fields, "request_id")),
        ]
        row = Row(
            next(filter(None, names), f"{self._name}:{entry.number}"), conversation_id, loose_id
        )
        try:
            row.time_us = time_of(fields)
        except UnreadableTime as error:
            row.problems.append(BadEntry(entry.place, f"it {error}"))
        row.is_logged = bool(layout.is_request or row.time_us or conversation_id)
        return row

    def _join_messages(self, owner: str) -> None:
        """Make one row of the single messages of a conversation."""
        stored, timeline = self._single.pop(owner), Timeline()
        for position, offset in stored:
            entry = self._entries.get(offset)
            for problem in read_message(entry.value, timeline):
                self._name_bad(BadEntry(entry.place, f"it {problem}"), position)
        if not timeline.is_empty:
            position, offset = stored[0]
            row = Row(owner or f"{self._name}:{self._entries.get(offset).number}", owner)
            row.take(timeline)
            self._rows.add(row, position)


def _owner(message: dict[str, Any]) -> str:
    return layouts.conversation_id(message) or layouts.session_id(message)
