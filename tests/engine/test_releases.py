"""A person releases a hold, or resumes the agent."""

import pytest

from statelatch_sidecar.domain.commands import Resume
from tests.engine.policies import confirming, credit, inline, limited, shopper, strike
from tests.support.script import Script, as_text, refused

ONE_WIDGET = {"product_id": "100200", "quantity": 1}


@pytest.fixture
def placing():
    """Nobody knows whether the order was placed."""
    s = confirming()
    s.report(unknown="timeout")
    return s


@pytest.fixture
def drafting():
    """Nobody knows whether the order was drafted, and the steps of that read its result."""
    s = shopper()
    s.propose("create_order", ONE_WIDGET)
    s.wait(300)
    return s


@pytest.fixture
def corrected():
    s = shopper()
    for _ in range(3):
        s.propose("refund")
    return s


def test_a_release_leaves_the_session_where_it_is_with_clean_counts(corrected):
    s = corrected
    s.release(comment="Looked at it.")
    header = s.records[-1].header
    assert (header.kind, header.actor, header.source) == ("release", "first", "person")
    assert not s.propose("refund").held and s.state == "user_verified"


def test_a_release_may_move_the_session_to_an_exit_and_nowhere_else(corrected):
    s = corrected
    with refused("INVALID_REQUEST", "exits"):
        s.release(state="executing")
    s.release(state="aborted")
    assert (s.state, s.holds) == ("aborted", [])


def test_the_second_person_is_told_who_was_first(corrected):
    s, hold_id = corrected, corrected.session.holds[0].hold_id
    s.release()
    with refused("ALREADY_RESOLVED", "first") as raised:
        s.release(hold_id, by="second")
    assert raised.value.metadata == {"actor": "first"}


def test_a_repeated_release_lifts_no_later_hold(corrected):
    s, hold_id = corrected, corrected.session.holds[0].hold_id
    s.release()
    for _ in range(3):
        s.propose("refund")
    s.release(hold_id)
    assert s.reply.duplicate and s.holds == ["corrections"]


@pytest.mark.parametrize("hold_id", ["x", "x-guard", "d1-guard", "d1-unknown_outcome"])
def test_a_hold_that_never_was_is_not_found(corrected, hold_id):
    with refused("HOLD_NOT_FOUND"):
        corrected.release(hold_id)


def test_an_outcome_is_given_exactly_when_one_is_unknown(placing, corrected):
    for s, options in [
        (placing, {}),
        (placing, {"state": "aborted"}),
        (placing, {"succeeded": False, "result_text": "{}"}),
        (corrected, {"succeeded": True}),
        (corrected, {"skip_steps": True}),
    ]:
        with refused("INVALID_REQUEST"):
            s.release(**options)


@pytest.mark.parametrize(
    ("options", "state", "used", "holds"),
    [
        ({"succeeded": True}, "executing", 500_000, []),
        ({"succeeded": True, "state": "done"}, "done", 500_000, []),
        ({"succeeded": False}, "order_confirming", 0, ["step"]),
        ({"succeeded": False, "state": "order_confirming"}, "order_confirming", 0, []),
        ({"succeeded": False, "state": "aborted"}, "aborted", 0, []),
        ({"succeeded": False, "skip_steps": True}, "order_confirming", 0, []),
    ],
)
def test_a_release_settles_an_unknown_outcome(placing, options, state, used, holds):
    placing.release(**options)
    assert (placing.state, credit(placing), placing.holds) == (state, used, holds)
    assert placing.decision_state().settled


def test_a_result_that_does_not_fit_is_refused_so_that_the_person_can_correct_it(drafting):
    s, order = drafting, {"order_id": "o1", "total_cents": 100_000}
    for text in (None, "{", as_text({**order, "total_cents": 1})):
        with refused("CHANGE_REFUSED"):
            s.release(succeeded=True, result_text=text)
    assert (s.holds, s.alerts) == (["unknown_outcome"], [])
    s.release(succeeded=True, result_text=as_text(order))
    assert (s.state, s.entity("purchase")["order_id"], s.holds) == ("order_confirming", "o1", [])


@pytest.mark.parametrize("state", ["aborted", "user_verified"])
def test_skipping_the_steps_of_a_success_reopens_its_action_only_on_purpose(drafting, state):
    with refused("CHANGE_REFUSED", "could run it again"):
        drafting.release(succeeded=True, skip_steps=True)
    assert drafting.propose("create_order", ONE_WIDGET).reason == "SESSION_HELD"
    drafting.release(succeeded=True, skip_steps=True, state=state)
    reopened = drafting.propose("create_order", ONE_WIDGET).verdict == "allow"
    assert (drafting.state, reopened) == (state, state == "user_verified")


@pytest.mark.parametrize("state", ["aborted", "user_verified"])
def test_a_release_after_a_refused_result_reopens_its_action_only_on_purpose(drafting, state):
    drafting.report({"order_id": "o1", "total_cents": 1})
    with refused("CHANGE_REFUSED", "could run it again"):
        drafting.release()
    assert drafting.holds == ["bad_result"]
    drafting.release(state=state)
    assert (drafting.state, drafting.holds) == (state, [])


def test_a_text_that_the_steps_read_is_never_taken_to_be_empty():
    s = Script(inline("pay: {on_success: [{when: result_text == 'paid', goto: other}]}"))
    s.propose("pay")
    s.report(unknown="timeout")
    with refused("CHANGE_REFUSED", "needs what `pay` returned"):
        s.release(succeeded=True)
    s.release(succeeded=True, result_text="paid")
    assert s.state == "other"


def test_steps_that_move_the_session_and_cannot_fail_are_never_skipped(placing):
    with refused("CHANGE_REFUSED"):
        placing.release(succeeded=True, skip_steps=True)
    with refused("CHANGE_REFUSED"):
        placing.release(succeeded=True, state="order_confirming")
    assert placing.report(oversize_bytes=1 << 21).outcome == "unknown"
    assert (placing.state, placing.holds) == ("order_confirming", ["unknown_outcome"])


def test_a_report_after_the_person_alerts_and_applies_nothing(placing):
    placing.release(succeeded=False, skip_steps=True)
    assert (placing.report().outcome, placing.reply.conflict) == ("failed", True)
    assert (placing.state, credit(placing), len(placing.alerts)) == ("order_confirming", 0, 1)


def test_a_person_after_the_report_is_refused(placing):
    hold_id = placing.session.holds[0].hold_id
    placing.report()
    with refused("ALREADY_RESOLVED", "succeeded"):
        placing.release(hold_id, succeeded=False)


@pytest.mark.parametrize("timed_out", [False, True])
@pytest.mark.parametrize("settle", [Script.report, lambda s: s.release(succeeded=True)])
def test_repeating_an_unknown_report_after_a_late_result_is_a_duplicate(settle, timed_out):
    s = confirming()
    s.wait(30 * timed_out)
    s.report(unknown="timeout")
    settle(s)
    assert s.report(unknown="timeout").outcome == "succeeded"
    assert (s.reply.duplicate, s.reply.conflict, s.alerts, s.holds) == (True, False, [], [])


def test_a_session_cannot_be_moved_while_an_action_is_unsettled():
    s = confirming()
    for _ in range(3):
        s.propose("refund")
    for _ in ("running", "unknown"):
        with refused("CHANGE_REFUSED", "not settled"):
            s.release(state="aborted")
        s.wait(30)
    s.release()
    assert s.holds == ["unknown_outcome"]


def test_a_release_frees_all_of_a_subjects_sessions_and_clears_its_strikes():
    s = limited("{strikes: 2, scope: subject}")
    other = s.another("s2")
    strike(s)
    assert strike(other).held and s.holds == ["breaker"]
    s.release()
    assert (s.holds, other.holds) == ([], [])
    assert not strike(s).held


def test_resuming_the_agent_clears_its_trips_and_leaves_each_sessions_hold():
    s = limited("{strikes: 1, agent: {trips: 2, window: 1h}}")
    second, third, fourth = (s.another(name) for name in ("s2", "s3", "s4"))
    strike(s)
    strike(second)
    assert third.propose("look").reason == "AGENT_PAUSED"
    s.run(Resume("resume"))
    assert s.propose("look").reason == "SESSION_HELD"
    strike(third)
    assert fourth.propose("look").verdict == "allow"


@pytest.mark.parametrize("was_paused", [True, False])
def test_a_repeated_resume_lifts_no_later_pause(was_paused):
    s = limited("{strikes: 1, agent: {trips: 1, window: 1h}}")
    if was_paused:
        strike(s.another("s2"))
    s.run(Resume("resume"))
    strike(s.another("s3"))
    assert s.run(Resume("resume")).duplicate
    assert s.propose("look").reason == "AGENT_PAUSED"


def test_a_hold_that_an_event_made_is_released_like_any_other():
    s = Script(inline("look: {lookup: true}", "events: {panic: {steps: [{hold: Help.}]}}"))
    assert s.event("panic").held
    s.release()
    s.do("look")
