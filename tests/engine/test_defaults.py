"""Rules and steps read a tool's default for a param that a call leaves out."""

import pytest

from statelatch_sidecar.policy.problems import PolicyError
from tests.engine.policies import inline
from tests.support.script import Script

PROTO = """
    message Book { int64 billed = 1; }
    message Item { int64 cents = 1; optional int64 count = 2; }
    message Bill {
      repeated Item items = 1;
      map<string, Item> extras = 2;
      optional Item fee = 3;
    }
"""
BILL = """
    bill:
      params: t.Bill
      defaults: {%s}
      let:
        all: params.items + params.extras.map(key, params.extras[key]) + [params.fee]
        total: sum(all.map(item, item.cents * item.count))
      guards: [{name: small, require: total <= 100, else: review}]
      on_success: [{set: {book.billed: total}}]
"""
DEFAULTS = "items.count: 1, extras.count: 2, fee.count: 3, fee: {cents: 1}"


@pytest.fixture
def s():
    return Script(inline(BILL % DEFAULTS, proto=PROTO))


@pytest.mark.parametrize(
    ("params", "total"),
    [
        ({}, 3),
        ({"items": [{"cents": 10}, {"cents": 20, "count": 0}]}, 13),
        ({"items": [{"cents": 10, "count": None}]}, 13),
        ({"extras": {"a": {"cents": 10}}}, 23),
        ({"fee": {"cents": 10}}, 30),
    ],
)
def test_a_default_applies_wherever_its_param_is_absent(s, params, total):
    s.do("bill", params)
    assert s.entity("book") == {"billed": total}


def test_a_guard_sees_the_default_and_the_grant_does_not(s):
    params = {"items": [{"cents": 5000}]}
    assert s.propose("bill", params).verdict == "review"
    s.resolve()
    granted = s.claim()
    assert (granted.verdict, granted.params) == ("allow", params)


@pytest.mark.parametrize(
    ("defaults", "problem"),
    [("items.cuont: 1", "did you mean `count`"), ("items.count: many", "must be an integer")],
)
def test_a_wrong_default_does_not_load(defaults, problem):
    with pytest.raises(PolicyError, match=problem):
        inline(BILL % defaults, proto=PROTO)


def test_a_null_that_reaches_the_tool_is_not_read_as_zero():
    actions = (BILL % DEFAULTS).replace("params: t.Bill", "params: t.Bill\n      nulls: keep")
    s = Script(inline(actions, proto=PROTO))
    assert s.propose("bill", {"items": [{"cents": 5000, "count": None}]}).verdict == "deny"


def test_a_default_must_be_among_the_choices():
    actions = "bill: {params: t.Item, defaults: {count: 9}, choices: {count: '[1, 2]'}}"
    s = Script(inline(actions, proto=PROTO))
    assert s.propose("bill", {"cents": 1}).reason == "MISSING_FACT"
    assert s.propose("bill", {"cents": 1, "count": 2}).verdict == "allow"


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ("count: 1", "count: 1, cents: 7", None),
        ("count: 1", "count: 900", "APPROVAL_STALE"),
        ("count: 1", "", "APPROVAL_STALE"),
        ("", "count: 900", "APPROVAL_STALE"),
    ],
)
def test_an_approval_covers_the_defaults_that_its_review_showed(before, after, reason):
    guard = "{name: ask, require: 'false', else: review}"
    old, new = (
        inline(f"bill: {{params: t.Item, defaults: {{{each}}}, guards: [{guard}]}}", proto=PROTO)
        for each in (before, after)
    )
    s = Script(old)
    s.propose("bill", {"cents": 1})
    shown = [(fact.name, fact.value) for fact in s.decision_state().review.facts]
    assert shown == [("default count", 1)] * bool(before)
    s.resolve()
    s.engine.policy = new
    assert s.claim().reason == reason


def test_an_edit_may_give_a_param_that_had_its_default(s):
    s.propose("bill", {"items": [{"cents": 5000}]})
    s.resolve(params_json='{"items": [{"cents": 10, "count": 2}]}')
    assert s.claim().verdict == "allow"
