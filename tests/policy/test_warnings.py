import json

import pytest

from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.policy.warnings import find_warnings
from tests.support.policies import EXAMPLES, write_policy

PROTO = """
    message Pay { %s }
    message Line { int64 amount = 1; }
    message Account {
      bool frozen = 1;
      int64 balance = 2;
      repeated string blocked = 3;
      map<string, Account> others = 4;
      int64 spent = 5;
    }
"""
LOOK = {"lookup": True, "result": "t.Account", "on_success": [{"set": {"account": "result"}}]}


@pytest.fixture
def kinds(tmp_path):
    """The kinds of warning on a policy whose action `pay` has the given guards and keys."""

    def find(*requires, fields="string id = 1;", policy=None, look=LOOK, **keys):
        rules = [rule if isinstance(rule, dict) else {"require": rule} for rule in requires]
        guards = [{"name": f"g{n}", **rule} for n, rule in enumerate(rules)]
        sections = {
            "entities": {"account": {"type": "t.Account"}},
            "initial": "open",
            "states": {"open": {"actions": ["look", "pay"]}},
            "actions": {"look": look, "pay": {"params": "t.Pay", "guards": guards, **keys}},
            **(policy or {}),
        }
        text = "\n".join(f"{key}: {json.dumps(value)}" for key, value in sections.items())
        loaded = load_policy(write_policy(tmp_path, text, PROTO % fields))
        return [warning.kind for warning in find_warnings(loaded)]

    return find


TWO_STATES = {"states": {"open": {"actions": ["look"]}, "later": {"actions": ["pay"]}}}
LATER = TWO_STATES | {"exits": ["later"]}


def test_a_state_needs_a_way_to_it_and_an_action_needs_a_state(kinds):
    assert kinds(policy=TWO_STATES) == ["unreachable"]
    assert kinds(policy=TWO_STATES, on_success=[{"goto": "later"}]) == ["unreachable"]
    assert kinds(policy=TWO_STATES | {"events": {"go": {"steps": [{"goto": "later"}]}}}) == []
    assert kinds(policy=TWO_STATES | {"removed_states": {"old": "later"}}) == []
    assert kinds(policy={"states": {"open": {"actions": ["look"]}}}) == ["unreachable"]


def test_an_effect_needs_a_rule_of_some_sort(kinds):
    assert kinds() == ["no-rule"]
    assert kinds(lookup=True) == []
    assert kinds(on_success=[{"goto": "open"}]) == ["no-rule"]
    assert kinds(on_success=[{"goto": "open"}], fields="") == []
    assert kinds({"origin": {"account": "params.id"}}) == []
    assert kinds(policy={"counters": {"few": {"actions": ["pay"], "at_most": 3}}}) == []
    assert kinds(policy=LATER) == []


def test_a_rule_by_tag_counts_only_for_an_action_with_the_tag(kinds):
    guard = {"name": "never", "tags": ["outward"], "require": "false"}
    policy = {"tags": {"outward": "It sends."}, "guards": [guard]}
    assert kinds(policy=policy, tags=["outward"]) == []
    assert kinds(policy=policy, look=LOOK | {"tags": ["outward"]}) == ["no-rule"]


@pytest.mark.parametrize(
    ("rule", "is_bounded"),
    [
        ("true", False),
        ("params.amount <= 100", False),
        ("100 - params.amount >= 0", False),
        ("params.amount != 0", False),
        ("doubled < 100", False),
        ({"when": "params.amount > 100", "require": "false"}, False),
        ("params.amount > 0 && params.amount <= 100", True),
        ("!(doubled <= 0)", True),
        ("params.amount in [5, 10]", True),
        ("// Positive.\nparams.amount > 0", True),
        ({"when": "params.amount < 0", "require": "false"}, True),
    ],
)
def test_an_amount_needs_a_lower_bound(kinds, rule, is_bounded):
    found = kinds(rule, fields="int64 amount = 1;", let={"doubled": "2 * params.amount"})
    assert found == ([] if is_bounded else ["no-lower-bound"])


@pytest.mark.parametrize(
    ("fields", "is_bounded"),
    [
        ("repeated Line lines = 1;", False),
        ("sint32 totalCents = 1 [(buf.validate.field).sint32.lte = 9];", False),
        ("int64 amount = 1 [(buf.validate.field).int64.gte = 0];", True),
        ("uint64 amount = 1;", True),
        ("int64 offset = 1; int64 payment_id = 2;", True),
    ],
)
def test_a_type_may_give_the_bound(kinds, fields, is_bounded):
    assert kinds("true", fields=fields) == ([] if is_bounded else ["no-lower-bound"])


def test_what_is_reserved_or_summed_is_never_negative(kinds):
    fields, summed = "int64 amount = 1;", {"actions": ["pay"], "sum": "params.amount", "at_most": 9}
    assert kinds("true", fields=fields, reserve={"account.spent": "params.amount"}) == []
    assert kinds(fields=fields, policy={"counters": {"spent": summed}}) == []


def test_an_untyped_amount_is_known_by_its_upper_bound(kinds):
    assert kinds("params.amount < 9", params="json") == ["no-lower-bound"]
    assert kinds("params.amount < 9", "params.amount > 0", params="json") == []


@pytest.mark.parametrize(
    ("rules", "fails_open"),
    [
        (["!account.frozen"], True),
        (["account.frozen == false"], True),
        (["!(params.id in account.blocked)"], True),
        (["account.blocked.all(id, id != params.id)"], True),
        (["!account.others[?params.id].?frozen.orValue(false)"], True),
        ([{"when": "account.frozen", "require": "false"}], True),
        ([{"require": "!account.frozen", "from": ["look"]}], False),
        (["account.balance >= 5"], False),
        (["!account.others[params.id].frozen"], False),
        (["account.balance > 0", "!account.frozen"], False),
        (["session.successes.look > 0", "!account.frozen"], False),
    ],
)
def test_a_guard_must_not_pass_for_want_of_a_lookup(kinds, rules, fails_open):
    assert kinds(*rules) == (["unwritten-field"] if fails_open else [])


def test_a_state_counts_only_if_the_way_to_it_needs_the_lookup(kinds):
    def reached_by(go):
        states = {"open": {"actions": ["look", "go"]}, "later": {"actions": ["pay"]}}
        pay = {"guards": [{"name": "thawed", "require": "!account.frozen"}]}
        actions = {"look": LOOK, "go": {"guards": [go], "on_success": [{"goto": "later"}]}}
        return kinds(policy={"states": states, "actions": actions | {"pay": pay}})

    assert reached_by({"name": "free", "require": "true"}) == ["unwritten-field"]
    assert reached_by({"name": "funded", "require": "account.balance > 0"}) == []


def test_a_field_needs_a_writer(kinds):
    look = {"lookup": True}
    by_admin = {"entities": {"account": {"type": "t.Account", "writers": {"frozen": ["admin"]}}}}
    freezing = [{"set": {"account.frozen": "true"}}]
    assert kinds("!account.frozen", look=look) == ["unwritten-field"]
    assert kinds("!account.frozen", look=look, policy=by_admin) == []
    assert kinds("!account.frozen", look=look, on_success=freezing) == []


def test_money_that_a_rule_limits_or_computes_with_belongs_in_an_integer(kinds):
    assert kinds("params.price > 0.0", fields="double price = 1;") == ["money-in-double"]
    assert kinds("params.price * 2.0 == 1.0", fields="double price = 1;") == ["money-in-double"]
    assert kinds("sum([params.price, 0.1]) == 0.3", fields="double price = 1;") == []
    assert kinds("params.cost_ratio > 0.0", fields="double cost_ratio = 1;") == []


@pytest.mark.parametrize("name", ["ordering", "returns", "chat", "gateway", "desk"])
def test_a_sound_example_has_no_warning(name):
    assert find_warnings(load_policy(EXAMPLES / name / "policy.yaml")) == []
