"""Rows from spans that follow OpenTelemetry's conventions for generative AI.

A model's span is a request with its reply. A tool's span adds a time and an outcome to its call.
Spans are exported as they end, in batches, so they are put in order once all have been read.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from statelatch_sidecar.formats.strict_json import safe_text
from statelatch_sidecar.formats.transcripts.conversation import BadEntry, RecordedCall
from statelatch_sidecar.formats.transcripts.json_entries import parse_leniently
from statelatch_sidecar.formats.transcripts.otlp import Span, spans_in
from statelatch_sidecar.formats.transcripts.parts import Call, result_text
from statelatch_sidecar.formats.transcripts.repeats import Node, Rows
from statelatch_sidecar.formats.transcripts.rows import Row
from statelatch_sidecar.formats.transcripts.spool import Spool
from statelatch_sidecar.formats.transcripts.timeline import recorded_call
from statelatch_sidecar.formats.transcripts.tool_runs import CAPTURE_ADVICE, INCOMPLETE_RUN, ToolRun

_MESSAGE_KEYS = ("gen_ai.input.messages", "gen_ai.output.messages")
_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")
_AGENT_OPERATIONS = ("invoke_agent", "invoke_workflow", "agent_step")


class _Stored(NamedTuple):
    """Where a span is spooled. These sort by time, with a model's span before a tool's."""

    start_us: int
    is_tool: bool
    offset: int
    position: int
    place: str


class Spans:
    """The spans of one file."""

    def __init__(self, spool: Spool[Span]) -> None:
        self._spool = spool
        self._stored: list[_Stored] = []
        self._seen: set[tuple[str, str]] = set()
        self._conversation_by_trace: dict[str, str] = {}
        self._traces_with_requests: set[str] = set()
        # The models' spans that hold no messages: how many in each trace, and where the first is.
        self._empty_by_trace: Counter[str] = Counter()
        self._first_empty = ""
        # The latest row of each trace, conversation, and call id within a trace or in any.
        self._latest: dict[tuple[str, ...], Node] = {}

    def add(self, export: dict[str, Any], position: int, place: str) -> None:
        for span in spans_in(export):
            # An exporter sends a batch again if it gets no answer.
            if span.id and (span.trace_id, span.id) in self._seen:
                continue
            if conversation := _conversation_id(span):
                self._conversation_by_trace.setdefault(span.trace_id, conversation)
            operation = _operation(span)
            is_tool = operation == "execute_tool"
            if is_tool or any(map(span.attributes.get, _MESSAGE_KEYS)):
                offset = self._spool.put(span)
                self._stored.append(_Stored(span.start_us or 0, is_tool, offset, position, place))
                self._seen.add((span.trace_id, span.id))
                if not is_tool and operation not in _AGENT_OPERATIONS:
                    self._traces_with_requests.add(span.trace_id)
            elif operation in _MODEL_OPERATIONS and span.error is None:
                self._empty_by_trace[span.trace_id] += 1
                self._first_empty = self._first_empty or place

    def add_to(self, rows: Rows) -> Iterator[BadEntry]:
        """Add each span to the rows, and name the spans that lack their content."""
        for stored in sorted(self._stored):
            span = self._spool.get(stored.offset)
            if _tells_of_calls(span):
                del self._empty_by_trace[span.trace_id]
            if stored.is_tool:
                yield from self._add_run(span, stored, rows)
            # An agent's span sums up the requests within it.
            elif not (
                _operation(span) in _AGENT_OPERATIONS
                and span.trace_id in self._traces_with_requests
            ):
                self._add_request(span, stored, rows)
        if empty := self._empty_by_trace.total():
            problem = (
                f"{empty:,} of the models' spans have no `{_MESSAGE_KEYS[0]}`; {CAPTURE_ADVICE}"
            )
            yield BadEntry(self._first_empty, problem)

    def _add_request(self, span: Span, stored: _Stored, rows: Rows) -> None:
        row = self._row(span)
        sent, reply = (_messages(span, key, stored.place, row) for key in _MESSAGE_KEYS)
        row.read(sent + reply, stored.place)
        waiting = _waiting_calls(row) if reply else {}
        for index, call in waiting.items():
            row.steps[index] = replace(call, time_us=span.end_us)
        node = rows.add(row, stored.position)
        self._latest["trace", span.trace_id] = self._latest["owner", row.name] = node
        for call_id in filter(None, (call.id for call in waiting.values())):
            self._latest["call", span.trace_id, call_id] = self._latest["call", call_id] = node

    def _add_run(self, span: Span, stored: _Stored, rows: Rows) -> Iterator[BadEntry]:
        run, row = _run(span, stored.place), self._row(span)
        keys = [("call", span.trace_id, run.call.id), ("trace", span.trace_id)]
        keys += [("call", run.call.id), ("owner", row.name)]
        nodes = filter(None, map(self._latest.get, keys))
        node = next((node for node in nodes if row.conversation_id in ("", node.owner)), None)
        if not node and not run.is_whole:
            yield BadEntry(stored.place, INCOMPLETE_RUN)
            return
        if not node:
            row.read([], stored.place)
            node = self._latest["owner", row.name] = rows.add(row, stored.position)
        rows.add_run(node, run)

    def _row(self, span: Span) -> Row:
        owner = _conversation_id(span) or self._conversation_by_trace.get(span.trace_id, "")
        return Row(owner or span.trace_id or "trace", owner, is_logged=True, time_us=span.start_us)


def _waiting_calls(row: Row) -> dict[int, RecordedCall]:
    """The calls of the model's last turn that have no result yet, by their position."""
    calls = {n: step for n, step in enumerate(row.steps) if isinstance(step, RecordedCall)}
    last_turn = max((call.turn for call in calls.values()), default=0)
    return {n: call for n, call in calls.items() if call.turn == last_turn and call.result is None}


def _tells_of_calls(span: Span) -> bool:
    """Whether the span tells of its trace's calls, even if the models' spans are empty."""
    return _operation(span) in ("execute_tool", *_AGENT_OPERATIONS)


def _operation(span: Span) -> Any:
    return span.attributes.get("gen_ai.operation.name")


def _conversation_id(span: Span) -> str:
    return safe_text(str(span.attributes.get("gen_ai.conversation.id") or ""))


def _messages(span: Span, key: str, place: str, row: Row) -> list[Any]:
    """The messages of an attribute, which holds them as they are or as a string of JSON."""
    value = span.attributes.get(key) or []
    with suppress(ValueError, ArithmeticError, RecursionError):
        value = parse_leniently(value) if isinstance(value, str) else value
    if isinstance(value, list):
        return value
    row.problems.append(BadEntry(place, f"a span's `{key}` is cut off, or is no list in JSON"))
    return []


def _run(span: Span, place: str) -> ToolRun:
    name, call_id, arguments, result = (
        span.attributes.get(f"gen_ai.tool.{key}")
        for key in ("name", "call.id", "call.arguments", "call.result")
    )
    failed = span.error is not None or "error.type" in span.attributes
    if failed and result is None:
        result = span.error or span.attributes.get("error.type") or ""
    # Some instrumentations write every result as JSON, even a string.
    if isinstance(result, str) and result.startswith('"'):
        with suppress(ValueError):
            result = json.loads(result)
    call = recorded_call(Call(call_id, str(name or ""), arguments), 0, span.start_us)
    text = None if result is None else safe_text(result_text(result))
    is_whole = bool(name) and arguments is not None
    return ToolRun(replace(call, result=text, failed=failed), is_whole, span.end_us or 0, place)
