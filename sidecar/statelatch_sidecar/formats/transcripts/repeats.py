"""Joining the rows that repeat a conversation, so that each call is counted once.

A row goes on from another whose whole fingerprint is that of one of its prefixes. Only one row
may do so, which keeps apart two conversations that start alike. Where ids prove that more rows go
on from the same one, as after a reply was generated again, each later row starts a branch.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from statelatch_sidecar.formats.transcripts.conversation import BadEntry, Conversation
from statelatch_sidecar.formats.transcripts.rows import Fingerprint, Row
from statelatch_sidecar.formats.transcripts.spool import Spool
from statelatch_sidecar.formats.transcripts.thread import Thread
from statelatch_sidecar.formats.transcripts.tool_runs import ToolRun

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
        prefixes = self._rows.get(node.offset).fingerprints[0 if node.owner else 1 : -1]
        for digest, step_count, _ in reversed(prefixes):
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
        branches = [(root, Thread())]
        while branches:
            node, thread = branches.pop()
            while True:
                row = self._rows.get(node.offset)
                thread.extend(row, node.shared_steps, list(map(self._runs.get, node.runs)))
                if not node.children:
                    break
                node, *others = node.children
                branches += [(other, thread.branch()) for other in reversed(others)]
            yield from thread.finish(row.name)
