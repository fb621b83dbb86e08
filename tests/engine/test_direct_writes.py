"""SetFields and CorrectEntity."""

import pytest

from tests.engine.policies import inline
from tests.support.script import Script, refused

ACTIONS = """
    pay: {params: t.Args, reserve: {book.n: params.n}}
    look: {lookup: true, on_success: [{set: {book.note: result}}]}
"""
REST = """
    entities:
      book:
        type: t.Book
        writers:
          note: [host, admin, look]
          small: [host]
          flag: [host, once]
          counts: [host]
          items: [host]
          prepaid: [host]
          money: []
      range: {type: t.Range}
"""


@pytest.fixture
def s():
    return Script(inline(ACTIONS, REST))


def test_a_write_is_recorded_with_its_diff_cause_and_source(s):
    s.write("book", {"note": "a", "counts": {"x": 1}})
    s.write("book", {"note": None}, by_admin=True)
    assert [
        (r.header.source, c.cause, c.field, c.key, c.old, c.new, c.version)
        for r in s.records
        for c in r.body.changes
    ] == [
        ("host", "SetFields", "note", None, None, "a", 1),
        ("host", "SetFields", "counts", "x", None, 1, 1),
        ("person", "CorrectEntity", "note", None, "a", None, 2),
    ]


@pytest.mark.parametrize(
    ("fields", "by_admin"),
    [
        ({"n": 1}, False),
        ({"small": 1}, True),
        ({"money": 1}, True),
        ({"note": "a", "n": None}, False),
        ({"prepaid": 1}, False),
        ({"note": "a", "small": 11}, False),
        ({"items": {"a": {"id": "a", "price": -1}}}, False),
    ],
    ids=["unlisted", "host only", "nobody", "clearing", "a rival", "a rule", "a nested rule"],
)
def test_a_write_obeys_writers_and_rules_or_writes_nothing(s, fields, by_admin):
    with refused("CHANGE_REFUSED"):
        s.write("book", fields, by_admin=by_admin)
    assert s.session.entity("book").fields == {}


def test_a_rule_over_the_whole_entity_sees_the_fields_that_were_not_written(s):
    s.write("range", {"low": 1, "high": 5}, by_admin=True)
    with refused("CHANGE_REFUSED", "low is above high"):
        s.write("range", {"low": 6}, by_admin=True)


def test_a_field_marked_once_is_written_once(s):
    s.write("book", {"flag": True})
    with refused("CHANGE_REFUSED", "once"):
        s.write("book", {"flag": None})


@pytest.mark.parametrize(
    "text",
    [
        *("", "{}", "[]", '{"nope": 1}', '{"nope": null}', '{"note": 1}', '{"small": "1"}'),
        *('{"note": "a", "note": "b"}', '{"prepaid": 1, "contract": "a"}', '{"counts": [1]}'),
    ],
)
def test_fields_are_read_as_strictly_as_params(s, text):
    with refused("INVALID_REQUEST"):
        s.write("book", text)


def test_only_the_versions_of_the_written_fields_matter(s):
    s.write("book", {"note": "a"}, versions={})
    s.write("book", {"small": 1}, versions={"note": 7})
    for versions in ({}, {"note": 2}):
        with refused("FIELD_CONFLICT", r"book\.note") as raised:
            s.write("book", {"note": "b"}, versions=versions)
        assert raised.value.metadata == {"field": "note", "version": "1"}


def test_a_step_also_moves_a_fields_version(s):
    s.do("look", result="found")
    with refused("FIELD_CONFLICT"):
        s.write("book", {"note": "a"}, versions={})


def test_a_slow_lookup_does_not_undo_a_write(s):
    s.propose("look")
    s.write("book", {"note": "newer"})
    s.report("older")
    assert s.entity("book")["note"] == "newer"


def test_a_reservation_is_not_returned_from_a_corrected_number(s):
    s.propose("pay", {"n": 5})
    s.write("book", {"n": 2}, by_admin=True)
    s.report(error="declined")
    assert s.entity("book")["n"] == 2


def test_only_an_admin_writes_to_a_finished_session(s):
    s.close()
    with refused("CHANGE_REFUSED", "finished"):
        s.write("book", {"note": "a"})
    s.write("book", {"note": "b"}, by_admin=True)
    assert s.entity("book")["note"] == "b"
