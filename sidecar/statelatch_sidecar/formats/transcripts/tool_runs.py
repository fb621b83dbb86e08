"""Merging what the spans of tools say into the calls that the model's messages hold."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from statelatch_sidecar.formats.transcripts.conversation import BadEntry, RecordedCall, Step
from statelatch_sidecar.formats.transcripts.rows import canonical

CAPTURE_ADVICE = "have the instrumentation capture content on spans"
INCOMPLETE_RUN = (
    "a tool's span lacks `gen_ai.tool.name` or `gen_ai.tool.call.arguments`, and is not judged; "
    + CAPTURE_ADVICE
)


class ToolRun(NamedTuple):
    """One run of a tool, as its own span records it."""

    call: RecordedCall
    is_whole: bool
    """Whether it has the name and the arguments of its call."""
    end_us: int
    place: str
    earliest_step: int = 0
    """The position of the first step that can be its call."""


def with_runs(
    steps: Sequence[Step], runs: Sequence[ToolRun]
) -> tuple[tuple[Step, ...], list[BadEntry]]:
    """The steps with each call's time and outcome, and with the runs that no message holds.

    Such a run that does not say what was called is returned as a bad entry.
    """
    if not runs:
        return tuple(steps), []
    merged = list(steps)
    # Positions of calls by their id, by their params, and by their name alone.
    waiting: dict[tuple[str, ...], deque[int]] = defaultdict(deque)
    for position, step in enumerate(steps):
        if isinstance(step, RecordedCall):
            waiting["id", step.id, ""].append(position)
            waiting["id", step.id, step.action].append(position)
            waiting["params", step.action, canonical(step.params_json)].append(position)
            waiting["name", step.action].append(position)
    unmatched, matched = [], set()
    for run in runs:
        call = run.call
        positions = _with_id(waiting, call)
        if not positions and run.is_whole:
            positions = waiting["params", call.action, canonical(call.params_json)]
        elif not positions:
            positions = waiting["name", call.action]
        while positions and (positions[0] in matched or positions[0] < run.earliest_step):
            positions.popleft()
        if not positions:
            unmatched.append(run)
            continue
        matched.add(position := positions.popleft())
        asked = merged[position]
        assert isinstance(asked, RecordedCall)
        result = call.result if asked.result is None else asked.result
        failed = asked.failed or call.failed
        merged[position] = replace(asked, result=result, failed=failed, time_us=call.time_us)
    problems = [BadEntry(run.place, INCOMPLETE_RUN) for run in unmatched if not run.is_whole]
    return _inserted(merged, [run for run in unmatched if run.is_whole]), problems


def _with_id(waiting: dict[tuple[str, ...], deque[int]], call: RecordedCall) -> deque[int] | None:
    """Ids repeat, so the calls that also have the run's name come first."""
    if not call.id:
        return None
    return waiting["id", call.id, call.action] or waiting["id", call.id, ""]


def _inserted(steps: list[Step], runs: list[ToolRun]) -> tuple[Step, ...]:
    """The steps with the runs among them by time. Runs that overlap make one turn."""
    turn = max((step.turn for step in steps if isinstance(step, RecordedCall)), default=-1)
    calls: deque[RecordedCall] = deque()
    end_us = -1
    for run in runs:
        turn += (run.call.time_us or 0) >= end_us
        end_us = max(end_us, run.end_us)
        calls.append(replace(run.call, turn=turn))
    merged: list[Step] = []
    for step in steps:
        while calls and (calls[0].time_us or 0) < (step.time_us or 0):
            merged.append(calls.popleft())
        merged.append(step)
    return (*merged, *calls)
