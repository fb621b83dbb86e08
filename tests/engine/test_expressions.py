"""What expressions see, and what they compute."""

import json

import pytest

from statelatch_sidecar.engine import Scope
from tests.engine.policies import inline, shopper
from tests.support.script import Script, rules

PARAMS = {
    "u64": 2**64 - 1,
    "i64": 9007199254740993,
    "blob": "AAE=",
    "colour": "RED",
    "time": "2024-05-15T15:00:00.5Z",
    "span": "1.5s",
    "item": {"id": "a", "price": 1},
    "list": [3, 1],
    "by_name": {name: {"id": name, "price": 1} for name in "qwertyuiop"},
    "by_number": {"10": "b", "9": "a", "-1": "z"},
    "by_size": {"2": 1, "1": 2},
}


def decide(require, lets=None):
    action = {"params": "t.Every", "let": lets or {}, "guards": [{"name": "g", "require": require}]}
    s = Script(inline(f"act: {json.dumps(action)}"), attributes={"tier": "vip"})
    return s.propose("act", PARAMS, confidence=0.5, risk={"fraud": 0.25})


@pytest.mark.parametrize(
    "claim",
    [
        "[session.id, session.subject, session.state] == ['s1', 'u1', 'open']",
        "session.attributes.tier == 'vip' && !('other' in session.attributes)",
        "proposal.confidence == 0.5 && proposal.risk.fraud == 0.25",
        "now == timestamp('2024-05-15T20:00:00Z')",
        "book.n == 0 && !has(book.item) && book.counts.size() == 0",
        "sum([9007199254740992, 1]) == params.i64 && sum(params.list.filter(n, n > 9)) == 0",
        "sum([0.1, 0.2]) == 0.3",
        "parse_time('2024-05-15T16:00:00', 'America/New_York') == now",
        "parse_time('2024-05-15T20:00:00Z', 'Asia/Tokyo') == now",
        "parse_time('15/05/2024 15h', '%d/%m/%Y %Hh', '-05:00') == now",
        "format_time(now, '%Y-%m-%d %H:%M', 'Asia/Shanghai') == '2024-05-16 04:00'",
        "extract('订单 #W123', '#(W[0-9]+)') == 'W123' && extract('none', '[0-9]+') == ''",
        "cel.bind(n, math.greatest(params.list), 'A'.lowerAscii() + string(n)) == 'a3'",
        "params.by_name.map(name, name).join() == 'eiopqrtuwy'",
        "params.by_number.map(n, params.by_number[n]).join() == 'zab'",
        "{'b': 1, 'c': 1, 'a': 1}.filter(key, true) == ['a', 'b', 'c']",
    ],
)
def test_it_holds_that(claim):
    assert decide(claim).verdict == "allow"
    assert decide(f"!({claim})").reason == "GUARD_FAILED"


@pytest.mark.parametrize(
    "broken",
    [
        "sum([9223372036854775807, 1]) < 0",
        "sum([1e308, 1e308]) > 0.0",
        "parse_time('tomorrow', 'UTC') > now",
        "format_time(now, '%Y', params.item.id) != ''",
        "extract('a', params.item.id + '(') == ''",
        "lists.range(200).all(a, lists.range(200).all(b, true))",
    ],
)
def test_an_expression_with_no_value_denies(broken):
    assert decide(broken).reason == "GUARD_ERROR"


@pytest.mark.parametrize(
    ("let", "claim"), [("string(params.blob)", "x == ''"), ("{string(params.blob): 1}", "'' in x")]
)
def test_a_let_is_never_cut_at_a_nul(let, claim):
    assert decide(claim, {"x": let}).reason == "GUARD_FAILED"


def test_a_let_is_evaluated_only_when_it_is_used():
    lets = {"broken": "1 / book.n"}
    assert decide("book.n == 0 ? true : broken > 0", lets).verdict == "allow"
    assert decide("broken > 0", lets).reason == "GUARD_ERROR"


@pytest.mark.parametrize(
    ("let", "claim"),
    [
        ("params.i64", "x == 9007199254740993"),
        ("params.u64", "x - 1u == 18446744073709551614u"),
        ("[1u]", "x[0] + 1u == 2u"),
        ("params.by_size", "x[1u] + 1u == 3u"),
        ("params.boxed", "dyn(x) == null"),
        ("2.0", "x / 4.0 == 0.5"),
        ("1.0 / 0.0", "math.isInf(x)"),
        ("false", "!x"),
        ("null", "x == null"),
        ("'订单'", "x.size() == 2"),
        ("params.blob", "x == b'\\x00\\x01'"),
        ("params.colour", "x == t.Colour.RED"),
        ("now", "now - x == duration('1s')"),
        ("params.time", "x == params.time"),
        ("params.span", "x == duration('1500ms')"),
        ("params.list", "x == [3, 1]"),
        ("params.by_number", "x[10] == 'b'"),
        ("{true: [now]}", "x[true][0] < now"),
        ("{'@type': 'double', 'value': '1'}", "x['@type'] == 'double'"),
        ("params.item", "x == t.Item{id: 'a', price: 1}"),
        ("params.by_name", "x.q.id == 'q'"),
        ("params", "x == params"),
        ("book", "x.n == 0"),
        ("session", "x.successes.act == 0"),
    ],
)
def test_a_let_keeps_its_value_and_type_from_grant_to_report(let, claim):
    rule = {"name": "kept", "require": claim}
    action = {"params": "t.Every", "let": {"x": let}, "postconditions": [rule]}
    s = Script(inline(f"act: {json.dumps(action)}"))
    s.propose("act", PARAMS)
    s.wait(1)
    assert s.report().findings == ()


def test_a_let_that_had_no_value_at_the_grant_gains_none_later():
    actions = """
        act: {let: {x: 1 / book.n}, postconditions: [{name: kept, require: x == 1}]}
        put: {lookup: true, on_success: [{set: {book.n: "1"}}]}
    """
    s = Script(inline(actions))
    s.propose("act", decision_id="acting")
    s.do("put")
    assert rules(s.report(of="acting")) == ["kept"]


def test_a_policy_wide_rule_and_let_serve_the_actions_that_they_name():
    rest = """
        let: {first: "session.successes[proposal.action] == 0"}
        guards: [{name: one_time, actions: [a, b], require: first}]
    """
    s = Script(inline("a: {}\nb: {}\nc: {}", rest))
    s.propose("a")
    s.report(error="not yet")
    for action in "abc":
        s.do(action)
    assert [s.propose(action).verdict for action in "abc"] == ["deny", "deny", "allow"]


def test_a_step_goes_through_a_map_in_key_order():
    step = "{for_each: {name: params.by_name}, set: {book.note: book.note + name}}"
    s = Script(inline(f"act: {{params: t.Every, on_success: [{step}]}}"))
    s.do("act", PARAMS)
    assert s.entity("book")["note"] == "eiopqrtuwy"


def test_a_decision_builds_only_the_map_entry_that_it_reads(monkeypatch):
    s = shopper()
    others = [{"product_id": str(n), "price_cents": 1} for n in range(500)]
    s.do("search_docs", {"query": "all"}, {"products": others})
    built, read = [], Scope.read
    monkeypatch.setattr(Scope, "read", lambda *a: built.append(read(*a)) or built[-1])

    decision = s.propose("create_order", {"product_id": "100200", "quantity": 1})
    assert decision.reads == ("customer.tier", "purchase.products_seen")
    assert not s.report({"order_id": "o1", "total_cents": 100_000}).findings
    messages = [value.members for value in built if hasattr(value, "members")]
    assert {key for members in messages for key in members.get("products_seen", ())} == {"100200"}


def test_a_let_may_hold_an_address_and_share_its_name_with_a_function():
    s = Script(
        inline("""
        act:
          params: t.Args
          let: {url: url(params.id), path: path.clean(url.getEscapedPath())}
          on_success: [{set: {book.note: url.getHostname() + path}}]
        """)
    )
    s.do("act", {"id": "https://Example.com/a//b"})
    assert s.entity("book")["note"] == "example.com/a/b"
