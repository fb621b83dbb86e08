"""A fact that is not known opens no guard."""

import pytest

from statelatch_sidecar.domain import limits
from tests.support.policies import policy_from
from tests.support.script import Script, rules

PROTO = """
    message Ref { string id = 1; }
    message Order { bool refunded = 1; int64 cents = 2; }
    message Page { repeated Ref orders = 1; }
    message Flag { int64 level = 1; }
    message Book {
      map<string, Order> orders = 1; map<string, bool> blocked = 2; bool frozen = 3;
      int64 tries = 4; int64 level = 5; int64 copy = 6;
    }
    message Shop { map<string, int64> refunded = 1; }
"""
POLICY = """
    entities:
      book: {type: t.Book}
      shop: {type: t.Shop, shared_by: "'shop'"}
    initial: open
    limits: {corrections: 50, strikes: 50}
    states:
      open:
        actions: [get, list_blocked, check, refund, ship, pay, guess, hint, copy, spend, note]
    actions:
      get:
        lookup: true
        params: t.Ref
        result: t.Order
        on_success: [{set: {"book.orders[params.id]": result}}]
      list_blocked:
        lookup: true
        params: t.Ref
        result: t.Page
        on_success: [{for_each: {order: result.orders}, set: {"book.blocked[order.id]": "true"}}]
      check:
        lookup: true
        result: t.Order
        on_success: [{when: result.refunded, set: {book.frozen: "true"}}]
      refund:
        params: t.Ref
        result: t.Order
        guards:
          - {name: fresh, require: "!book.orders[params.id].refunded"}
          - {name: once, require: "!(params.id in shop.refunded)"}
        on_success: [{set: {"shop.refunded[params.id]": 100 / result.cents}}]
      ship:
        params: t.Ref
        guards: [{name: free, require: "!(params.id in book.blocked)", from: [list_blocked]}]
      pay:
        guards: [{name: thawed, require: "!book.frozen", from: [check]}]
      guess:
        lookup: true
        result: t.Order
        guards: [{name: few, require: book.tries < 2}]
        on_success: [{set: {book.tries: book.tries + 1}}]
      hint:
        lookup: true
        guards: [{name: low, require: book.level < 3, else: warn}]
      copy:
        lookup: true
        on_success: [{set: {book.copy: book.level}}]
      spend:
        guards: [{name: low, require: book.copy < 3, else: review}]
      note:
        guards: [{name: either, require: book.level < 3 || book.tries == 0}]
    events:
      flagged:
        data: t.Flag
        steps: [{set: {book.level: 10 / data.level}}]
"""
A, B, ORDER = {"id": "a"}, {"id": "b"}, {"refunded": False, "cents": 50}


@pytest.fixture(scope="module")
def policy():
    return policy_from(POLICY, PROTO)


@pytest.fixture
def s(policy):
    return Script(policy)


def spoil(script, action, params=None, result="not JSON"):
    assert script.propose(action, params).verdict == "allow"
    assert script.report(result).findings


@pytest.mark.parametrize(
    "result",
    [
        {"error": "upstream timeout"},
        {"message": "Not found", "status": 404},
        {"cents": 0, "error": "upstream timeout"},
        {"cents": 0, "ok": False},
    ],
)
def test_an_error_body_is_a_bad_result(s, result):
    spoil(s, "get", A, result)
    assert s.propose("refund", A).reason == "MISSING_FACT"


def test_a_refused_result_leaves_the_old_fact_unknown_and_names_the_way_on(s):
    s.do("get", A, ORDER)
    s.do("get", B, ORDER)
    spoil(s, "get", A)
    denied = s.propose("refund", A)
    assert (denied.reason, s.session.status.strikes) == ("MISSING_FACT", ())
    assert "`book.orders` is not known" in denied.message
    assert denied.message.endswith("First call `get`. Then call `refund` again.")
    assert s.propose("refund", B, validate_only=True).verdict == "allow"
    s.do("get", A, ORDER)
    assert s.propose("refund", A).verdict == "allow"


def test_a_lookup_from_before_the_refused_one_makes_nothing_known(s):
    s.propose("get", A)
    early = s.last_id
    spoil(s, "get", A)
    s.report(ORDER, of=early)
    assert s.propose("refund", A).reason == "MISSING_FACT"


def test_a_failed_step_leaves_a_shared_entry_unknown_to_every_session(s):
    other = s.another("s2", "u2")
    for script in (s, other):
        script.do("get", A, ORDER)
    other.do("get", B, ORDER)
    spoil(s, "refund", A, {"refunded": True, "cents": 0})
    assert "Unknown until written again: `shop.refunded`." in s.session.holds[0].message
    denied = other.propose("refund", A)
    assert (denied.reason, rules(denied)) == ("MISSING_FACT", ["once"])
    assert "A person must correct that value" in denied.message
    other.do("refund", B, ORDER)
    other.write("shop", {"refunded": {"a": None, "c": 1}}, by_admin=True, merge_maps=True)
    assert other.entity("shop") == {"refunded": {"b": 2, "c": 1}}
    assert other.propose("refund", A).verdict == "allow"


def test_steps_that_a_person_skips_leave_their_cells_unknown(s):
    s.do("get", A, ORDER)
    s.propose("refund", A)
    s.report(unknown="Timed out.")
    s.release(succeeded=True, skip_steps=True)
    assert s.propose("refund", A).reason == "MISSING_FACT"


def test_a_shared_map_has_no_size_at_which_it_stops_remembering(s, monkeypatch):
    monkeypatch.setattr(limits, "ENTITY_BYTES", 100)
    for number in range(30):
        session, order = s.another(f"s-{number}"), {"id": f"order-{number}"}
        session.do("get", order, ORDER)
        session.do("refund", order, ORDER)
        assert session.propose("refund", order).reason == "GUARD_FAILED"


def test_a_map_whose_keys_came_in_the_refused_result_is_unknown_until_the_same_call_applies(s):
    s.do("list_blocked", A, {"orders": []})
    spoil(s, "list_blocked", A)
    s.do("list_blocked", B, {"orders": [{"id": "x"}]})
    assert s.propose("ship", {"id": "x"}).reason == "GUARD_FAILED"
    assert s.propose("ship", {"id": "y"}).reason == "MISSING_FACT"
    s.do("list_blocked", A, {"orders": []})
    assert s.propose("ship", {"id": "y"}).verdict == "allow"


def test_a_guard_waits_for_the_lookup_that_it_names_even_if_that_writes_nothing(s):
    denied = s.propose("pay")
    assert denied.reason == s.propose("ship", A).reason == "MISSING_FACT"
    assert denied.message.endswith("First call `check`. Then call `pay` again.")
    s.do("check", result=ORDER)
    s.do("pay")
    s.do("list_blocked", A, {"orders": []})
    s.do("ship", A)


def test_a_count_cannot_be_dodged_with_a_result_that_is_refused_or_never_comes(s):
    spoil(s, "guess")
    assert s.propose("guess").reason == "MISSING_FACT"
    other = s.another("s2")
    other.propose("guess")
    lost = other.last_id
    assert other.propose("guess").reason == "BUSY"
    other.wait(3600)
    assert other.propose("guess").reason == "MISSING_FACT"
    other.report(ORDER, of=lost)
    other.do("guess", result=ORDER)
    assert other.propose("guess").reason == "GUARD_FAILED"


@pytest.mark.parametrize("data", [{"level": 0}, {"level": "high"}])
def test_an_event_that_does_not_apply_leaves_its_cells_unknown(s, data):
    assert s.event("flagged", data).verdict == "deny"
    warned = s.propose("hint")
    assert (warned.verdict, rules(warned)) == ("allow", ["low"])
    s.event("flagged", {"level": 10})
    assert rules(s.propose("hint")) == []


def test_a_step_that_copies_no_result_supplies_nothing():
    actions = """
        entities: {book: {type: t.Book}}
        initial: s
        states: {s: {actions: [get, pay]}}
        actions:
          get:
            lookup: true
            result: t.Order
            on_success: [{when: result.cents > 0, set: {book.frozen: result.refunded}}]
          pay: {guards: [{name: thawed, require: "!book.frozen", from: [get]}]}
    """
    script = Script(policy_from(actions, PROTO))
    script.do("get", result={"cents": 0})
    assert script.propose("pay").reason == "MISSING_FACT"
    script.do("get", result=ORDER)
    script.do("pay")


def test_what_is_computed_from_an_unknown_value_is_unknown_and_no_person_can_approve_it(s):
    s.event("flagged", {"level": 0})
    s.do("copy")
    denied = s.propose("spend")
    assert (denied.verdict, denied.reason) == ("deny", "MISSING_FACT")


def test_a_rule_that_holds_whatever_the_unknown_value_is_passes(s):
    s.event("flagged", {"level": 0})
    s.do("note")


@pytest.mark.parametrize(
    ("require", "value", "reason"),
    [
        ("!(params.id in [1, 2])", "1", "GUARD_ERROR"),
        ("params.id != 1", "1", "GUARD_ERROR"),
        ("params.id != 1", True, "GUARD_ERROR"),
        ("!(params.id in [1, 2])", 1.0, "GUARD_FAILED"),
        ("!(params.id in [1, 2])", 3, None),
        ("params.id != 1", None, None),
    ],
)
def test_untyped_values_of_different_kinds_do_not_compare(require, value, reason):
    actions = f'actions: {{run: {{params: json, guards: [{{name: g, require: "{require}"}}]}}}}'
    script = Script(policy_from(f"initial: s\nstates: {{s: {{actions: [run]}}}}\n{actions}"))
    assert script.propose("run", {"id": value}).reason == reason
