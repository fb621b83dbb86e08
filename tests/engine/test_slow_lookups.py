"""A lookup's result can be older than what has happened while it ran."""

import pytest

from tests.support.policies import policy_from
from tests.support.script import Script, rules

POLICY = """
    entities: {seen: {type: t.Seen}}
    initial: s
    states: {s: {actions: [get, cancel]}}
    actions:
      get:
        lookup: true
        params: t.Ref
        on_success: [{set: {"seen.status[params.id]": result}}]
      cancel:
        params: t.Ref
        guards: [{name: pending, require: "seen.status[params.id] == 'pending'"}]
        on_success: [{set: {"seen.status[params.id]": "'cancelled'"}}]
"""
PROTO = """
    message Seen { map<string, string> status = 1; }
    message Order {
      bool refundable = 1; int64 cents = 2; map<string, int64> items = 3;
      map<string, Ref> vouchers = 6;
      oneof money { int64 paid = 4; int64 returned = 5; }
    }
    message Ref { string id = 1; }
"""


def overtaken_lookup(order):
    script = Script(policy_from(POLICY, PROTO))
    script.do("get", {"id": "a"}, "pending")
    script.propose("get", {"id": order})
    lookup = script.last_id
    script.do("cancel", {"id": "a"})
    return script, script.report("pending", of=lookup)


def test_it_does_not_undo_a_later_write():
    script, settlement = overtaken_lookup("a")
    assert rules(settlement) == ["outdated"]
    assert script.propose("cancel", {"id": "a"}).verdict == "deny"


@pytest.mark.parametrize(
    ("cell", "value", "step"),
    [
        ("order.refundable", "true", "set: {order.refundable: 'false'}"),
        ("order.cents", "5", "set: {order.cents: '0'}"),
        ("order.cents", "5", "delete: [order.cents]"),
        ("order.items['a']", "5", """delete: ["order.items['a']"]"""),
        ("order.paid", "5", "set: {order.returned: '5'}"),
    ],
)
def test_it_does_not_bring_back_what_was_cleared(cell, value, step):
    policy = f"""
        entities: {{order: {{type: t.Order}}}}
        initial: s
        states: {{s: {{actions: [get, refund]}}}}
        actions:
          get: {{lookup: true, result: json, on_success: [{{set: {{"{cell}": result}}}}]}}
          refund:
            guards: [{{name: owed, require: "{cell} == {value}"}}]
            on_success: [{{{step}}}]
    """
    script = Script(policy_from(policy, PROTO))
    script.do("get", result=value)
    script.propose("get")
    lookup = script.last_id
    script.do("refund")
    assert rules(script.report(value, of=lookup)) == ["outdated"]
    assert script.propose("refund").verdict == "deny"
    script.do("get", result=value)
    assert script.propose("refund").verdict == "allow"


@pytest.mark.parametrize(
    ("cell", "value", "step"),
    [
        ("order.refundable", "true", "set: {order.refundable: 'false'}"),
        ("order.refundable", "true", "delete: [order]"),
        ("order.items['a']", "5", """delete: ["order.items['a']"]"""),
        ("order.items['a']", "5", "delete: [order.items]"),
        ("order.vouchers['a'].id", "'v'", """delete: ["order.vouchers['a'].id"]"""),
    ],
)
def test_a_write_that_changes_nothing_is_still_the_newer(cell, value, step):
    policy = f"""
        entities: {{order: {{type: t.Order}}}}
        initial: s
        states: {{s: {{actions: [get, revoke]}}}}
        actions:
          get: {{lookup: true, on_success: [{{set: {{"{cell}": "{value}"}}}}]}}
          revoke: {{on_success: [{{{step}}}]}}
    """
    script = Script(policy_from(policy, PROTO))
    script.propose("get")
    lookup = script.last_id
    script.do("revoke")
    assert rules(script.report(of=lookup)) == ["outdated"]
    assert not script.session.entity("order").fields
    script.do("get")
    assert script.session.entity("order").fields


def test_it_does_not_set_a_second_member_of_a_oneof():
    policy = """
        entities: {order: {type: t.Order}}
        initial: s
        states: {s: {actions: [get, refund]}}
        actions:
          get: {lookup: true, on_success: [{set: {order.paid: "5"}}]}
          refund: {on_success: [{set: {order.returned: "5"}}]}
    """
    script = Script(policy_from(policy, PROTO))
    script.propose("get")
    lookup = script.last_id
    script.do("refund")
    script.report(of=lookup)
    assert script.session.entity("order").fields == {"returned": 5}


def test_a_fallback_does_not_undo_a_write_from_before_its_grant():
    script, _ = overtaken_lookup("b")
    script.propose("get", {"id": "a"})
    assert rules(script.report(result_text="pending", stale_us=1)) == ["outdated"]
    assert script.propose("cancel", {"id": "a"}).verdict == "deny"


def test_it_still_adds_what_is_new():
    script, settlement = overtaken_lookup("b")
    assert not settlement.findings
    assert script.entity("seen") == {"status": {"a": "cancelled", "b": "pending"}}


def test_one_that_starts_after_the_write_is_believed():
    script, _ = overtaken_lookup("a")
    script.do("get", {"id": "a"}, "refunded")
    assert script.entity("seen") == {"status": {"a": "refunded"}}
