"""`reserve`: an amount that is taken with the grant, and returned on failure."""

import pytest

from tests.engine.policies import inline
from tests.support.script import Script, rules

ACTIONS = """
    spend:
      params: t.Args
      guards:
        - {name: credit, require: book.n + params.n <= 100}
        - {name: large, require: params.n < 90, else: review}
      reserve: {book.n: params.n}
    tally:
      params: t.Args
      reserve: {"book.counts[params.id]": params.n, "book.counts['all']": params.n}
    charge: {params: t.Args, reserve: {book.money: params.money}}
    bounded: {params: t.Args, reserve: {book.n: "1", book.small: params.n}}
    prepay: {params: t.Args, reserve: {book.prepaid: params.n}}
"""
REST = """
    entities: {book: {type: t.Book, shared_by: session.subject}}
    events:
      put: {data: t.Args, steps: [{set: {book.n: data.n}}]}
      forget: {data: t.Args, steps: [{delete: "book.counts[data.id]"}]}
      sign: {steps: [{set: {book.contract: "'yearly'"}}]}
"""


@pytest.fixture
def s():
    return Script(inline(ACTIONS, REST))


@pytest.mark.parametrize(
    ("report", "left"), [({"result_text": ""}, 60), ({"unknown": "?"}, 60), ({"error": ""}, 0)]
)
def test_only_a_failure_returns_the_amount(s, report, left):
    s.propose("spend", {"n": 60})
    assert s.entity("book")["n"] == 60
    s.report(**report)
    assert s.entity("book")["n"] == left


def test_racing_sessions_take_turns_at_a_shared_limit(s):
    rival, stranger = s.another("s2"), s.another("s3", subject="u2")
    s.propose("spend", {"n": 60})
    assert rules(rival.propose("spend", {"n": 60})) == ["credit"]
    assert stranger.propose("spend", {"n": 60}).verdict == "allow"
    assert rival.propose("spend", {"n": 40}).verdict == "allow"
    s.report(error="declined")
    assert rival.entity("book")["n"] == 40


def test_a_review_reserves_nothing(s):
    assert s.propose("spend", {"n": 95}).verdict == "review"
    assert s.entity("book")["n"] == 0


@pytest.mark.parametrize("value", [7, 60])
def test_a_number_that_was_set_since_gets_nothing_back(s, value):
    s.propose("spend", {"n": 60})
    s.another("s2").event("put", {"n": value})
    s.report(error="declined")
    assert s.entity("book")["n"] == value


def test_an_amount_that_brought_the_number_to_zero_is_returned(s):
    s.event("put", {"n": -5})
    s.propose("spend", {"n": 5})
    s.report(error="declined")
    assert s.entity("book")["n"] == -5


def test_each_map_entry_is_returned_on_its_own(s):
    s.do("tally", {"id": "all", "n": 1})
    s.propose("tally", {"id": "a", "n": 5})
    assert s.entity("book")["counts"] == {"a": 5, "all": 7}
    s.event("forget", {"id": "a"})
    s.report(error="declined")
    assert s.entity("book")["counts"] == {"all": 2}


def test_two_amounts_on_one_entry_are_both_returned(s):
    s.propose("tally", {"id": "all", "n": 3})
    s.report(error="declined")
    assert s.entity("book")["counts"] == {"all": 0}


def test_a_number_that_its_oneof_replaced_gets_nothing_back(s):
    s.propose("prepay", {"n": 5})
    s.event("sign")
    s.another("s2").do("prepay", {"n": 3})
    s.report(error="declined")
    assert s.entity("book")["prepaid"] == 3


def test_doubles_are_added_and_returned_exactly(s):
    s.do("charge", {"money": 0.1})
    s.propose("charge", {"money": 0.2})
    assert s.entity("book")["money"] == 0.3
    s.report(error="declined")
    assert s.entity("book")["money"] == 0.1


@pytest.mark.parametrize(
    ("action", "params"),
    [
        ("spend", {"n": -1}),
        ("charge", {"money": -0.01}),
        ("bounded", {"n": 11}),
        ("tally", {"id": "all", "n": 2**62}),
    ],
)
def test_an_amount_that_is_negative_or_does_not_fit_denies_and_takes_nothing(s, action, params):
    before = s.entity("book")
    assert s.propose(action, params).reason == "GUARD_ERROR"
    assert s.entity("book") == before
