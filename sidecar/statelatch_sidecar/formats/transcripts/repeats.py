"""Joining the rows that repeat a conversation, so that each call is counted once.

A row goes on from another whose whole fingerprint is that of one of its beginnings. Only one row
may do so, which keeps apart two conversations that start alike. Where ids prove that more rows go
on from the same one, as after a reply was generated again, each later row starts a branch.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter

from statelatch_sidecar.formats.transcripts.conversation import (
    BadEntry,
    Conversation,
    RecordedCall,
    Step,
    UserMessage,
)
from statelatch_sidecar.formats.transcripts.rows import Fingerprint, Row
from statelatch_sidecar.formats.transcripts.spool import Spool
from statelatch_sidecar.formats.transcripts.tool_runs import ToolRun, with_runs

_WHEN = attrgetter("when")


@dataclass(slots=True, eq=False)
class Node:
    """What stays in memory of a row, while the row itself is spooled."""

    offset: int
    position: int
    time_us: int
    owner: str
    whole: Fingerprint
    is_logged: bool
    # Offsets of the tool runs that followed the row.
    runs: list[int] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)
    # An earlier row of its conversation, and how many of this row's steps its parent has too.
    ancestor: "Node | None" = None
    shared_steps: int = 0

    @property
    def when(self) -> tuple[int, int]:
        return self.time_us, self.position

    def root(self) -> "Node":
        node = self
        while node.ancestor:
            node.ancestor = node.ancestor.ancestor or node.ancestor
            node = node.ancestor
        return node

    def adopt(self, child: "Node", shared_steps: int) -> None:
        self.children.append(child)
        child.ancestor, child.shared_steps = self, shared_steps

    def is_surely_with(self, other: "Node") -> bool:
        """Whether ids prove that a row which repeats this one is of the same conversation."""
        if self.whole.has_unique_id:
            return self.is_logged or self.owner == other.owner
        return bool(self.owner)


@dataclass(frozen=True, slots=True)
class _Thread:
    """A conversation as far as one of its rows."""

    steps: tuple[Step, ...] = ()
    runs: tuple[ToolRun, ...] = ()
    built_in_calls: int = 0
    problems: frozenset[str] = frozenset()


class Rows:
    """The rows of one file."""

    def __init__(self, rows: Spool[Row], runs: Spool[ToolRun]) -> None:
        self._rows, self._runs = rows, runs
        self._nodes: list[Node] = []

    def add(self, row: Row, position: int) -> Node:
        owner, whole = row.conversation_id or row.loose_id, row.fingerprints[-1]
        node = Node(self._rows.put(row), position, row.time_us or 0, owner, whole, row.is_logged)
        self._nodes.append(node)
        return node

    def add_run(self, node: Node, run: ToolRun) -> None:
        node.runs.append(self._runs.put(run))

    def joined(self) -> list[Node]:
        """Join the rows, and return the first of each conversation in the order of the file."""
        self._nodes.sort(key=_WHEN)
        # By their digest: the rows that no other goes on from yet, and the last row.
        free: dict[bytes, list[Node]] = defaultdict(list)
        last: dict[bytes, Node] = {}
        for node in self._nodes:
            digest = node.whole.digest
            if (same := last.get(digest)) and same.is_surely_with(node):
                free[digest].pop().adopt(node, node.whole.step_count)
            free[digest].append(node)
            last[digest] = node
        for node in self._nodes:
            if not node.ancestor:
                self._find_parent(node, free, last)
        roots = (node for node in self._nodes if not node.ancestor)
        return sorted(roots, key=attrgetter("position"))

    def _find_parent(
        self, node: Node, free: dict[bytes, list[Node]], last: dict[bytes, Node]
    ) -> None:
        beginnings = self._rows.get(node.offset).fingerprints[0 if node.owner else 1 : -1]
        for digest, step_count, _ in reversed(beginnings):
            if digest not in last or last[digest].root() is node:
                continue
            waiting, is_sure = free[digest], last[digest].is_surely_with(node)
            index = max(bisect(waiting, node.when, key=_WHEN) - 1, 0)
            if waiting and (is_sure or waiting[index].time_us <= node.time_us):
                if waiting[index].root() is not node:
                    waiting.pop(index).adopt(node, step_count)
                return
            if is_sure:
                last[digest].adopt(node, step_count)
                return

    def conversations(self, root: Node) -> Iterator[Conversation | BadEntry]:
        """The conversation that starts with this row, and its branches, each with its problems."""
        # Each row, the thread that it goes on from, and whether it starts a branch.
        unvisited = [(root, _Thread(), False)]
        problems: list[BadEntry] = []
        built_in_calls = 0
        while unvisited:
            node, before, is_branch = unvisited.pop()
            row = self._rows.get(node.offset)
            thread = self._extended(_as_history(before) if is_branch else before, row, node)
            problems += [bad for bad in row.problems if bad.problem not in before.problems]
            built_in_calls += thread.built_in_calls - before.built_in_calls
            unvisited += reversed([(child, thread, n > 0) for n, child in enumerate(node.children)])
            if not node.children:
                steps, unjudged_runs = with_runs(thread.steps, thread.runs)
                yield Conversation(row.name, steps, built_in_calls)
                yield from problems + unjudged_runs
                problems, built_in_calls = [], 0

    def _extended(self, thread: _Thread, row: Row, node: Node) -> _Thread:
        shared, added = row.steps[: node.shared_steps], row.steps[node.shared_steps :]
        # A trimmed history counts its turns from where it starts.
        shift = max(_last_turn(thread.steps) - _last_turn(shared), 0)
        steps = _with_results(thread.steps, shared)
        for step in added:
            if shift and isinstance(step, RecordedCall):
                step = replace(step, turn=step.turn + shift)
            if row.time_us and not step.time_us:
                step = replace(step, time_us=row.time_us)
            steps.append(step)
        # A tool that ran now was called since the user last spoke.
        earliest = max((n for n, s in enumerate(steps) if isinstance(s, UserMessage)), default=0)
        runs = (self._runs.get(offset)._replace(earliest_step=earliest) for offset in node.runs)
        return _Thread(
            tuple(steps),
            (*thread.runs, *runs),
            max(thread.built_in_calls, row.built_in_calls),
            thread.problems.union(bad.problem for bad in row.problems),
        )


def _with_results(steps: tuple[Step, ...], copies: list[Step]) -> list[Step]:
    """The steps, with the results that only the copies of the last of them have.

    A result that is known stays, since a host may shorten old results in its history.
    """
    filled = list(steps)
    for index in range(-min(len(steps), len(copies)), 0):
        match steps[index], copies[index]:
            case RecordedCall(result=None) as call, RecordedCall() as copy if call.id == copy.id:
                filled[index] = replace(call, result=copy.result, failed=copy.failed)
    return filled


def _last_turn(steps: tuple[Step, ...] | list[Step]) -> int:
    return next((step.turn for step in reversed(steps) if isinstance(step, RecordedCall)), -1)


def _as_history(thread: _Thread) -> _Thread:
    steps = (replace(s, repeated=True) if isinstance(s, RecordedCall) else s for s in thread.steps)
    runs = (run._replace(call=replace(run.call, repeated=True)) for run in thread.runs)
    return replace(thread, steps=tuple(steps), runs=tuple(runs))
