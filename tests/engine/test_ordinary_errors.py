"""A tool's error, or a result too large to keep, holds a session only if something is at stake."""

import pytest

from tests.engine.policies import inline
from tests.support.script import Script

TOOL_ERROR = {"unknown": "No such text.", "answered": True}
TOO_LARGE = {"oversize_bytes": 2**21}
PLAIN = "edit: {guards: [{name: open, require: '!book.flag'}]}\nother: {}"
STAKES = {
    "a reservation": ("edit: {reserve: {book.n: '1'}}", ""),
    "a counter": ("edit: {}", "counters: {few: {at_most: 5}}"),
    "a step": ("edit: {on_success: [{set: {book.flag: 'true'}}]}", ""),
    "a step after a failure": ("edit: {on_failure: [{goto: other}]}", ""),
    "a postcondition": ("edit: {postconditions: [{name: p, require: result_text != ''}]}", ""),
    "a rule": ("edit: {}\nb: {guards: [{name: g, require: session.successes.edit == 0}]}", ""),
    "a rule on any": (
        "edit: {}\nb: {guards: [{name: g, require: size(session.successes) < 3}]}",
        "",
    ),
    "an event's step": (
        "edit: {}",
        "events: {e: {steps: [{when: session.successes.edit > 0, goto: other}]}}",
    ),
}


@pytest.mark.parametrize(("report", "outcome"), [(TOOL_ERROR, "unknown"), (TOO_LARGE, "succeeded")])
def test_with_nothing_at_stake_it_is_recorded_and_the_session_goes_on(report, outcome):
    s = Script(inline(PLAIN))
    s.propose("edit", {})
    assert s.report(**report).outcome == outcome
    assert not (s.holds or s.alerts)
    s.do("edit", {})


@pytest.mark.parametrize("report", [TOOL_ERROR, TOO_LARGE])
@pytest.mark.parametrize("stake", STAKES)
def test_with_something_at_stake_the_session_is_held(stake, report):
    s = Script(inline(*STAKES[stake]))
    s.propose("edit", {})
    s.report(**report)
    assert s.holds


def test_a_rule_that_a_reload_brings_is_at_stake_too():
    s = Script(inline(PLAIN))
    s.propose("edit", {})
    s.engine.policy = inline(*STAKES["a rule"])
    s.report(**TOOL_ERROR)
    assert s.holds == ["unknown_outcome"]


def test_another_actions_count_is_not_at_stake():
    s = Script(inline("edit: {}\nb: {guards: [{name: g, require: session.successes.b == 0}]}"))
    s.propose("edit", {})
    s.report(**TOOL_ERROR)
    assert not s.holds


def test_a_call_that_may_still_be_running_holds_the_session():
    s = Script(inline(PLAIN))
    s.propose("edit", {})
    s.report(unknown="Timed out.")
    assert s.holds == ["unknown_outcome"]


@pytest.mark.parametrize(("policy", "is_held"), [((PLAIN, ""), False), (STAKES["a step"], True)])
def test_a_late_error_is_recorded_and_ends_a_hold_that_has_no_stake(policy, is_held):
    s = Script(inline(*policy))
    s.propose("edit", {})
    s.report(unknown="Timed out.")
    before = len(s.records)
    s.report(**TOOL_ERROR)
    assert len(s.records) > before and bool(s.holds) == is_held


def test_a_lookups_error_is_a_failure():
    s = Script(inline("look: {lookup: true, on_failure: [{set: {book.note: error}}]}"))
    s.propose("look", {})
    assert s.report(**TOOL_ERROR).outcome == "failed"
    assert s.entity("book")["note"] == "No such text."
