"""What runs is what was sent, or the decision says what was removed."""

import json

import pytest

from statelatch_sidecar.domain import commands
from statelatch_sidecar.server import replies
from tests.support.policies import policy_from
from tests.support.script import Script

PROTO = """
    import "google/protobuf/struct.proto";
    message Edit {
      string id = 1; optional string assignee = 2; optional google.protobuf.Struct where = 3;
      optional double weight = 4;
    }
    message Wider { string id = 1; bool dry_run = 9; }
"""
POLICY = """
    mode: %s
    initial: open
    limits: {corrections: 50}
    states: {open: {actions: [strict, drop, keep, risky]}}
    actions:
      strict: {params: t.Edit, lookup: true}
      drop: {params: t.Edit, lookup: true, unknown_fields: drop}
      keep:
        params: t.Edit
        lookup: true
        unknown_fields: keep
        nulls: keep
        guards: [{name: assigned, require: "!has(params.assignee) || params.assignee != null"}]
      risky: {params: t.Edit, high_risk: true}
"""
WHERE = {"user_id": 7, "deleted": None, "ids": [9007199254740993]}


def script(mode):
    return Script(policy_from(POLICY % mode, PROTO))


def answer(session, action, params=None, **options):
    session.propose(action, params, **options)
    return replies.decision(session.reply)


def test_the_decision_names_what_was_removed():
    decision = answer(script("enforce"), "drop", {"id": "1", "assignee": None, "dry_run": True})
    assert (decision.grant.params_json, decision.removed) == ('{"id":"1"}', ["assignee", "dry_run"])


def test_the_decision_says_that_a_packed_call_lost_fields():
    session = script("enforce")
    data = session.pack("t.Wider", id="1", dry_run=True).data
    decision = answer(session, "drop", packed=commands.Packed("t.Edit", data))
    assert decision.removed == ["(unknown fields)"]


@pytest.mark.parametrize("action", ["strict", "keep"])
def test_a_free_form_field_passes_whole_and_no_message_rounds_it(action):
    sent = {"id": "1", "where": WHERE}
    decision = answer(script("enforce"), action, sent)
    assert (json.loads(decision.grant.params_json), decision.removed) == (sent, [])
    assert not decision.grant.HasField("params")


def test_a_guard_tells_null_from_absent():
    session = script("enforce")
    assert session.propose("keep", {"id": "1", "dry_run": True}).params["dry_run"] is True
    assert session.propose("keep", {"id": "1", "assignee": None}).reason == "GUARD_FAILED"


def test_a_number_that_its_field_would_round_is_denied():
    sent = '{"id": "1", "weight": 9007199254740993.0}'
    assert script("enforce").propose("strict", sent).reason == "INVALID_PARAMS"


@pytest.mark.parametrize("action", ["strict", "drop", "risky", "not_in_the_policy"])
@pytest.mark.parametrize(
    "sent",
    [
        '{"id": "1", "assignee": null, "dry_run": true, "risk_assessment": "None."}',
        '{"id": 1, "weight": 0.10000000000000000001}',
        '{"id": "1", "id": "2"}',
        '{"id": "\\u0000"}',
    ],
)
def test_shadow_mode_grants_the_very_text_that_was_sent(action, sent):
    decision = answer(script("shadow"), action, sent)
    assert (decision.grant.params_json, decision.removed) == (sent, [])


@pytest.mark.parametrize("action", ["strict", "drop"])
def test_shadow_mode_grants_the_very_bytes_that_were_sent(action):
    session = script("shadow")
    data = session.pack("t.Wider", id="1", dry_run=True).data
    assert (
        answer(session, action, packed=commands.Packed("t.Edit", data)).grant.params.value == data
    )
