"""Steps, and the rules on the fields that they write."""

import pytest

from statelatch_sidecar.domain import limits
from tests.engine.policies import inline
from tests.support.script import Script

STEPS = """
    in_order:
      on_success: [{set: {book.n: "2"}}, {when: book.n == 2, set: {book.small: book.n + 1}}]
    swap: {on_success: [{set: {book.n: book.small, book.small: book.n}}]}
    half_done:
      on_success:
        - {set: {book.n: "1"}, goto: other, hold: Held., alert: Alerted.}
        - set: {book.small: 1 / (book.n - 1)}
    keep:
      lookup: true
      params: t.Args
      on_success:
        - for_each: {item: params.items}
          when: item.price > 0
          set: {"book.items[item.id]": item, book.n: book.n + item.price}
    reprice: {params: t.Args, on_success: [{set: {"book.items[params.id].price": params.n}}]}
    drop: {params: t.Args, on_success: [{delete: ["book.items[params.id]", book.n]}]}
    wipe: {on_success: [{delete: book}]}
    small: {params: t.Args, on_success: [{set: {book.small: params.n}}]}
    move: {params: t.Args, on_success: [{set: {range.low: params.n}}, {set: {range.high: "5"}}]}
    prepay: {on_success: [{set: {book.prepaid: "0"}}]}
    sign: {on_success: [{set: {book.contract: "'yearly'"}}]}
    store: {lookup: true, params: t.Args, on_success: [{set: {"book.items[params.id].id": result}}]}
    shout: {params: t.Args, on_success: [{alert: "Saw {params.id}."}]}
"""
ONCE = """
    number: {lookup: true, params: t.Args, on_success: [{set: {book.n: params.n}}]}
    erase: {lookup: true, on_success: [{delete: book.n}]}
    table:
      lookup: true
      params: t.Args
      on_success: [{set: {book.counts: "{'a': 1, params.id: 2}"}}]
    parts: {lookup: true, on_success: [{set: {book.item.id: "'a'", book.item.price: "1"}}]}
"""


@pytest.fixture
def s():
    return Script(inline(STEPS, "entities: {book: {type: t.Book}, range: {type: t.Range}}"))


@pytest.fixture
def once():
    writers = "{n: once, counts: once, item: once}"
    return Script(inline(ONCE, f"entities: {{book: {{type: t.Book, writers: {writers}}}}}"))


def is_refused(s, action, params=None, result=""):
    s.propose(action, params)
    before = s.session.fingerprint
    return bool(s.report(result).findings) and s.session.fingerprint == before


def items(**prices):
    return {"items": [{"id": name, "price": price} for name, price in prices.items()]}


def test_a_step_sees_the_steps_before_it_but_not_its_own_writes(s):
    s.do("in_order")
    assert (s.entity("book")["n"], s.entity("book")["small"]) == (2, 3)
    s.do("swap")
    assert (s.entity("book")["n"], s.entity("book")["small"]) == (3, 2)


def test_all_steps_apply_or_none(s):
    assert is_refused(s, "half_done")
    assert (s.state, s.holds) == ("open", ["bad_result"])
    [alert] = s.alerts
    assert "half_done.on_success[1]" in alert


def test_when_is_tested_for_each_element(s):
    s.do("keep", items(a=1, b=0, c=2))
    assert (list(s.entity("book")["items"]), s.entity("book")["n"]) == (["a", "c"], 3)


def test_a_path_reaches_into_a_map_entry_and_the_diff_holds_that_entry_alone(s):
    s.do("keep", items(a=1, b=2))
    s.do("reprice", {"id": "a", "n": 9})
    record = s.records[-1]
    [change] = record.body.changes
    assert (change.field, change.key, change.version) == ("items", "a", 2)
    assert (change.old, change.new) == ({"id": "a", "price": 1}, {"id": "a", "price": 9})
    assert (change.cause, record.header.source) == ("reprice.on_success[0]", "tool")


def test_deleting_brings_the_fingerprint_back(s):
    empty = s.session.fingerprint
    s.do("keep", items(a=1, b=2))
    s.do("drop", {"id": "a"})
    s.do("drop", {"id": "absent"})
    assert (list(s.entity("book")["items"]), s.entity("book")["n"]) == (["b"], 0)
    assert s.session.fingerprint != empty
    s.do("wipe")
    assert s.session.fingerprint == empty


def test_writing_the_same_value_changes_nothing(s):
    s.do("small", {"n": 1})
    s.do("small", {"n": 1})
    assert s.records[-1].body.changes == ()


@pytest.mark.parametrize(
    ("action", "params"),
    [("small", {"n": 11}), ("reprice", {"id": "a", "n": -1}), ("move", {"n": 6})],
)
def test_a_write_obeys_the_entitys_rules(s, action, params):
    assert is_refused(s, action, params)


def test_rules_are_checked_once_all_steps_have_run(s):
    s.do("move", {"n": 5})
    assert s.entity("range") == {"low": 5, "high": 5}


def test_writing_one_member_of_a_oneof_clears_the_other(s):
    s.do("sign")
    s.do("prepay")
    assert s.session.entity("book").fields == {"prepaid": 0}


def test_an_entity_stops_growing_at_its_limit(s):
    third = "x" * (limits.ENTITY_BYTES // 3)
    s.do("store", {"id": "a"}, third)
    s.do("store", {"id": "b"}, third)
    assert is_refused(s, "store", {"id": "c"}, third)
    s.do("drop", {"id": "a"})
    s.do("store", {"id": "c"}, third)


def test_a_step_may_alert(s):
    s.do("shout", {"id": "one\nline"})
    assert (s.alerts, s.holds) == (["Saw one line."], [])


@pytest.mark.parametrize("first", [0, 5])
def test_a_field_written_once_takes_only_the_same_value_again(once, first):
    once.do("number", {"n": first})
    once.do("number", {"n": first})
    assert is_refused(once, "number", {"n": 6})


def test_a_field_written_once_cannot_be_deleted(once):
    once.do("erase")
    once.do("number", {"n": 5})
    assert is_refused(once, "erase")


def test_a_map_or_a_message_is_written_once_with_all_of_its_parts(once):
    once.do("table", {"id": "b"})
    once.do("parts")
    assert once.entity("book")["counts"] == {"a": 1, "b": 2}
    assert once.entity("book")["item"] == {"id": "a", "price": 1}
    assert is_refused(once, "table", {"id": "c"})
