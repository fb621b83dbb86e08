"""Comparing values of different kinds is an error, so that no guard passes on it."""

import pytest

from statelatch_sidecar.policy import cel
from tests.policy.cel.engines import ORDER, Table, evaluate

KINDS = [1, "1", True, b"1", [1], {"1": 1}, cel.Timestamp(1), cel.Duration(1), ORDER.of({})]


def refuses(text, **inputs):
    with pytest.raises(cel.EvaluationError, match="cannot be compared with"):
        evaluate(text, **inputs)


@pytest.mark.parametrize(
    "text",
    [
        "params.a == params.b",
        "params.a != params.b",
        "params.a in [params.b]",
        "[params.a] == [params.b]",
        "{'k': params.a} != {'k': params.b}",
        "params.?a == params.?b",
        "[params.b].exists(x, x == params.a)",
        "[params.a, params.b].distinct()",
        "[{'id': [params.a]}, {'id': [params.b]}].distinct()",
    ],
)
def test_every_two_kinds_are_an_error(text):
    for a in KINDS:
        for b in KINDS:
            if a is b:
                evaluate(text, params={"a": a, "b": b})
            else:
                refuses(text, params={"a": a, "b": b})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("!(params in [1, 2])", "1"),
        ("!(params in [1, 2])", True),
        ("!(params in ['1', '2'])", 1),
        ("!(params in ['all', 0])", "0"),
        ("!(params in {1: 'a'})", "1"),
        ("!(params in {1: 'a'})", True),
        ("!(params in {true: 'a', 'b': 'b'})", 1),
        ("!(params in {1: 'a', 'b': 'b'})", "1"),
        ("{'1': 1}[?params].orValue(0) == 0", 1),
        ("!('1' in params)", [1]),
        ("!(1 in params)", {"1": 1}),
        ("params != true", "true"),
        ("params != true", 1),
        ("params != 0", False),
    ],
)
def test_a_guard_does_not_pass_on_another_kind(text, value):
    refuses(text, params=value)


@pytest.mark.parametrize("table", [dict, Table])
@pytest.mark.parametrize("entries", [{}, {1: "a"}])
@pytest.mark.parametrize("key", ["1", True])
@pytest.mark.parametrize(
    "text",
    [
        "params in order.names",
        "params in dyn(order.names)",
        "order.names[params]",
        "order.names[?params]",
        "optional.of(order.names)[?params]",
    ],
)
def test_a_key_is_held_to_the_declared_type_of_its_map(text, key, entries, table):
    refuses(text, params=key, order=ORDER.of({"names": table(entries)}))


@pytest.mark.parametrize("one", [1, 1.0, cel.UInt(1)])
def test_numbers_are_one_kind(one):
    text = "params == 1 && params == 1.0 && params == 1u && params in [2, 1] && params in {1u: 0}"
    assert evaluate(text, params=one) is True
    assert evaluate("params in [2.0] || params in {2: 0} || params < 1.0", params=one) is False
    assert evaluate("size([params, 1].distinct())", params=one) == 1


@pytest.mark.parametrize("value", KINDS)
def test_anything_compares_with_null(value):
    assert evaluate("params != null && !(params in [null])", params=value) is True
    assert evaluate("null in [params] || [null] == [params]", params=value) is False
    assert evaluate("size([params, null, null].distinct())", params=value) == 2


def test_what_no_conversion_could_change_has_an_answer():
    assert evaluate("params in ['all', 0]", params=0) is True
    assert evaluate("params in []", params="1") is False
    assert evaluate("params == [1, 2]", params=["1"]) is False


def test_a_guard_can_take_several_kinds_by_asking_for_the_type():
    text = "type(params) == string ? params == 'all' : params == 0"
    assert [evaluate(text, params=value) for value in ("all", 0, "0")] == [True, True, False]
