"""A grant, and the reports that settle it."""

import pytest

from statelatch_sidecar.domain import commands
from tests.engine.policies import WIDGET, confirming, credit, inline, shopper
from tests.support.policies import example
from tests.support.script import Script, refused, rules

CODE = {"code": "123456"}
RESULTS = """
    every:
      result: t.Every
      on_success: [{set: {book.n: result.i64, book.flag: result.yes_no, book.note: result.text}}]
    text: {on_success: [{set: {book.note: result}}], on_failure: [{set: {book.note: error}}]}
    nested: {result: list<list<t.Item>>, on_success: [{set: {book.item: "result[1][0]"}}]}
    untyped: {result: json, on_success: [{set: {book.item: result.item}}]}
    own_test: {failed_when: result_text == 'no'}
    broken_test: {failed_when: int(result_text) > 0}
"""


@pytest.fixture
def s():
    return Script(example("ordering"))


@pytest.fixture
def tool():
    return Script(inline(RESULTS, "failed_when: result_text.startsWith('Error')"))


def test_state_follows_the_outcome_and_not_the_proposal(s):
    assert s.propose("verify_user", CODE).state == "intent_collecting"
    assert s.report(error="no such code").outcome == "failed"
    assert (s.state, s.holds) == ("intent_collecting", [])
    s.do("verify_user", CODE, {"verified": True})
    assert s.state == "user_verified"


def test_a_step_may_hold_the_session(s):
    s.do("verify_user", CODE, {"verified": False})
    assert (s.state, s.holds) == ("intent_collecting", ["step"])


def test_only_a_grant_can_be_reported(s):
    s.propose("mark_done")
    with refused("NO_GRANT"):
        s.report("done")


def test_a_repeated_request_returns_its_grant_while_open_and_its_outcome_after(s):
    first = s.propose("verify_user", CODE, decision_id="r1")
    assert s.propose("verify_user", CODE, decision_id="r1") == first
    assert s.reply.duplicate and s.reply.decision_state.open_grant and not s.reply.records
    s.report({"verified": True})
    assert s.propose("verify_user", CODE, decision_id="r1") == first
    state = s.reply.decision_state
    assert (state.open_grant, state.settlement.outcome) == (None, "succeeded")


def test_a_repeated_request_gets_no_grant_once_its_time_is_up(s):
    s.propose("verify_user", CODE, decision_id="r1")
    s.engine.now_us = s.decision_state().grant.expire_us
    s.propose("verify_user", CODE, decision_id="r1")
    state = s.reply.decision_state
    assert (state.open_grant, state.settlement.outcome) == (None, "unknown")


def test_a_request_id_cannot_be_reused_for_other_content(s):
    s.propose("verify_user", CODE, decision_id="r1")
    with refused("REQUEST_ID_REUSED"):
        s.propose("verify_user", {"code": "654321"}, decision_id="r1")


def test_a_grant_with_no_report_ends_as_unknown_and_keeps_its_reservation():
    s = confirming()
    s.wait(29)
    assert s.decision_state().open_grant
    s.wait(1)
    assert s.decision_state().settlement.outcome == "unknown"
    assert (s.holds, credit(s), s.state) == (["unknown_outcome"], 500_000, "order_confirming")


def test_an_unknown_lookup_holds_nothing(s):
    s.propose("search_docs", {"query": "a"})
    assert s.report(unknown="timeout").outcome == "unknown"
    assert s.holds == []


def test_a_late_success_settles_an_unknown_outcome_and_lifts_its_hold():
    s = confirming()
    s.wait(30)
    s.report(unknown="timeout")
    assert s.reply.duplicate
    assert s.report("placed").outcome == "succeeded"
    assert (s.holds, credit(s), s.state) == ([], 500_000, "executing")
    assert s.kinds()[-1] == "release"


def test_a_late_failure_returns_the_reservation_and_runs_its_steps():
    s = confirming()
    s.report(unknown="timeout")
    assert s.report(error="declined").outcome == "failed"
    assert (s.holds, credit(s)) == (["step"], 0)


def test_a_late_report_lifts_no_other_hold():
    s = confirming()
    placing = s.last_id
    for _ in range(3):
        s.propose("refund")
    s.wait(30)
    s.report("placed", of=placing)
    assert s.holds == ["corrections"]


def test_the_same_report_again_does_nothing():
    s = confirming()
    s.report(error="declined")
    s.report(error="declined")
    assert s.reply.duplicate and not s.reply.records
    assert credit(s) == 0


@pytest.mark.parametrize("other", [{"error": "no"}, {"unknown": "?"}, {"result_text": "other"}])
def test_a_different_report_alerts_once_and_applies_nothing(other):
    s = confirming()
    s.report("placed")
    for _ in range(2):
        assert s.report(**other).outcome == "succeeded"
        assert s.reply.conflict
    assert (len(s.alerts), s.state, credit(s), s.holds) == (1, "executing", 500_000, [])


@pytest.mark.parametrize(
    ("report", "rule"),
    [
        ({"result_text": '{"order_id": "o1", "total_cents": 1}'}, "price_as_quoted"),
        ({"result_text": '{"order_id": "", "total_cents": 100000}'}, "string.min_len"),
        ({"result_text": '{"order_id": 1, "total_cents": 100000}'}, "result.type"),
        ({"result_text": '{"order_id": "o1", "total_'}, "result"),
        ({"result_text": ""}, "result"),
        ({"oversize_bytes": 2_000_000}, "result"),
    ],
)
def test_a_bad_result_is_a_success_that_applies_no_step(report, rule):
    s = shopper()
    s.propose("create_order", {"product_id": "100200", "quantity": 1})
    settlement = s.report(**report)
    assert (settlement.outcome, rules(settlement)) == ("succeeded", [rule])
    assert (s.state, s.entity("purchase")["order_id"]) == ("user_verified", "")
    assert (s.holds, len(s.alerts)) == (["bad_result"], 1)


def test_a_lookups_bad_result_alerts_and_holds_nothing(s):
    s.propose("search_docs", {"query": "a"})
    s.report({"products": [WIDGET, {**WIDGET, "price_cents": 0}]})
    assert (s.entity("purchase")["products_seen"], s.holds, len(s.alerts)) == ({}, [], 1)


def test_results_are_lenient(tool):
    result = (
        '{"i64": "9007199254740993", "yesNo": true, "text": "a\\u0000", "new": [], "f64": null}'
    )
    tool.do("every", result=result)
    book = tool.entity("book")
    assert (book["n"], book["flag"], book["note"]) == (9007199254740993, True, "a\ufffd")


def test_a_result_may_be_text_a_nested_list_or_untyped(tool):
    tool.do("text", result="{not json")
    tool.do("nested", result=[[], [{"id": "a"}]])
    assert tool.entity("book")["note"] == "{not json"
    assert tool.entity("book")["item"] == {"id": "a", "price": 0}
    tool.do("untyped", result={"item": {"price": 2.0, "extra": 1}})
    assert tool.entity("book")["item"] == {"id": "", "price": 2}


@pytest.mark.parametrize(
    "result", ["null", "[]", '{"item": 1}', '{"item": {"price": 1%s}}' % ("0" * 30)]
)
def test_an_untyped_result_of_the_wrong_form_applies_no_step(tool, result):
    tool.propose("untyped")
    assert tool.report(result).findings
    assert "item" not in tool.entity("book")


def test_a_result_may_be_packed(tool):
    tool.propose("every")
    tool.report(packed=tool.pack("t.Every", i64=7))
    assert tool.entity("book")["n"] == 7
    tool.propose("every")
    assert rules(tool.report(packed=tool.pack("t.Item"))) == ["result"]


def test_failed_when_recognises_a_failure_before_parsing(tool):
    tool.propose("every")
    assert tool.report("Error: not found").outcome == "failed"
    tool.propose("text")
    tool.report("Error: sold out")
    assert (tool.entity("book")["note"], tool.holds) == ("Error: sold out", [])


def test_an_actions_failed_when_replaces_the_policys(tool):
    assert tool.do("own_test", result="Error").outcome == "succeeded"
    assert tool.do("own_test", result="no").outcome == "failed"


def test_a_failed_when_that_errors_leaves_the_outcome_unknown(tool):
    tool.propose("broken_test")
    assert tool.report("one").outcome == "unknown"
    tool.report("one")
    assert tool.reply.duplicate and not tool.reply.records
    assert tool.holds == ["unknown_outcome"]
    assert (tool.report("0").outcome, tool.holds) == ("succeeded", [])


def test_a_grant_settles_with_the_lets_that_it_was_issued_on():
    s = shopper()
    s.propose("create_order", {"product_id": "100200", "quantity": 1})
    ordering = s.last_id
    s.do("search_docs", {"query": "a"}, {"products": [{**WIDGET, "price_cents": 5}]})
    assert not s.report({"order_id": "o1", "total_cents": 100_000}, of=ordering).findings


def test_a_grant_settles_under_the_policy_that_issued_it():
    old = """
        pay: {reserve: {book.n: "5"}, on_failure: [{set: {book.note: "'old'"}}]}
    """
    s = Script(inline(old))
    s.propose("pay")
    paying = s.last_id
    s.engine.policy = inline("refund: {}")
    assert s.propose("refund").reason == "BUSY"
    s.report(error="declined", of=paying)
    assert (s.entity("book")["n"], s.entity("book")["note"]) == (0, "old")
    assert s.propose("pay").reason == "UNKNOWN_ACTION"


def test_a_stored_value_that_a_new_policy_cannot_read_fails_closed():
    s = Script(inline("fill: {on_success: [{set: {book.n: '5', book.item.price: '5'}}]}"))
    s.do("fill")
    actions = """
        read: {guards: [{name: g, require: "book.n != 'x'"}]}
        hold: {reserve: {book.item: "1"}}
    """
    s.engine.policy = inline(actions, proto="message Book { string n = 1; int64 item = 2; }")
    assert s.propose("read").reason == s.propose("hold").reason == "GUARD_ERROR"


def test_a_call_that_really_ran_gets_a_grant_whatever_its_verdict(s):
    s.last_id = "d9"
    result = s.engine.as_if_run(commands.Propose(s.id, s.last_id, action="mark_done"))
    assert result.decision_state.decision.verdict == "deny"
    s.report()
    assert s.state == "done"
