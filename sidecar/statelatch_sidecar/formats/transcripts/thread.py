"""Building one conversation from rows that each go on from the one before."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from statelatch_sidecar.formats.transcripts.conversation import (
    BadEntry,
    Conversation,
    RecordedCall,
    Step,
    UserMessage,
)
from statelatch_sidecar.formats.transcripts.rows import Row
from statelatch_sidecar.formats.transcripts.tool_runs import ToolRun, with_runs


@dataclass(slots=True)
class Thread:
    """A conversation as far as one of its rows."""

    steps: list[Step] = field(default_factory=list)
    runs: list[ToolRun] = field(default_factory=list)
    last_turn: int = -1
    last_user_step: int = 0
    # What the rows so far hold that is not judged.
    seen_built_in_calls: int = 0
    seen_problems: set[str] = field(default_factory=set)
    # The part of that which this conversation reports. A branch leaves out what came before it.
    built_in_calls: int = 0
    problems: list[BadEntry] = field(default_factory=list)

    def extend(self, row: Row, shared_steps: int, runs: list[ToolRun]) -> None:
        """Add a row whose first `shared_steps` repeat the thread's last, and the runs after it."""
        shared = row.steps[:shared_steps]
        self._fill_results(shared)
        # A trimmed history counts its turns from where it starts.
        turns = (step.turn for step in shared if isinstance(step, RecordedCall))
        shift = max(self.last_turn - max(turns, default=-1), 0)
        for step in row.steps[shared_steps:]:
            if isinstance(step, UserMessage):
                self.last_user_step = len(self.steps)
            else:
                self.last_turn = step.turn + shift
                step = replace(step, turn=self.last_turn) if shift else step
            lacks_time = row.time_us and not step.time_us
            self.steps.append(replace(step, time_us=row.time_us) if lacks_time else step)
        # A tool that runs now was called since the user last spoke.
        self.runs += [run._replace(earliest_step=self.last_user_step) for run in runs]
        self.built_in_calls += max(row.built_in_calls - self.seen_built_in_calls, 0)
        self.seen_built_in_calls = max(row.built_in_calls, self.seen_built_in_calls)
        self.problems += [bad for bad in row.problems if bad.problem not in self.seen_problems]
        self.seen_problems.update(bad.problem for bad in row.problems)

    def branch(self) -> "Thread":
        """A copy in which all that has happened so far counts as reported."""
        return Thread(
            [replace(s, repeated=True) if isinstance(s, RecordedCall) else s for s in self.steps],
            [run._replace(call=replace(run.call, repeated=True)) for run in self.runs],
            self.last_turn,
            self.last_user_step,
            self.seen_built_in_calls,
            set(self.seen_problems),
        )

    def finish(self, name: str) -> Iterator[Conversation | BadEntry]:
        """The conversation, and then what it holds that is not judged."""
        steps, unjudged_runs = with_runs(self.steps, self.runs)
        yield Conversation(name, steps, self.built_in_calls)
        yield from self.problems + unjudged_runs

    def _fill_results(self, copies: list[Step]) -> None:
        """Take the results that only the copies have. A known one stays: hosts shorten old ones."""
        for index in range(-min(len(self.steps), len(copies)), 0):
            match self.steps[index], copies[index]:
                case RecordedCall(result=None) as call, RecordedCall() as copy if (
                    call.id == copy.id
                ):
                    self.steps[index] = replace(call, result=copy.result, failed=copy.failed)
