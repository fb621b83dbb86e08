"""`prove` on policies with tags, labels, origin rules, counters and fresh facts."""

import pytest

from statelatch_sidecar.authoring.model_check.properties import prove
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.policy.problems import PolicyError
from tests.support.policies import policy_from, write_policy

BOTH = "session.labels.private && session.labels.untrusted"
GUARD = f'require: "!({BOTH})", else: review'
CLAIM = "tag: outward, reviewed_after: [private, untrusted]"
LEAK = [
    "`mail` is granted, bringing `private`",
    "`web` is granted, bringing `untrusted`",
    "`send` is granted with no review",
]


def text(guard=GUARD, claim=CLAIM, web="[untrusted]", send="", more="", others=()):
    lookups = "".join(f"  {name}: {{lookup: true, labels: [private]}}\n" for name in others)
    return f"""
tags: {{outward: It sends something out.}}
labels: {{private: The user's own data., untrusted: Text that outsiders wrote.}}
entities: {{e: {{type: t.E}}}}
initial: s
states: {{s: {{actions: [mail, web, send, {", ".join(others)}]}}}}
guards: [{{name: clean, tags: [outward], {guard}}}]
properties: [{{name: claim, {claim}}}]
actions:
  mail: {{lookup: true, labels: [private], on_success: [{{set: {{e.seen: "true"}}}}]}}
  web: {{lookup: true, params: json, labels: {web}}}
  send: {{params: json, tags: [outward], {send}}}
{lookups}{more}"""


PROTO = "message E { bool seen = 1; }"


def proof(**parts):
    policy = policy_from(text(**parts), PROTO)
    return prove(policy, policy.properties[0])


def story(found):
    return [move.text for move in found.path]


@pytest.mark.parametrize(
    "guard",
    [
        GUARD,
        f'require: "!({BOTH})"',
        'when: session.labels.untrusted, require: "false", else: review',
    ],
)
def test_a_guard_on_the_labels_leaves_no_grant_unreviewed(guard):
    assert proof(guard=guard).conclusion == "holds"


@pytest.mark.parametrize(
    "guard",
    [GUARD.replace("review", "warn"), f"{GUARD}, mode: shadow", "require: session.labels.private"],
)
def test_a_guard_that_does_not_stop_the_leak_is_found_out(guard):
    found = proof(guard=guard)
    assert (found.conclusion, story(found)) == ("broken", LEAK)


def test_shadow_mode_leaks():
    assert story(proof(send="mode: shadow"))[-1] == "shadow mode lets `send` through"


def test_a_label_that_the_claim_does_not_name_is_followed_too():
    assert story(proof(claim="tag: outward, reviewed_after: [untrusted]")) == LEAK[1:]


def test_a_label_with_a_condition_may_or_may_not_come():
    assert proof(web="{untrusted: params.open}").conclusion == "holds"
    found = proof(web="{untrusted: params.open}", guard='require: "true"')
    assert found.doubts == ["the condition of `untrusted` in `web`"]
    assert proof(web='{untrusted: "false"}', guard='require: "true"').conclusion == "holds"


def test_an_origin_rule_proves_no_review():
    found = proof(guard=f"when: {BOTH}, origin: {{email: params.to}}, else: review")
    assert (found.conclusion, found.doubts) == ("undecided", ["the rule `clean`"])


def test_a_person_may_remove_a_label():
    found = proof(
        guard='require: "!session.labels.private"', claim="tag: outward, never_after: mail"
    )
    assert "a person removes the label `private`" in story(found)


@pytest.mark.parametrize(
    ("terms", "doubts"),
    [
        ("", ["the counter `once`"]),
        ("else: review", []),
        ("else: warn", []),
        ("when: \"session.state != 's'\"", []),
    ],
)
def test_a_path_past_a_counter_that_may_deny_is_undecided(terms, doubts):
    counters = f"counters: {{once: {{actions: [send], at_most: 1, {terms}}}}}"
    found = proof(claim="action: send, at_most: 1", more=counters)
    assert (found.conclusion, found.doubts) == ("undecided" if doubts else "broken", doubts)


def test_a_path_that_needs_a_fresh_fact_is_undecided():
    guard, claim = "require: e.seen, from: [mail], within: 1m", "action: send"
    assert proof(guard=guard, claim=f"{claim}, only_after: mail").conclusion == "holds"
    assert proof(guard=guard, claim=f"{claim}, at_most: 0").doubts == ["the rule `clean`"]


def test_many_lookups_do_not_multiply_the_search():
    assert proof(others=[f"read{n}" for n in range(40)]).conclusion == "holds"


def test_the_command_says_the_claim_in_words(tmp_path, capsys):
    assert main(["prove", str(write_policy(tmp_path, text(), PROTO))]) == 0
    words = (
        "tagged `outward` runs only with a review in a session labelled `private` and `untrusted`"
    )
    assert words in capsys.readouterr().out


@pytest.mark.parametrize(
    ("claim", "problem"),
    [
        ("tag: outwards, at_most: 1", "did you mean `outward`"),
        ("tag: outward, reviewed_after: [privat]", "did you mean `private`"),
        ("tag: outward, reviewed_after: []", "name at least one label"),
        ("state: s, reviewed_after: [private]", "a state is not reviewed"),
        ("tag: outward, action: send, at_most: 1", "one `action`, one `tag` or one `state`"),
    ],
)
def test_a_wrong_property_does_not_load(claim, problem):
    with pytest.raises(PolicyError, match=problem):
        proof(claim=claim)
