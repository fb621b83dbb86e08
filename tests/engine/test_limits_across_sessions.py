"""A limit holds however the policy keeps it."""

import pytest

from statelatch_sidecar.domain.values import encode
from tests.support.policies import policy_from
from tests.support.script import Script, refused

PROTO = """
    message Pay { string account = 1; int64 cents = 2; }
    message Pot { map<string, int64> spent = 1; int64 held = 2; }
"""
POLICY = """
    entities: {pot: {type: t.Pot, shared_by: "'all'"}}
    initial: open
    states: {open: {actions: [pay, reserve, top_up, reset, clamp, peek]}}
    actions:
      pay:
        params: t.Pay
        let: {spent: "pot.spent[?params.account].orValue(0)"}
        guards:
          - {name: limit, require: spent + params.cents <= 100}
          - {name: small, require: params.cents < 500}
          - {name: sure, require: "!has(proposal.confidence)", else: review}
        on_success: [{set: {"pot.spent[params.account]": spent + params.cents}}]
      reserve: {params: t.Pay, reserve: {pot.held: params.cents}}
      top_up: {on_success: [{set: {pot.held: pot.held + 7}}]}
      reset: {on_success: [{set: {pot.held: "7"}}]}
      clamp: {on_success: [{set: {pot.held: "pot.held > 7 ? 7 : pot.held"}}]}
      peek: {lookup: true, guards: [{name: twice, require: session.successes.peek < 2}]}
"""


def pay(cents, account="a"):
    return {"account": account, "cents": cents}


@pytest.fixture
def sessions():
    first = Script(policy_from(POLICY, PROTO))
    return first, first.another("s2", "u2")


def test_a_cell_that_an_open_grant_will_write_is_busy_and_other_keys_go_on(sessions):
    first, second = sessions
    first.propose("pay", pay(100))
    assert second.propose("pay", pay(100)).reason == "BUSY"
    assert (second.session.status.strikes, second.session.status.corrections) == ((), 0)
    second.do("pay", pay(100, "b"))
    first.report()
    assert second.propose("pay", pay(100)).reason == "GUARD_FAILED"
    assert second.session.entity("pot").marks == {}


def test_a_call_that_another_guard_denies_is_not_told_to_wait(sessions):
    first, second = sessions
    first.propose("pay", pay(100))
    assert second.propose("pay", pay(500)).reason == "GUARD_FAILED"


@pytest.mark.parametrize("settled_by", ["a late report", "a person"])
def test_an_unknown_outcome_keeps_the_cell_busy_until_it_is_settled(sessions, settled_by):
    first, second = sessions
    first.propose("pay", pay(100))
    first.wait(3600)
    assert second.propose("pay", pay(100)).reason == "BUSY"
    if settled_by == "a person":
        first.release(succeeded=False)
    else:
        first.report(error="Declined.")
    second.do("pay", pay(100))


def test_an_approval_stands_while_its_cell_is_busy(sessions):
    first, second = sessions
    assert second.propose("pay", pay(100), confidence=0.1).verdict == "review"
    second.resolve()
    first.propose("pay", pay(100))
    with refused("OVERLOADED", "the approval stands"):
        second.claim()
    first.report(error="Declined.")
    assert second.claim().verdict == "allow"


@pytest.mark.parametrize("write", ["top_up", "reset", "clamp"])
def test_a_failed_reservation_is_returned_only_while_the_number_includes_it(sessions, write):
    first, second = sessions
    first.propose("reserve", pay(40))
    second.do(write)
    first.report(error="Declined.")
    assert first.entity("pot")["held"] == 7


def test_a_reservation_from_after_a_reset_is_returned_and_one_from_before_is_not(sessions):
    first, second = sessions
    first.propose("reserve", pay(40))
    second.do("reset")
    second.propose("reserve", pay(5))
    first.report(error="Declined.")
    second.report(error="Declined.")
    assert first.entity("pot")["held"] == 7


def test_a_record_does_not_repeat_the_other_open_reservations(sessions):
    first, sizes = sessions[0], []
    for number in range(50):
        last = first.another(f"s-{number}")
        last.propose("reserve", pay(1))
        sizes.append(len(encode(last.records[-1])))
    assert max(sizes) - min(sizes) < 30


def test_open_lookups_count_against_a_limit_on_successes(sessions):
    first, _ = sessions
    assert [first.propose("peek").reason for _ in range(3)] == [None, None, "BUSY"]
