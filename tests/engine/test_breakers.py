"""Corrections, strikes, and the holds and pauses that they lead to."""

from tests.engine.policies import confirming, drafted, limited, shopper, strike
from tests.support.policies import example
from tests.support.script import Script


def test_the_third_bad_proposal_in_a_row_holds_the_session():
    s = shopper()
    s.propose(model_output="Hello!")
    assert not s.propose("create_order", {"product_id": "999999", "quantity": 1}).held
    third = s.propose("refund")
    assert (third.reason, third.held, third.allowed_actions) == ("UNKNOWN_ACTION", True, ())
    assert "person" in third.message
    assert s.propose("search_docs", {"query": "a"}).reason == "SESSION_HELD"
    assert s.holds == ["corrections"]


def test_any_allow_resets_the_corrections():
    s = Script(example("ordering"))
    for _ in range(3):
        s.propose("refund")
        s.propose("refund")
        s.do("ask_for_more", {"question": "?"})
    assert s.holds == []


def test_a_session_that_cannot_act_counts_nothing():
    s = confirming()
    for _ in range(5):
        assert s.propose("abort_order", {"bad": 1}).reason == "BUSY"
        assert s.propose("refund", expected_fingerprint="old").reason == "STALE_STATE"
    assert s.holds == []


def test_the_third_strike_trips_the_breaker():
    s = limited("{strikes: 3}")
    assert not strike(s, 2).held
    assert strike(s).held
    assert (s.holds, s.kinds()[-3:]) == (["breaker"], ["decision", "hold", "alert"])


def test_a_harmless_call_between_strikes_does_not_clear_them():
    s = limited("{strikes: 3}")
    strike(s, 2)
    s.do("look")
    s.do("ship", {"n": 1})
    s.propose("pay", {"n": 1})
    s.report(error="declined")
    assert strike(s).held


def test_an_action_that_succeeds_clears_its_own_strikes():
    s = limited("{strikes: 3}")
    strike(s)
    strike(s, action="ship")
    s.do("pay", {"n": 1})
    assert not strike(s).held
    assert strike(s).held


def test_a_change_of_state_clears_the_strikes():
    s = drafted()
    s.event("customer_confirmed")
    s.propose("abort_order", {"order_id": "other"})
    s.propose("abort_order", {"order_id": "other"})
    s.do("confirm_order", {"order_id": "o1"})
    assert s.session.strikes == ()


def test_a_review_strikes_only_when_its_guard_says_so_and_the_last_strike_denies():
    s = drafted()
    for _ in range(3):
        assert s.propose("abort_order", {"order_id": "o1"}, confidence=0).verdict == "review"
        s.wait(3600)
    verdicts = []
    for _ in range(3):
        verdicts.append(s.propose("send_notice", {"text": "hi"}, risk={"abuse": 0.9}).verdict)
        s.wait(3600)
    assert (verdicts, s.holds) == (["review", "review", "deny"], ["breaker"])


def test_proposals_of_one_turn_count_once():
    s = limited("{strikes: 3, corrections: 2}")
    for turn in ("t1", "t2"):
        strike(s, 4, turn_id=turn)
        assert not any(s.propose("refund", turn_id=turn).held for _ in range(4))
    assert strike(s, turn_id="t3").held


def test_a_repeated_request_counts_once():
    s = limited("{strikes: 2}")
    assert not strike(s, 3, decision_id="same").held


def test_limits_belong_to_the_session_by_default():
    s = limited("{strikes: 1}")
    strike(s)
    assert s.another("s2").propose("look").verdict == "allow"


def test_a_new_session_does_not_escape_a_subjects_strikes_or_holds():
    first = limited("{strikes: 3, scope: subject}")
    strike(first, 2)
    assert strike(first.another("s2")).held
    assert first.propose("look").reason == "SESSION_HELD"
    assert first.another("s3").propose("look").reason == "SESSION_HELD"
    assert first.another("s4", subject="u2").propose("look").verdict == "allow"


def test_a_late_report_lifts_its_hold_from_all_of_the_subjects_sessions():
    first = limited("{scope: subject}")
    second = first.another("s2")
    first.propose("pay", {"n": 1})
    first.report(unknown="timeout")
    assert second.holds == ["unknown_outcome"]
    first.report("paid")
    assert second.holds == []


def test_trips_within_the_window_pause_the_agent():
    s = limited("{strikes: 1, agent: {trips: 2, window: 1m}}")
    bystander = s.another("bystander", "u0")
    strike(s)
    s.wait(60)
    strike(s.another("s2", "u2"))
    assert bystander.propose("look").verdict == "allow"
    s.wait(59)
    last = s.another("s3", "u3")
    strike(last)
    assert bystander.propose("look").reason == "AGENT_PAUSED"
    assert "paused" in last.alerts[-1]
