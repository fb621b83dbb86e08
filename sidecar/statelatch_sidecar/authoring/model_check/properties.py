"""Searching for the shortest path that breaks a property.

The first search follows only the labels that the property names, so a condition on anything else
may go either way. If the path that it finds leans on such a condition, the facts behind that are
followed in the next search.
"""

import heapq
import itertools
from collections.abc import Iterator
from enum import StrEnum, auto
from typing import NamedTuple

from statelatch_sidecar.authoring.model_check.knowledge import LABELS, Knowledge, Tracked, trackable
from statelatch_sidecar.authoring.model_check.moves import Configuration, Move, Moves
from statelatch_sidecar.policy.model import Policy, Property

# A search that follows facts gives up after visiting this many configurations.
CONFIGURATION_LIMIT = 200_000

# A configuration, and how often the property's subject, or what must precede it, has occurred.
_Node = tuple[Configuration, int]


class Conclusion(StrEnum):
    """What the search found out about a property."""

    HOLDS = auto()
    BROKEN = auto()
    # The path that would break the property leans on a condition that could not be decided.
    UNDECIDED = auto()


class Proof(NamedTuple):
    """A property, and the shortest path that may break it."""

    claim: Property
    # None when the property holds.
    path: list[Move] | None
    # The search that might have ruled the path out grew past its limit.
    gave_up: bool = False

    @property
    def conclusion(self) -> Conclusion:
        if self.path is None:
            return Conclusion.HOLDS
        return Conclusion.UNDECIDED if self.doubts else Conclusion.BROKEN

    @property
    def doubts(self) -> list[str]:
        """The undecided conditions that the path needs, in words."""
        return list(dict.fromkeys(doubt.what for move in self.path or () for doubt in move.doubts))


class _TooLarge(Exception):
    """The search has passed `CONFIGURATION_LIMIT`."""


def prove(policy: Policy, claim: Property) -> Proof:
    """Search for a path that breaks the property, following more facts until none would help."""
    tracked = tuple(Tracked(LABELS, label) for label in claim.reviewed_after)
    path = _Search(policy, claim, tracked).shortest_break()
    while path and (more := [t for t in dict.fromkeys(_behind(policy, path)) if t not in tracked]):
        tracked += tuple(more)
        try:
            path = _Search(policy, claim, tracked).shortest_break()
        except _TooLarge:
            return Proof(claim, path, gave_up=True)
    return Proof(claim, path)


def _behind(policy: Policy, path: list[Move]) -> Iterator[Tracked]:
    """The values that might decide the path's undecided conditions."""
    for doubt in (doubt for move in path for doubt in move.doubts):
        yield from trackable(policy, doubt.condition) if doubt.condition else ()


class _Search:
    """A breadth-first search for one property, with a fixed set of tracked values."""

    def __init__(self, policy: Policy, claim: Property, tracked: tuple[Tracked, ...]) -> None:
        self._claim, self._bounded = claim, len(tracked) > len(claim.reviewed_after)
        self._earlier = claim.only_after or claim.never_after
        self._earlier_is_state = not (
            self._earlier in policy.actions or self._earlier in policy.events
        )
        self._actions = {
            n
            for n, action in policy.actions.items()
            if n == claim.action or claim.tag in action.tags
        }
        knowledge = Knowledge(policy, tracked)
        self._label_positions = [knowledge.index[Tracked(LABELS, n)] for n in claim.reviewed_after]
        watched = () if self._earlier_is_state else (self._earlier,)
        self._moves = Moves(
            knowledge, watched, self._actions, tell_reviews=bool(claim.reviewed_after)
        )
        # A grant that fails does not count, unless others can be granted before it does.
        self._counts_outcomes = not (claim.state or any(map(self._moves.may_float, self._actions)))

    def shortest_break(self) -> list[Move] | None:
        """The shortest path that breaks the property, or None. The fewest doubts settle a tie."""
        start = self._moves.start()
        count = self._count(0, start._replace(state=""), Move(start, ""))
        if count is None:
            return []
        order = itertools.count()
        queue: list[tuple[int, int, int, _Node | None, _Node | None, Move | None]]
        queue = [(0, 0, next(order), (start, count), None, None)]
        came_by: dict[_Node | None, tuple[_Node | None, Move | None]] = {}
        while queue:
            length, doubts, _, node, before, last = heapq.heappop(queue)
            if node in came_by:
                continue
            came_by[node] = (before, last)
            if node is None:
                return _path_to_break(came_by)
            if self._bounded and len(came_by) > CONFIGURATION_LIMIT:
                raise _TooLarge
            here, so_far = node
            for move in self._moves.after(here):
                count = self._count(so_far, here, move)
                following = None if count is None else (move.to, count)
                if following not in came_by:
                    cost = (length + 1, doubts + len(move.doubts), next(order))
                    heapq.heappush(queue, (*cost, following, node, move))
        return None

    def _count(self, count: int, here: Configuration, move: Move) -> int | None:
        """The count after a move, or None when the move breaks the property."""
        claim = self._claim
        entered = move.to.state if move.to.state != here.state else ""
        occurs = entered == claim.state if claim.state else move.granted in self._actions
        if claim.reviewed_after:
            is_labelled = all(here.values[position] for position in self._label_positions)
            return None if occurs and is_labelled and not move.reviewed else 0
        if claim.at_most is not None:
            if occurs and count >= claim.at_most:
                return None
            return count + (move.happened in self._actions if self._counts_outcomes else occurs)
        # A success comes before the state that it leads to, and no state comes before itself.
        before = count or (not self._earlier_is_state and move.happened == self._earlier)
        if occurs and bool(before) == bool(claim.never_after):
            return None
        return int(before or (self._earlier_is_state and entered == self._earlier))


def _path_to_break(came_by: dict[_Node | None, tuple[_Node | None, Move | None]]) -> list[Move]:
    path = []
    node, move = came_by[None]
    while move:
        path.append(move)
        node, move = came_by[node]
    return path[::-1]
