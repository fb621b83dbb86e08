"""A need can ask that its fact was looked up lately."""

import pytest

from statelatch_sidecar.policy.problems import PolicyError
from tests.support.policies import policy_from
from tests.support.script import Script

PROTO = (
    "message Bank { int64 balance = 1; map<string, bool> blocked = 2; map<string, int64> n = 3; }"
)
POLICY = """
    entities: {bank: {type: t.Bank}}
    initial: s
    limits: {corrections: 99}
    states: {s: {actions: [balance, list, spend, pay, ship]}}
    actions:
      balance: {lookup: true, result: json, on_success: [{set: {bank.balance: result}}]}
      list:
        lookup: true
        result: list<string>
        on_success: [{for_each: {id: result}, set: {"bank.blocked[id]": "false"}}]
      spend: {on_success: [{set: {bank.balance: bank.balance - 1}}]}
      pay: {needs: [{name: funds, require: bank.balance > 0, from: [balance], within: 1m}]}
      ship:
        params: json
        needs:
          - name: free
            require: "!bank.blocked[?params.id].orValue(false)"
            from: [list]
            within: 1m
"""


@pytest.fixture
def s():
    return Script(policy_from(POLICY, PROTO))


def test_a_fact_is_fresh_from_its_lookups_grant_and_no_other_write_renews_it(s):
    s.propose("balance")
    s.wait(30)
    s.report(5)
    s.wait(30)
    s.do("pay")
    s.wait(1)
    s.do("spend")
    denied = s.propose("pay")
    assert denied.reason == "MISSING_FACT"
    assert "looked up too long ago. First call `balance`." in denied.message
    s.do("balance", result=4)
    s.do("pay")


def test_a_fallback_is_as_old_as_the_result_that_it_repeats(s):
    s.propose("balance")
    s.report(result_text="5", stale_us=s.engine.now_us - 61_000_000)
    assert s.propose("pay").reason == "MISSING_FACT"


def test_a_new_list_does_not_renew_an_entry_that_it_leaves_out(s):
    s.do("list", result=["a"])
    s.wait(61)
    assert s.propose("ship", {"id": "c"}).reason == "MISSING_FACT"
    s.do("list", result=["b"])
    reasons = [s.propose("ship", {"id": id_}, validate_only=True).reason for id_ in "abc"]
    assert reasons == ["MISSING_FACT", None, None]


@pytest.mark.parametrize("sources", ["", "from: [list], "])
def test_a_rule_that_no_lookup_could_renew_fails_at_load(sources):
    with pytest.raises(PolicyError, match="`within`"):
        policy_from(POLICY.replace("from: [balance], ", sources), PROTO)


def test_a_lookup_that_the_rule_does_not_name_makes_nothing_fresh():
    cached = "cached: {lookup: true, result: json, on_success: [{set: {bank.balance: result}}]}"
    yaml = POLICY.replace("spend, ", "spend, cached, ").replace("spend:", f"{cached}\n      spend:")
    s = Script(policy_from(yaml, PROTO))
    s.do("balance", None, "5")
    s.do("cached", None, "9")
    assert s.propose("pay").reason == "MISSING_FACT"
    s.do("balance", None, "9")
    assert s.propose("pay").verdict == "allow"


def test_a_result_that_writes_nothing_renews_no_old_value():
    step = "for_each: {each: result}, set: {bank.balance: each}"
    s = Script(policy_from(POLICY.replace("set: {bank.balance: result}", step), PROTO))
    s.do("balance", None, [5])
    s.wait(3600)
    s.do("balance", None, [])
    assert s.propose("pay").reason == "MISSING_FACT"
