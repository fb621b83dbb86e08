"""The state diagram and the overview's figures, which need no server."""

import re
from types import SimpleNamespace

import pytest

from statelatch.v1.decision_pb2 import REASON_GUARD_FAILED, VERDICT_ALLOW, VERDICT_DENY
from statelatch.v1.record_pb2 import RECORD_KIND_DECISION, LedgerRecord
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.console.activity import DAY_S, Activity
from statelatch_sidecar.console.figures import SPANS, Figures
from statelatch_sidecar.console.state_diagram import draw
from tests.support.policies import example, policy_from

LOOPS = """
    initial: a
    states:
      z: {final: true}
      a: {actions: [next, skip]}
      b: {actions: [skip]}
      c: {actions: [back]}
    exits: [z]
    actions:
      next: {on_success: [{goto: b}]}
      skip: {on_success: [{goto: c}]}
      back: {on_success: [{goto: a}]}
"""


def moves(*states):
    pairs = zip(("", *states), states, strict=False)
    common = {"kind": "outcome", "source": "tool", "action": "act"}
    return [SimpleNamespace(state_before=one, state_after=other, **common) for one, other in pairs]


def decision(time_s, verdict, instance=""):
    reason = REASON_GUARD_FAILED if verdict == VERDICT_DENY else None
    sent = LedgerRecord(
        kind=RECORD_KIND_DECISION, verdict=verdict, reason=reason, instance=instance
    )
    sent.time.FromSeconds(time_s)
    return AuditRecord.of(sent)


def test_the_path_is_drawn_with_loops_exits_and_states_that_the_policy_has_lost():
    drawing = draw(policy_from(LOOPS), moves("old", "a", "c", "a", "z"))
    assert [(box.name, box.visited, box.current) for box in drawing.boxes] == [
        ("old", True, False),
        ("a", True, False),
        ("b", False, False),
        ("c", True, False),
        ("z", True, True),
    ]
    drawn = {line.title.partition(":")[0]: line.taken for line in drawing.lines}
    taken = dict.fromkeys(["old to a", "a to c", "c to a", "a to z"], True)
    assert drawn == {"a to b": False, "b to c": False, **taken}
    lanes = [re.search(r"H(\d+)q", line.path) for line in drawing.lines]
    xs = [int(lane[1]) for lane in lanes if lane]
    assert len(set(xs)) == 3
    assert not [x for x in xs if drawing.box_x <= x <= drawing.box_x + drawing.box_width]
    assert min(xs) > 0 and max(xs) < drawing.width


@pytest.mark.parametrize("name", ["desk", "ordering", "returns"])
def test_an_example_is_drawn_with_all_its_states(name):
    policy = example(name)
    boxes = draw(policy, moves(policy.initial)).boxes
    assert boxes[0].name == policy.initial
    assert sorted(box.name for box in boxes) == sorted(policy.states)


def test_decisions_fall_in_their_bars_and_leave_after_a_day():
    now_s, activity = 100 * DAY_S + 1800, Activity(0)
    for ago_s in (0, 1800, 1801, 7200, DAY_S):
        activity.add(decision(now_s - ago_s, VERDICT_ALLOW, "pod-1"))
    activity.add(decision(now_s, VERDICT_DENY, "pod-2"))
    day, hour = (Figures.of(activity, SPANS[name], now_s) for name in ("day", "hour"))
    assert [bar.total for bar in day.bars] == [0] * 21 + [1, 1, 3]
    assert (len(hour.bars), hour.whole.total, hour.bars[-1].denied_percent) == (30, 4, 50)
    assert [(name, h.score) for name, h in day.health_by_instance] == [("pod-2", 0), ("pod-1", 100)]
    assert (day.top_count, day.top_percent, day.health.score) == (4, 40, 80)

    everything = activity.between(0, 101 * DAY_S).total()
    activity.forget(now_s - DAY_S + 1)
    assert 0 < activity.between(0, 101 * DAY_S).total() < everything
