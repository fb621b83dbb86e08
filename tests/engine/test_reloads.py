"""A reload loses no label or count, and leaves nothing trusted that the new policy would not."""

import pytest

from statelatch_sidecar.domain import commands
from statelatch_sidecar.policy.compatibility import adds_labels, lost_counters
from tests.support.policies import policy_from
from tests.support.script import Script

EVE = "eve@example.net"


def mail(read="", guard="require: 'true'", top=""):
    return policy_from(f"""
        {top}
        labels: {{untrusted: Text of outsiders., tainted: The same.}}
        initial: s
        states: {{s: {{actions: [read, channel, save, send]}}}}
        actions:
          read: {{lookup: true, params: json, result: json, {read}}}
          channel: {{lookup: true, params: json, labels: {{untrusted: params.name == "ext"}}}}
          save: {{params: json}}
          send: {{params: json, guards: [{{name: safe, {guard}}}]}}
    """)


def reload(script, policy):
    script.engine.policy = policy
    script.run(commands.Migrate(script.id))


def sending(script):
    return script.propose("send", {"to": EVE}, validate_only=True).verdict


CLEAN, KNOWN = "require: '!session.labels.untrusted'", "origin: {email: params.to}"


@pytest.mark.parametrize("report", [{"result_text": "1"}, {"error": "Pay me."}, None])
@pytest.mark.parametrize("before", ["", "labels: [tainted]", "labels: {untrusted: 'false'}"])
def test_a_new_label_or_condition_reaches_each_session_that_had_a_grant(before, report):
    old, new = mail(before, CLEAN), mail("labels: {untrusted: has(params.url)}", CLEAN)
    s = Script(old)
    s.do("channel", {"name": "general"})
    s.propose("read", {})
    if report:
        s.report(**report)
    else:
        s.wait(86400)
    assert sending(s) == "allow" and adds_labels(old, new)
    reload(s, new)
    assert sending(s) == "deny"


def test_a_reload_that_changes_no_label_sets_none():
    s = Script(mail("", CLEAN))
    s.do("channel", {"name": "general"})
    reload(s, mail("labels: [untrusted]", CLEAN))
    assert sending(s) == "allow"


@pytest.mark.parametrize(
    ("trusts", "field", "then"),
    [
        ("['result[field]', result.more]", "mine", "allow"),
        ("['result[field]']", "other", "deny"),
        ("[result.more]", "mine", "deny"),
    ],
)
def test_a_value_is_trusted_only_while_its_expression_is(trusts, field, then):
    s = Script(mail("trusts: ['result[field]']", KNOWN, "constants: {field: mine}"))
    s.do("read", {}, {"mine": EVE})
    assert sending(s) == "allow"
    reload(s, mail(f"trusts: {trusts}", KNOWN, f"constants: {{field: {field}}}"))
    assert sending(s) == then


@pytest.mark.parametrize("guard", ["require: 'true'", "origin: {account: params.to}"])
@pytest.mark.parametrize(("earlier", "then"), [("save", "deny"), ("read", "allow")])
def test_no_result_vouches_after_an_effect_that_no_rule_watched(guard, earlier, then):
    s = Script(mail("", guard))
    s.do(earlier, {"email": EVE}, "1")
    reload(s, mail("trusts: [result]", KNOWN))
    s.do("read", {}, [EVE])
    assert sending(s) == then


def counting(terms):
    return mail(top=f"counters: {{sent: {{actions: [send], {terms}}}}}")


@pytest.mark.parametrize("before", ["at_most: 3", "day: UTC, at_most: 3"])
def test_a_new_window_keeps_the_recent_grants(before):
    s = Script(counting(before))
    s.do("send", {})
    s.wait(2 * 3600)
    s.do("send", {})
    reload(s, counting("window: 1h, at_most: 1"))
    assert sending(s) == "deny"
    s.wait(3601)
    assert sending(s) == "allow"


def test_a_count_cannot_become_a_sum():
    count, total = counting("at_most: 3"), counting("sum: params.n, at_most: 3")
    assert "mix counts and sums" in lost_counters(count, total)[0]
    assert lost_counters(total, count) and not lost_counters(count, counting("at_most: 4"))
