"""Shadow mode records the verdict that it would have given, and allows the call."""

import pytest

from tests.engine.policies import inline
from tests.support.script import Script

ACTIONS = """
    pay:
      params: t.Item
      needs: [{name: named, require: "params.id != ''"}]
      guards:
        - {name: asks, require: params.price < 10, else: review}
        - {name: stops, require: params.price < 100, else: hold}
      reserve: {book.n: params.price}
      on_success: [{set: {book.note: params.id}, hold: Paid.}]
    finish: {on_success: [{set: {book.flag: "true"}, goto: done}]}
    start: {on_success: [{goto: started}]}
    strict: {mode: enforce, guards: [{name: never, require: "false", else: hold}]}
"""
REST = """
    mode: shadow
    limits: {corrections: 0, strikes: 1}
    states:
      open: {actions: [pay, start, strict]}
      started: {actions: [finish]}
      done: {final: true}
"""
MIXED = """
    tried: {mode: shadow, guards: [{name: never, require: "false"}]}
    guarded:
      params: t.Args
      guards:
        - {name: new, mode: shadow, require: 10 / params.n > 10, else: hold, strike: true}
        - {name: old, require: params.n < 5}
"""


@pytest.fixture
def s():
    return Script(inline(ACTIONS, REST))


@pytest.mark.parametrize(
    ("action", "params", "verdict", "reason"),
    [
        ("pay", {"id": "a", "price": 10}, "review", "GUARD_FAILED"),
        ("pay", {"id": "a", "price": 100}, "deny", "GUARD_FAILED"),
        ("pay", {"id": "", "price": 1}, "deny", "MISSING_FACT"),
        ("pay", {"id": "a", "price": -1}, "deny", "INVALID_PARAMS"),
        ("pay", {"id": [], "extra": 1}, "deny", "INVALID_PARAMS"),
        ("finish", {}, "deny", "ACTION_NOT_ALLOWED"),
        ("invented", {"a": 1}, "deny", "UNKNOWN_ACTION"),
    ],
)
def test_a_parsed_call_is_allowed_and_nothing_counts_or_holds(s, action, params, verdict, reason):
    decision = s.propose(action, params)
    assert (decision.verdict, decision.params, decision.message) == ("allow", params, "")
    assert (decision.shadow.verdict, decision.shadow.reason) == (verdict, reason)
    assert decision.findings and all(finding.shadow for finding in decision.findings)
    assert s.report().outcome == "succeeded"
    assert (s.holds, s.session.strikes, s.session.status.corrections) == ([], (), 0)


def test_a_call_that_cannot_be_parsed_is_still_denied(s):
    assert s.propose("pay", '{"id": "a", "pri').verdict == "deny"
    assert s.propose(model_output="Hello!").verdict == "deny"
    assert s.holds == []


def test_a_call_that_would_have_been_denied_still_reserves_and_writes(s):
    s.do("pay", {"id": "a", "price": 100})
    s.propose("pay", {"id": "", "price": 1})
    assert (s.entity("book")["n"], s.entity("book")["note"]) == (101, "a")


def test_a_goto_is_skipped_from_a_state_that_forbids_the_action(s):
    s.do("finish")
    assert (s.state, s.entity("book")["flag"]) == ("open", True)
    s.do("start")
    s.do("finish")
    assert s.state == "done"


def test_a_second_open_call_is_allowed_and_an_unknown_outcome_holds_nothing(s):
    s.propose("start")
    assert s.propose("start").shadow.reason == "BUSY"
    s.wait(300)
    assert (s.decision_state().settlement.outcome, s.holds) == ("unknown", [])


def test_a_hold_or_a_closed_session_binds_shadow_mode_too(s):
    assert s.propose("strict").held
    assert s.propose("start").reason == "SESSION_HELD"
    other = s.another("s2")
    other.close()
    assert other.propose("start").reason == "SESSION_FINISHED"


def test_an_action_in_shadow_mode_opens_the_way_for_no_other():
    s = Script(inline(MIXED))
    assert s.propose("invented").verdict == s.propose("guarded", {"n": 5}).verdict == "deny"
    assert s.propose("tried").verdict == "allow"


@pytest.mark.parametrize(("n", "reason"), [(1, "GUARD_FAILED"), (0, "GUARD_ERROR")])
def test_a_guard_in_shadow_mode_is_only_noted(n, reason):
    s = Script(inline(MIXED))
    decision = s.propose("guarded", {"n": n})
    assert (decision.verdict, decision.shadow.reason, decision.message) == ("allow", reason, "")
    assert (s.holds, s.session.strikes) == ([], ())
