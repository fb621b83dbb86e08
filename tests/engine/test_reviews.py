"""Reviews, as far as the engine takes them without a person."""

import pytest

from statelatch_sidecar.domain.commands import GetDecision
from tests.engine.policies import WIDGET, inline, shopper
from tests.support.script import Script

LARGE = {"product_id": "100200", "quantity": 6}
ACTIONS = """
    pay:
      params: t.Args
      guards:
        - {name: passes, require: "book.note == ''"}
        - {name: asks, require: book.flag, else: review}
      reserve: {book.small: book.n}
    look: {lookup: true}
"""
REST = """
    limits: {corrections: 0}
    events:
      leave: {steps: [{goto: other}]}
      note: {steps: [{set: {book.note: "'noted'"}}]}
"""


@pytest.fixture
def s():
    s = Script(inline(ACTIONS, REST))
    assert s.propose("pay", {}, decision_id="asked").verdict == "review"
    return s


def test_a_review_stores_its_params_and_what_was_read_down_to_the_map_key():
    s = shopper()
    s.do("search_docs", {"query": "a"}, {"products": [{**WIDGET, "product_id": "300400"}]})
    decision = s.propose("create_order", LARGE)
    assert (decision.verdict, decision.params, s.decision_state().grant) == ("review", LARGE, None)
    assert "$6,000.00 is over this customer's limit of $5,000.00." in decision.message
    review = s.decision_state().review
    assert {(fact.name, fact.key): fact.value for fact in review.facts} == {
        ("customer.tier", None): "",
        ("order_limit_cents", None): {"standard": 500_000, "vip": 2_000_000},
        ("purchase.products_seen", "100200"): WIDGET,
    }
    lets = {fact.name: fact.value for fact in review.lets}
    assert lets == {"total_cents": 600_000, "limit_cents": 500_000}


def test_a_review_rests_on_its_failed_guards_and_its_reserve_alone(s):
    assert [fact.name for fact in s.decision_state().review.facts] == ["book.flag", "book.n"]


def test_a_review_blocks_other_actions_but_no_lookup_or_write(s):
    assert s.propose("pay", {}).reason == "BUSY"
    s.do("look")
    assert s.event("note").verdict == "allow"
    assert s.decision_state("asked").decision.verdict == "review"


def test_a_review_ends_at_its_timeout(s):
    s.wait(3599)
    assert s.decision_state().decision.verdict == "review"
    s.wait(1)
    decision = s.propose("pay", {}, decision_id="asked")
    assert (decision.verdict, decision.reason) == ("deny", "REVIEW_EXPIRED")
    assert s.propose("pay", {}).verdict == "review"


@pytest.mark.parametrize(
    "end",
    [lambda s: s.event("leave"), lambda s: s.propose("unknown"), Script.close],
    ids=["a change of state", "a hold", "closing"],
)
def test_a_review_is_cancelled_by(s, end):
    end(s)
    decision = s.decision_state("asked").decision
    assert (decision.verdict, decision.reason) == ("deny", "REVIEW_CANCELLED")
    assert (s.kinds()[-1], s.session.status.pending) == ("review", ())


@pytest.mark.parametrize("released", [False, True])
def test_a_hold_on_the_subject_cancels_a_review_in_another_session(released):
    s = Script(inline(ACTIONS, "limits: {corrections: 0, scope: subject}"))
    s.propose("pay", {}, decision_id="asked")
    other = s.another("s2")
    assert other.propose("unknown").held
    if released:
        other.release()
    assert s.run(GetDecision("asked")).decision_state.decision.reason == "REVIEW_CANCELLED"
