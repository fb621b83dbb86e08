"""The classifier's settings, and how the engine words a hint. No model is loaded here."""

import json
import re

import pytest

from statelatch_sidecar.domain.decision import Reason, Verdict
from statelatch_sidecar.policy.problems import PolicyError
from tests.support import ROOT
from tests.support.policies import policy_from
from tests.support.script import Script

PROTO = """
enum Speed { SLOW = 0; FAST = 1; }
message Line { string sku = 1; int64 count = 2; repeated Line parts = 3; }
message Order {
  repeated Line lines = 1; Speed speed = 2; bool gift = 3; optional string note = 4;
  oneof to { string street = 5; int64 locker = 6; }
}
message Code { string code = 1 [debug_redact = true]; }
message Word { string word = 1; }
"""
YAML = """
entities: {kept: {type: t.Code}}
initial: new
states:
  new: {actions: [search, order, verify, keep, refund]}
  known: {actions: [close]}
actions:
  search: {params: t.Word, examples: [{word: tea}], phrases: [one, two, three]}
  order: {params: t.Order}
  verify: {params: t.Code, examples: [{code: hush}], on_success: [{goto: known}]}
  keep: {params: t.Word, examples: [{word: hush}], on_success: [{set: {kept.code: params.word}}]}
  refund: {high_risk: true}
  close: {}
"""


def told(action, output="I will do it.", more=""):
    script = Script(policy_from(YAML + more, PROTO))
    return script.propose(model_output=output, likely_action=action)


LINE = {"sku": "<sku>", "count": 0, "parts": []}
ORDER = {"lines": [LINE], "speed": "<SLOW|FAST>", "gift": False, "street": "<street>"}


@pytest.mark.parametrize(
    ("action", "rest"),
    [
        ("search", {"params": {"word": "tea"}}),
        ("order", {"params": ORDER}),
        ("verify", {"params": {"code": "<code>"}}),
        ("keep", {"params": {"word": "<word>"}}),
        ("refund", {"params": {}, "risk_assessment": "<what could go wrong>"}),
    ],
)
def test_the_denial_shows_an_example_or_placeholders_and_never_a_secret(action, rest):
    shown = re.search(r"\{.*\}", told(action).message)[0]
    assert json.loads(shown) == {"action": action, **rest}


def test_an_action_that_is_not_allowed_now_gets_the_way_on():
    message = told("close").message
    assert "`close`, it is not allowed now. First call `verify`." in message
    assert "{" not in message


def test_a_hint_is_ignored_for_an_action_that_is_gone_and_for_a_broken_call():
    assert told("gone").message == told("").message
    assert told("search", "{").message == told("", "{").message


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_a_hint_never_allows(mode):
    decision = told("search", more=f"mode: {mode}")
    assert (decision.verdict, decision.reason) == (Verdict.DENY, Reason.FREE_TEXT)
    assert decision.action == ""


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("  more: {phrases: [one, two]}", "at least 3"),
        ("  more: {phrases: [one, two, two]}", "at least 3"),
        ("  more: {phrases: one}", "a list"),
        ("  more: {phrases: [one, two, '']}", "nothing"),
        ("intent: {model: models}", "`./folder`"),
        ("intent: {min_similarity: 60}", "from 0 to 1"),
        ("intent: {min_margin: true}", "from 0 to 1"),
        ("intent: {min_margin: .nan}", "from 0 to 1"),
        ("intent: {margin: 0.1}", "`min_margin`"),
    ],
)
def test_a_mistake_fails_at_load_with_its_place(mistake, named):
    with pytest.raises(PolicyError) as raised:
        policy_from(YAML + mistake, PROTO)
    line = YAML.count("\n")
    assert any(f":{line}:" in str(p) and named in str(p) for p in raised.value.problems)


def test_settings_with_no_phrases_fail_at_load():
    with pytest.raises(PolicyError, match="no action has `phrases`"):
        policy_from("initial: a\nstates: {a: {}}\nactions: {look: {}}\nintent: {min_margin: 0.1}")


def test_the_manuals_example_gives_the_manuals_denial():
    manual = (ROOT / "docs/guides/intent.md").read_text(encoding="utf-8")
    yaml, denial = re.findall(r"```(?:yaml|text)\n(.*?)```", manual, re.S)[:2]
    head = "initial: open\nstates: {open: {actions: [track_order]}}\n"
    policy = policy_from(
        head + yaml.replace("shop.v1", "t"), "message Order { string order_id = 1; }"
    )
    decision = Script(policy).propose(model_output="On it.", likely_action="track_order")
    assert decision.message.split() == denial.split()
