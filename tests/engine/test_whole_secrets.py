"""An action's `secret` masks all of its params or result, in a policy with no marked field."""

import json

import pytest

from statelatch_sidecar.policy.problems import PolicyError
from statelatch_sidecar.prompting.outputs import masked_output
from tests.engine.policies import inline
from tests.engine.test_secrets import SECRET, assert_hidden
from tests.support.script import Script

PROTO = """
    message Book { string note = 1; bool long = 2; }
    message Token { string value = 1; bool valid = 2; }
"""


def script(**action):
    return Script(inline(f"act: {json.dumps(action)}\nother: {{}}", proto=PROTO))


def shown(s, text):
    return masked_output(s.engine.policy, s.decision_state(), text, late=False)


@pytest.mark.parametrize(
    ("result", "report"),
    [
        ("text", {"result_text": SECRET}),
        ("json", {"result_text": json.dumps({SECRET: 1})}),
        ("t.Token", {"result_text": json.dumps({"value": SECRET, "valid": True})}),
        ("text", {"error": SECRET}),
    ],
)
def test_a_secret_result_reaches_neither_the_model_nor_a_reader(result, report):
    steps = {
        "on_success": [{"alert": "{result} {result_text}"}],
        "on_failure": [{"alert": "{error}"}],
    }
    s = script(secret=["result"], result=result, **steps)
    s.propose("act")
    s.report(**report)
    assert "is withheld, because it may hold a secret" in shown(s, *report.values())
    assert s.alerts
    assert_hidden(s)


@pytest.mark.parametrize("otherwise", ["deny", "review", "warn"])
def test_secret_params_reach_no_reader(otherwise):
    guard = {"name": "g", "require": "key == ''", "else": otherwise, "message": "No {key}."}
    action = {"params": "json", "let": {"key": "params.key"}, "summary": "{params}"}
    s = script(secret=["params"], guards=[guard], **action)
    assert s.propose("act", {"key": SECRET}).findings
    if otherwise == "warn":
        s.report(f"Saved {SECRET}.")
        assert shown(s, f"Saved {SECRET}.") == "Saved [redacted]."
    assert_hidden(s)


def test_the_model_is_told_of_a_result_that_is_only_null():
    s = script(secret=["result"], failed_when="result_text == 'null'")
    s.do("act", result="null")
    assert shown(s, "null") is None


def test_a_rule_may_test_a_secret_and_other_actions_are_not_masked():
    s = script(secret=["result"], on_success=[{"set": {"book.long": "size(result) > 8"}}])
    s.do("act", result=SECRET)
    assert s.entity("book")["long"]
    s.do("other", result='{"": "plain"}')
    assert shown(s, '{"": "plain"}') is None


@pytest.mark.parametrize("value", ["result", "result_text", "string(params.key)"])
def test_a_policy_that_copies_a_secret_into_an_unmarked_field_does_not_load(value):
    with pytest.raises(PolicyError, match="this value comes from a secret"):
        script(
            secret=["params", "result"], params="json", on_success=[{"set": {"book.note": value}}]
        )
