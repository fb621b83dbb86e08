"""A policy's states in one column, with the path that a session took through them.

A move to the next state down is a straight arrow. Any other runs in a lane beside the column, down
on the right and up on the left, so that no arrow crosses a state however the policy is shaped.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.authoring.graph import arrows
from statelatch_sidecar.policy.model import Policy

_BOX_HEIGHT = 40
_ROW = _BOX_HEIGHT + 20
_LANE = 12
_CHARACTER = 7.8
_MARGIN = 4


class StateBox(NamedTuple):
    """One state in the diagram."""

    name: str
    y: int
    # What brought the session here or, if it never came, what would.
    caption: str
    visited: bool
    current: bool
    final: bool


class TransitionLine(NamedTuple):
    """One arrow between two states, as an SVG path."""

    path: str
    title: str
    taken: bool


@dataclass(frozen=True)
class StateDiagram:
    """The layout that the template draws as SVG."""

    width: int
    height: int
    box_x: int
    box_width: int
    boxes: list[StateBox]
    lines: list[TransitionLine]
    # The states in the order in which the session was in them.
    path: list[str]
    box_height: int = _BOX_HEIGHT


def draw(policy: Policy, records: list[AuditRecord]) -> StateDiagram:
    """Lay out a policy's states, and the path of a session's own records from its opening on."""
    moves = [r for r in records if r.state_before and r.state_before != r.state_after]
    path = [records[0].state_after, *(move.state_after for move in moves)]
    labels: dict[tuple[str, str], list[str]] = defaultdict(list)
    for arrow in arrows(policy):
        labels[arrow.start, arrow.end].append(arrow.lines[0])
    # A person's exit, or an earlier policy, can make a move that this one has no arrow for.
    taken = {(move.state_before, move.state_after): _cause(move) for move in moves}
    edges = [edge for edge in {**labels, **taken} if edge[0] != edge[1]]

    captions = {end: f"by {names[0]}" for (_, end), names in reversed(labels.items())}
    captions |= {path[0]: "start"} | {move.state_after: f"by {_cause(move)}" for move in moves}
    rows = {name: row for row, name in enumerate(_ordered(policy, edges, path))}
    boxes = [
        StateBox(
            name=name,
            y=_MARGIN + row * _ROW,
            caption=captions.get(name, ""),
            visited=name in path,
            current=name == path[-1],
            final=policy.state(name).final,
        )
        for name, row in rows.items()
    ]

    spans = [(rows[start], rows[end]) for start, end in edges]
    down = _lanes(span for span in spans if span[1] > span[0] + 1)
    up = _lanes(span for span in spans if span[1] < span[0])
    longest = max(len(text) for box in boxes for text in (box.name, box.caption))
    box_width = max(176, round(longest * _CHARACTER) + 32)
    left = _MARGIN + _gutter(up)
    lines = [
        TransitionLine(
            _route(span, left, box_width, down.get(span) or -up.get(span, 0)),
            f"{edge[0]} to {edge[1]}: {taken.get(edge) or ', '.join(dict.fromkeys(labels[edge]))}",
            edge in taken,
        )
        for edge, span in zip(edges, spans, strict=True)
    ]
    # Those that were taken are drawn last, and so on top.
    lines.sort(key=lambda line: line.taken)
    width = left + box_width + _gutter(down) + _MARGIN
    return StateDiagram(
        width, boxes[-1].y + _BOX_HEIGHT + _MARGIN, left, box_width, boxes, lines, path
    )


def _cause(move: AuditRecord) -> str:
    if move.kind == "migration":
        return "a new policy"
    return "a person" if move.source == "person" else move.action


def _ordered(policy: Policy, edges: list[tuple[str, str]], path: list[str]) -> list[str]:
    """Return the states in reverse postorder, so that only a loop has an arrow leading up."""
    finished: list[str] = []
    seen, stack = {path[0]}, [path[0]]
    while stack:
        ends = [end for start, end in edges if start == stack[-1] and end not in seen]
        if ends:
            # The branch that is walked last comes first, so the policy's order is kept.
            seen.add(ends[-1])
            stack.append(ends[-1])
        else:
            finished.append(stack.pop())
    return list(dict.fromkeys([*reversed(finished), *policy.states, *path]))


def _lanes(spans: Iterable[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Return each arrow's lane, from 1. Short arrows run inside long ones, and none overlap."""
    lanes: dict[tuple[int, int], int] = {}
    for span in sorted(spans, key=lambda span: abs(span[0] - span[1])):
        used = {n for o, n in lanes.items() if min(o) <= max(span) and min(span) <= max(o)}
        lanes[span] = next(lane for lane in range(1, len(used) + 2) if lane not in used)
    return lanes


def _gutter(lanes: dict[tuple[int, int], int]) -> int:
    return (max(lanes.values()) + 1) * _LANE if lanes else 0


def _route(span: tuple[int, int], left: int, width: int, lane: int) -> str:
    """Return an arrow's SVG path. Lane 0 is straight down, and a negative lane is on the left."""
    start, end = (_MARGIN + row * _ROW + _BOX_HEIGHT // 2 for row in span)
    if not lane:
        return f"M{left + width // 2} {start + _BOX_HEIGHT // 2}V{end - _BOX_HEIGHT // 2 - 2}"
    side = 1 if lane > 0 else -1
    edge = left + width * (lane > 0)
    x, turn = edge + (lane + side) * _LANE, 8 * side
    # It leaves beyond the middle of one state and arrives short of the next, so none overlap.
    start, end = start + 7 * side, end - 7 * side
    return (
        f"M{edge} {start}H{x - turn}q{turn} 0 {turn} {turn}"
        f"V{end - turn}q0 {turn} {-turn} {turn}H{edge + 2 * side}"
    )
