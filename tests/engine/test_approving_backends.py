"""An approval of a bound action covers the fields that its backend is sent."""

import pytest

from statelatch_sidecar.domain import commands
from tests.support.policies import policy_from
from tests.support.script import Script

POLICY = """
    entities: {account: {type: t.Account}}
    backends: {bank: {address: $BANK}}
    initial: s
    states: {s: {actions: [pay]}}
    actions:
      pay:
        backend: bank
        call: POST /pay
        reads: [account.payee]
        guards: [{name: ask, require: "false", else: review}]
    events:
      new_payee: {steps: [{set: {account.payee: "'b'"}}]}
      new_note: {steps: [{set: {account.note: "'b'"}}]}
"""
PROTO = "message Account { string payee = 1; string note = 2; }"


def approved():
    script = Script(policy_from(POLICY, PROTO))
    script.propose("pay", execute=True)
    assert [fact.name for fact in script.decision_state().review.facts] == ["account.payee"]
    script.resolve()
    return script, commands.Claim(script.last_id, execute=True)


@pytest.mark.parametrize(("event", "reason"), [("new_payee", "APPROVAL_STALE"), ("new_note", None)])
def test_only_a_change_to_a_field_that_is_sent_voids_the_approval(event, reason):
    script, claim = approved()
    script.event(event)
    assert script.run(claim).decision_state.decision.reason == reason


def test_a_policy_that_sends_more_fields_voids_the_approval():
    script, claim = approved()
    script.engine.policy = policy_from(
        POLICY.replace("[account.payee]", "[account.payee, account.note]"), PROTO
    )
    assert script.run(claim).decision_state.decision.reason == "APPROVAL_STALE"
